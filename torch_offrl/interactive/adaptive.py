"""A collector that learns from its earlier episodes, so that they are not independent."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from torch_offrl.algorithms.base import fit_policy
from torch_offrl.data.episodes import Episodes
from torch_offrl.data.sparse_counts import SparseCounts
from torch_offrl.learners.fitted import Tabular
from torch_offrl.mdp.model import MDP
from torch_offrl.penalties.none import NoPenalty
from torch_offrl.sampling.behaviors import Behavior
from torch_offrl.sampling.draws import Generators
from torch_offrl.sampling.samplers import Rollouts, Sampler
from torch_offrl.settings import Count, Probability


class Adaptive(Behavior):
    """Plays `rounds` equal batches of episodes.

    The first is uniform. Each later one is `epsilon`-greedy in a naive table fitted to all before.
    """

    name = "adaptive"
    epsilon: Probability = 0.2
    rounds: Count = 5

    def source(self, mdp: MDP) -> Sampler:
        return _AdaptiveEpisodes(mdp, self)


@dataclass(frozen=True, eq=False)
class _AdaptiveEpisodes(Sampler):
    settings: Adaptive

    def rows(self, size: int, rngs: Generators) -> Iterable[Episodes]:
        for dataset, rng in enumerate(rngs):
            for rows in self._collect(size, rng):
                yield rows._replace(dataset=rows.dataset + dataset)

    def row_count(self, size: int) -> int:
        rounds = min(self.settings.rounds, size)
        uniform = Rollouts(self.mdp, self.mdp.problem.uniform_policy()[None])
        return rounds * uniform.row_count(size // rounds + 1)

    def _collect(self, size: int, rng: np.random.Generator) -> list[Episodes]:
        problem, rounds = self.mdp.problem, min(self.settings.rounds, size)
        policy = uniform = problem.uniform_policy()[None]
        log: list[Episodes] = []
        played = 0
        for turn in range(rounds):
            if log:
                so_far = SparseCounts.of(problem, [0], size, log)
                greedy = fit_policy(so_far, Tabular(), NoPenalty())[0, 0]
                policy = greedy.lerp(uniform, self.settings.epsilon)
            batch = (size + turn) // rounds
            log += (rows.after(played) for rows in Rollouts(self.mdp, policy).rows(batch, [rng]))
            played += batch
        return log
