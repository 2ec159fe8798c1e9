"""Three ways to draw the same data: episode by episode, as counted rows, or as dense tables."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from torch_offrl.data.episodes import Episodes
from torch_offrl.mdp.continuous import ContinuousMDP
from torch_offrl.mdp.model import MDP
from torch_offrl.mdp.noise import BernoulliNoise
from torch_offrl.randomness import Floats, Ints, Multinomials, categorical, multinomial
from torch_offrl.tensors import at_step

Generators = Sequence[np.random.Generator]

# (step, episodes at each state [S], generator) -> samples of each pair [S * A]
ChoosePairs = Callable[[int, Ints, np.random.Generator], Ints]
# (step, states [N], uniforms [N, 1 + m]) -> continuous actions [N, m]
Act = Callable[[int, Ints, Floats], Floats]


def draw_episodes(
    mdp: MDP, policy: Tensor | Act, length: int, size: int, rngs: Generators
) -> Iterator[tuple[Ints, Episodes]]:
    """Run `size` episodes of `policy` [T, S, A] for each generator, all side by side.

    Yields, for each step, which episodes (of all `len(rngs) * size`) are alive, and their rows.
    """
    terminal = mdp.terminal.numpy()
    starts = np.concatenate([rng.random(size) for rng in rngs])
    state = categorical(mdp.initial.numpy()[None], np.zeros(len(starts), int), starts)
    episode = np.arange(len(state))
    numbers = 3 + mdp.action_range.shape[1] if isinstance(mdp, ContinuousMDP) else 4
    for step in range(length):
        # Ended episodes use up their numbers too, so that no dataset depends on another.
        uniforms = np.concatenate([rng.random((numbers, size)) for rng in rngs], axis=1)
        alive = ~terminal[state]
        episode, state = episode[alive], state[alive]
        if len(episode) < len(starts):
            uniforms = uniforms[:, episode]
        if isinstance(policy, Tensor):
            chosen = categorical(at_step(policy, step).numpy(), state, uniforms[0])
            pair, action = state * mdp.problem.actions + chosen, None
            state, reward = draw_outcomes(mdp, step, pair, uniforms[1:])
        else:
            assert isinstance(mdp, ContinuousMDP)
            pair, action = state, policy(step, state, uniforms[2:].T)
            state, reward = mdp.draw(state, action, uniforms[:2])
        steps, ones = np.full(len(pair), step), np.ones(len(pair))
        rows = Episodes(
            episode // size, steps, pair, state, terminal[state], ones, reward, reward**2
        )
        yield episode, rows._replace(episode=episode % size, action=action)


def draw_outcomes(mdp: MDP, step: int, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
    """A next state and a reward for each of `pairs` [N], from `uniforms` [3, N]."""
    next_state, mean_reward = mdp.dynamics.sample(step, pairs, uniforms[:2])
    return next_state, mdp.noise.draw(mean_reward, uniforms[2])


def draw_counts(
    mdp: MDP, choose_pairs: ChoosePairs, length: int, size: int, rngs: Generators
) -> Iterator[Episodes]:
    """Follow how many of `size` episodes are at each state. The cost does not grow with `size`."""
    terminal = mdp.terminal.numpy()
    episodes_at = _starts(mdp, size, rngs)
    for step in range(length):
        for dataset, rng in enumerate(rngs):
            pair_counts = choose_pairs(step, episodes_at[dataset], rng)
            pairs = np.flatnonzero(pair_counts)
            outcomes = mdp.dynamics.outcomes(step, pairs)
            counts = multinomial(rng, pair_counts[pairs], outcomes.probability)
            seen = np.nonzero(counts)
            rewards = mdp.noise.draw_groups(outcomes.mean_reward[seen], counts[seen], rng)
            next_state = outcomes.next_state[seen][rewards.origin]
            yield Episodes(
                np.full(len(next_state), dataset),
                np.full(len(next_state), step),
                pairs[seen[0]][rewards.origin],
                next_state,
                terminal[next_state],
                *rewards[1:],
            )
            arrivals = np.bincount(next_state, rewards.samples, minlength=len(terminal))
            episodes_at[dataset] = arrivals.astype(np.int64) * ~terminal


def following(policy: Tensor) -> ChoosePairs:
    """Choose actions by `policy` [T, S, A]."""
    return lambda step, at_state, rng: multinomial(
        rng, at_state, at_step(policy, step).numpy()
    ).ravel()


def draw_tables(
    mdp: MDP, policy: Tensor, moves: Sequence[Multinomials], size: int, rngs: Generators
) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """The tables of `DenseCounts`, for as many steps as `moves` has transition tables."""
    (states, actions), choose = mdp.problem.available.shape, following(policy)
    successors = []
    pair_counts, high_rewards = np.empty((2, len(moves), len(rngs), states * actions))
    episodes_at = _starts(mdp, size, rngs)
    noise = BernoulliNoise(*mdp.problem.reward_range)
    for step, transitions in enumerate(moves):
        chances = noise.chance_of_high(mdp.dynamics.mean_rewards(step).flatten().numpy())
        # Filling fresh memory is much of the cost, so a type is widened only when a count needs it.
        table = np.empty((len(rngs), actions, states, states), np.int8)
        for dataset, rng in enumerate(rngs):
            pair_counts[step, dataset] = counts = choose(step, episodes_at[dataset], rng)
            high_rewards[step, dataset] = rng.binomial(counts, chances)
            arrivals = transitions.draw(rng, counts)
            if (most := int(arrivals.max())) > np.iinfo(table.dtype).max:
                table = table.astype(np.min_scalar_type(-most - 1))
            table[dataset] = arrivals.reshape(states, actions, states).swapaxes(0, 1)
            episodes_at[dataset] = arrivals.sum(0)
        successors.append(torch.from_numpy(table))
    shape = (len(moves), len(rngs), states, actions)
    counted = (torch.from_numpy(table).view(shape) for table in (pair_counts, high_rewards))
    return tuple(successors), next(counted), next(counted)


def _starts(mdp: MDP, size: int, rngs: Generators) -> list[Ints]:
    """For each dataset, how many episodes [S] start in each state that is not terminal."""
    initial, going_on = mdp.initial.numpy()[None], ~mdp.terminal.numpy()
    return [multinomial(rng, np.array([size]), initial)[0] * going_on for rng in rngs]
