"""A learner, an instance and a behavior of one's own. See docs/environments.md."""

import numpy as np

import torch_offrl as offrl


class SupportedQ(offrl.CustomLearner):
    """Q-iteration over only the actions that the log took at least `min_count` times."""

    min_count: int = 5

    def fit(self, problem, log, seed):
        shape = (problem.states, problem.actions)
        pairs = (log.state * problem.actions + log.action).to_numpy()
        counts = np.bincount(pairs, minlength=np.prod(shape)).reshape(shape)
        # Where no action has enough, the most logged one stands in.
        enough = np.minimum(self.min_count, counts.max(1, keepdims=True))
        allowed = (counts >= enough) & problem.available.numpy()

        values, actions = np.zeros(problem.states), []
        for step in reversed(range(problem.horizon or round(10 * problem.steps_left()))):
            targets = log.reward + problem.discount * ~log.terminated * values[log.next_state]
            sums = np.bincount(pairs, targets, counts.size).reshape(shape)
            q = np.where(counts > 0, sums / counts.clip(min=1), problem.possible_values(step)[0])
            q[~allowed] = -np.inf
            values = q.max(1)
            actions.insert(0, q.argmax(1))
        return np.array(actions) if problem.horizon else actions[0]


class River(offrl.CustomInstance):
    """Drifting down to the bank pays a little, and swimming up to the far end pays much."""

    length: int = 6
    current: float = 0.3

    def arrays(self):
        here = np.arange(self.length)
        down, up = (here - 1).clip(min=0), (here + 1).clip(max=self.length - 1)
        transitions = np.zeros((self.length, 2, self.length))
        transitions[here, 0, down] = 1
        transitions[here, 1, up] += 1 - self.current
        transitions[here, 1, down] += self.current
        rewards = np.zeros((self.length, 2))
        rewards[0, 0], rewards[-1, 1] = 0.05, 1
        return {"transitions": transitions, "rewards": rewards, "initial": here == 0, "horizon": 20}


class Swimmer(offrl.CustomBehavior):
    """Takes the last action with probability `effort`, and otherwise the first."""

    effort: float = 0.7

    def policy(self, mdp):
        chances = np.zeros((mdp.problem.states, mdp.problem.actions))
        chances[:, 0], chances[:, -1] = 1 - self.effort, self.effort
        return chances
