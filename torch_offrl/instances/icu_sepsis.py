"""The ICU-Sepsis simulator, read from the tables of the `icu-sepsis` package."""

import importlib.util
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torch_offrl.errors import UnsuitedError
from torch_offrl.instances.base import TimedInstance, solving_numbers
from torch_offrl.mdp.dynamics import TabularDynamics
from torch_offrl.mdp.model import MDP
from torch_offrl.problem import Problem
from torch_offrl.sampling.samplers import Rollouts, Sampler
from torch_offrl.settings import Horizon

STATES, ACTIONS, ENDINGS = 716, 25, 3


class IcuSepsis(TimedInstance):
    """An MDP estimated from clinical records; survival pays 1. Native data is the clinicians'.

    It has 716 states and 25 actions, and needs the extra `icu`. The tables are those of Choudhary,
    Gupta and Thomas (arXiv 2406.05646), whose published values are for `horizon=500`. A value on it
    is a simulator's score, and not medical evidence.
    """

    name = "icu_sepsis"
    usual_size = 2000
    horizon: Horizon | None = 50

    def numbers(self) -> int:
        return 4 * STATES**2 * ACTIONS + solving_numbers(STATES, ACTIONS, self.horizon)

    def build(self) -> MDP:
        transitions = _table("tx_mat")
        widest = int((transitions > 0).sum(-1).max())
        probability, next_state = transitions.topk(widest, sorted=False)
        next_state, order = next_state.sort()  # the order of ties must not change a sample
        tables = probability.gather(-1, order), next_state, _table("r_mat").gather(-1, next_state)
        return MDP(
            problem=Problem(
                available=torch.ones(STATES, ACTIONS, dtype=torch.bool),
                reward_range=(0, 1),
                value_range=(0, 1),
                can_terminate=True,
                observations=_table("state_cluster_centers"),
                **self.timing,
            ),
            dynamics=TabularDynamics(*(table[None] for table in tables)),
            initial=_table("d_0"),
            terminal=torch.arange(STATES) >= STATES - ENDINGS,
        )

    def native(self, mdp: MDP) -> Sampler:
        policy = _table("expert_policy").where(~mdp.terminal[:, None], 1 / ACTIONS)
        return Rollouts(mdp, policy[None])


def _table(name: str) -> Tensor:
    # Importing the package would import the old `gym`, so only its folder is looked up.
    package = importlib.util.find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise UnsuitedError("instance=icu_sepsis needs: pip install 'torch_offrl[icu]'")
    with np.load(Path(package.origin).parent / "envs/assets/dynamics.npz") as archive:
        return torch.from_numpy(archive[name])
