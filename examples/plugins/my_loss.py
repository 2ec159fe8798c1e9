"""An algorithm on the package's own trainer: `learner=munchausen`."""

import torch

import torch_offrl as offrl


class Munchausen(offrl.NetworkAlgorithm):
    """Munchausen DQN: soft Q-learning, with the log-policy added to the reward."""

    temperature: float = 0.03
    bonus: float = 0.9

    def targets(self, networks, target, batch):
        tau = self.temperature
        q = target.q(batch.state).masked_fill(~batch.available, -torch.inf)
        next_q = target.q(batch.next_state).masked_fill(~batch.next_available, -torch.inf)
        log_policy = batch.taken((q / tau).log_softmax(-1))
        reward = batch.reward + self.bonus * (tau * log_policy).clamp(min=-1)
        return reward + batch.discount * tau * (next_q / tau).logsumexp(-1)
