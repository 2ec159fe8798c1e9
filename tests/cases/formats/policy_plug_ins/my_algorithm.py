"""An algorithm of one's own: `learner=reward_weighted`."""

import itertools

import torch

import torch_offrl as offrl


class RewardWeighted(offrl.Algorithm):
    """Cloning in which a row counts for more, the higher its reward."""

    temperature: float = 1.0
    steps: int = 200

    def learn(self, data):
        rule = LinearSoftmax(data.problem, len(data.seeds))
        optimizer = torch.optim.Adam(rule.parameters(), lr=0.05)
        mean, deviation = (moment[:, None] for moment in data.reward_moments())
        for batch in itertools.islice(data.minibatches(128), self.steps):
            weights = ((batch.reward - mean) / deviation / self.temperature).softmax(-1)
            chances = rule.logits(batch.state).log_softmax(-1)
            logged = chances.gather(-1, batch.action[..., None])[..., 0]
            optimizer.zero_grad()
            (-weights * logged).sum().backward()
            optimizer.step()
        return rule


class LinearSoftmax(offrl.Rule):
    """A row of weights for each label, or for each number in an observation."""

    def __init__(self, problem, datasets):
        super().__init__()
        self.labels = problem.states if problem.observations is None else 0
        inputs = self.labels or problem.observations.shape[1]
        self.weights = torch.nn.Parameter(problem.zeros(datasets, inputs, problem.actions))
        self.bias = torch.nn.Parameter(problem.zeros(datasets, 1, problem.actions))

    def logits(self, states):
        if self.labels:
            states = torch.nn.functional.one_hot(states, self.labels).double()
        return states @ self.weights + self.bias

    def forward(self, states, step):
        return offrl.Preference(score=self.logits(states))
