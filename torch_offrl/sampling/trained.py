"""Logs of an online agent, as D4RL has them. Stable-Baselines3 trains it once, into a cache."""

import bisect
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from torch_offrl.archives import decoding
from torch_offrl.errors import InputError, UnsuitedError
from torch_offrl.files import npz_bytes, write_atomically
from torch_offrl.randomness import Ints, stream
from torch_offrl.sampling.behaviors import Behavior
from torch_offrl.sampling.environments import Actor, Environment, obeying, on_offer, uniform_value
from torch_offrl.settings import Count, Seed

AGENT_VERSION = 1  # of the recipe and the file
USUAL_STEPS = 500_000
KNOWN_STEPS = {
    "CartPole-v1": 100_000,
    "Acrobot-v1": 100_000,
    "Pendulum-v1": 300_000,
    "LunarLanderContinuous-v3": 300_000,
    "Hopper-v5": 400_000,
}
COPIES, STEPS_PER_COPY = 16, 128  # in each of PPO's rounds
MEDIUM_SCORE = 0.5
FINALISTS, TRIALS, REFERENCE_TRIALS = 4, 20, 100
_LAYERS = ("mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net")
# Each has a row per checkpoint. In the cache, the last two are the medium agent and the expert.
Checkpoints = dict[str, NDArray[Any]]


class Trained(Behavior):
    """An agent that PPO trains in the environment. It is logged with its exploration noise.

    Attributes:
        level: `expert` is the trained agent. `medium` is the agent when it was halfway there from
            uniform play. `replay` has episodes from all of the training up to that point.
        steps: How long it trains. By default 500,000 steps, or what a known environment needs.
        seed: That of the training.
    """

    name = "trained"
    level: Literal["medium", "replay", "expert"] = "medium"
    steps: Count | None = None
    seed: Seed = 0

    def policy(self, mdp: Any) -> torch.Tensor:
        raise InputError(
            "behavior=trained is for an environment without a transition table; this instance's "
            "optimal policy is known, so use behavior=epsilon_optimal"
        )

    def actor(self, environment: Environment, episodes: int, rng: np.random.Generator) -> Actor:
        agent = self.agent(environment)
        medium = len(agent["center"]) - 2
        if self.level == "replay":
            which = np.linspace(0, medium, episodes).round().astype(int)
        else:
            which = np.full(episodes, medium + (self.level == "expert"))
        return _actor(environment, agent, which, rng)

    def expert_value(self, environment: Environment) -> float:
        return float(self.agent(environment)["expert_value"])

    def check(self, environment: Environment) -> None:
        if not self._path(environment).exists():
            _stable_baselines()

    def agent(self, environment: Environment) -> Checkpoints:
        """From the cache. If it is not there, one process trains it, and any others wait."""
        if not (path := self._path(environment)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    print(f"offrl: training an agent once, into {path}", file=sys.stderr)
                    found = _train(environment, self._steps(environment), self.seed)
                    write_atomically(path, npz_bytes(_levels(environment, found)))
        with decoding(path, "is damaged; delete it to train again"), np.load(path) as file:
            return dict(file)

    def _steps(self, environment: Environment) -> int:
        return self.steps or KNOWN_STEPS.get(environment.spec.id, USUAL_STEPS)

    def _path(self, environment: Environment) -> Path:
        key = [AGENT_VERSION, *environment.identity, self._steps(environment), self.seed]
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
        return cache_folder() / (re.sub(r"[^\w-]", "_", environment.spec.id) + f"-{digest}.npz")


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch_offrl")
    return Path(os.environ.get("OFFRL_CACHE") or usual).expanduser() / "agents"


def _inputs(environment: Environment, states: NDArray[Any]) -> NDArray[Any]:
    if environment.labels:
        states = states[:, None] == np.arange(environment.labels)
    return states.astype(np.float32)


def _outputs(environment: Environment, actions: NDArray[Any]) -> NDArray[Any]:
    """The agent's continuous actions are from -1 to 1."""
    if environment.action_range is None:
        return actions
    low, high = environment.action_range
    return environment.within_range(low + (high - low) * (actions + 1) / 2)


def _actor(
    environment: Environment, agent: Checkpoints, which: Ints, rng: np.random.Generator
) -> Actor:
    """Plays each episode with the checkpoint that `which` [episodes] names."""

    def act(states: NDArray[Any], episodes: Ints, *_: object) -> NDArray[Any]:
        own = which[episodes] if np.ptp(which) else which[:1]
        x = (_inputs(environment, states) - agent["center"][own]) / agent["spread"][own]
        x = x.clip(-10, 10)  # as VecNormalize does
        for layer in _LAYERS:
            x = (agent[f"{layer}.weight"][own] @ x[..., None])[..., 0] + agent[f"{layer}.bias"][own]
            x = x if layer == _LAYERS[-1] else np.tanh(x)
        if environment.action_range is None:
            return np.asarray((x + rng.gumbel(size=x.shape)).argmax(1))
        return _outputs(environment, rng.normal(x, np.exp(agent["log_std"][own])))

    return act


def _levels(environment: Environment, found: Checkpoints) -> Checkpoints:
    """The checkpoints up to the medium one, and then the expert."""

    def value(checkpoint: int, trials: int = TRIALS) -> float:
        rng = stream("agent", trials)
        actor = _actor(environment, found, np.full(trials, checkpoint), rng)
        return float(environment.play(actor, trials, rng).returns().mean())

    last = len(found["center"]) - 1
    expert = max(sorted(set(np.linspace(last / 2, last, FINALISTS).round().astype(int))), key=value)
    best = value(expert, REFERENCE_TRIALS)  # on new episodes, since the winner's were lucky
    wanted = (1 - MEDIUM_SCORE) * uniform_value(environment) + MEDIUM_SCORE * best
    after = bisect.bisect(range(expert), wanted, key=value)
    medium = min(max(after - 1, 0), after, key=lambda near: abs(value(near) - wanted))
    kept = {name: array[[*range(medium + 1), expert]] for name, array in found.items()}
    return kept | {"expert_value": np.array(best), "version": np.array(AGENT_VERSION)}


def _stable_baselines() -> Any:
    try:
        import stable_baselines3
    except ImportError:
        raise UnsuitedError("behavior=trained needs: pip install 'torch_offrl[trained]'") from None
    return stable_baselines3


def _train(environment: Environment, steps: int, seed: int) -> Checkpoints:
    """The policy before each round of PPO, and after the last."""
    sb3, checkpoints = _stable_baselines(), list[Checkpoints]()
    vectors = sb3.common.vec_env
    copies = vectors.VecNormalize(vectors.DummyVecEnv([lambda: _plain(environment)] * COPIES))
    model = sb3.PPO(
        "MlpPolicy",
        copies,
        learning_rate=lambda left: 1e-3 * min(1, 2 * left + 0.01),
        n_steps=STEPS_PER_COPY,
        batch_size=256,
        n_epochs=8,
        gamma=0.99,
        policy_kwargs={"log_std_init": -0.5},
        seed=seed % 2**31,
        device="cpu",
    )

    def keep() -> None:
        weights, moments = model.policy.state_dict(), copies.obs_rms
        own = {n: w.numpy() for n, w in weights.items() if n.startswith((*_LAYERS, "log_std"))}
        own |= {"center": moments.mean, "spread": np.sqrt(moments.var + copies.epsilon)}
        checkpoints.append({name: array.astype(np.float32) for name, array in own.items()})

    def watch(*_: object) -> bool:
        bar.update(COPIES)
        if model.num_timesteps % (COPIES * STEPS_PER_COPY) == 0:
            keep()
        return True

    with tqdm(total=steps, desc="PPO", leave=False, disable=None) as bar, torch.enable_grad():
        model.learn(steps, watch)
    keep()
    return {name: np.stack([one[name] for one in checkpoints]) for name in checkpoints[0]}


def _plain(environment: Environment) -> Any:
    """A copy that shows vectors, and takes numbers from 0 or vectors from -1 to 1."""
    from gymnasium import Wrapper, spaces, wrappers

    class Obeying(Wrapper[Any, Any, Any, Any]):
        """PPO knows no masks, so its actions are replaced as they will be in `play`."""

        def reset(self, **keys: Any) -> Any:
            return self._noted(self.env.reset(**keys))

        def step(self, action: Any) -> Any:
            return self._noted(self.env.step(obeying(action[None], self.masks, self.np_random)[0]))

        def _noted(self, outcome: Any) -> Any:
            self.masks = on_offer(environment.masks(outcome[:1], outcome[-1:]))
            return outcome

    shown = spaces.Box(-np.inf, np.inf, (environment.labels or environment.columns,))
    limits = environment.action_range
    taken: Any = (
        spaces.Discrete(environment.actions)
        if limits is None
        else spaces.Box(-1, 1, limits.shape[1:])
    )
    copy: Any = wrappers.TimeLimit(environment.make(), environment.limit)
    copy = wrappers.TransformAction(
        copy, lambda action: environment.do(_outputs(environment, action[None])[0]), taken
    )
    return wrappers.TransformObservation(
        Obeying(copy), lambda seen: _inputs(environment, environment.see([seen]))[0], shown
    )
