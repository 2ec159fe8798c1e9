"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine, 2020; arXiv 2006.04779)."""

import torch
from torch import Tensor, nn

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.network_algorithm import Builder, cross_entropy
from torch_offrl.algorithms.rules import Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration, logged_policy
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch
from torch_offrl.settings import NonNegative


class CQL(Baseline):
    """Q-learning that also descends `weight` * (logsumexp Q - Q at the logged action).

    Q is in deviations of the logged rewards, so the weight has no unit.
    """

    name = "cql"
    weight: NonNegative = 1.0

    def learn_table(self, data: Dataset) -> Rule:
        unit = data.reward_moments()[1].view(-1, 1, 1, 1)

        def conservative(target_sums: Tensor, counts: Tensor) -> Tensor:
            means = (target_sums / counts).where(counts > 0, 0)
            shares = logged_policy(counts, data.problem.available)
            return unit * conservative_q(means / unit, shares, self.weight)

        q, _ = TableIteration(data, estimate=conservative if self.weight else torch.div).solve()
        return Table(q, q)

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return {"q": build.values(), "unit": build.reward_unit()}

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        q, unit = networks.q(batch.state), networks.unit()
        logits = (q / unit[..., None]).masked_fill(~batch.available, -torch.inf)
        gap: Tensor = unit**2 * cross_entropy(logits, batch)  # logsumexp Q - Q(a), in that unit
        squared: Tensor = (batch.taken(q) - y).square()
        return squared / 2 + self.weight * gap


def conservative_q(targets: Tensor, shares: Tensor, weight: float) -> Tensor:
    """[..., A] the Q that minimizes sum mu (Q - y)^2 / 2 + weight (logsumexp Q - sum mu Q).

    There Q = y + weight - w, with w = weight softmax(Q) / mu. Given c = logsumexp Q, that is
    w + log w = z - c, which Wright's omega solves. Newton's method finds c from sum mu w = weight.
    """
    from scipy.special import wrightomega

    most = weight / shares
    z = (targets + weight + most.log()).masked_fill(shares == 0, -torch.inf)
    c = (z - most - most.log()).amax(-1, keepdim=True)  # from below, it cannot overshoot
    for _ in range(50):
        w = torch.from_numpy(wrightomega((z - c).cpu().numpy())).to(z.device)
        excess = (shares * w).sum(-1, keepdim=True) - weight
        if excess.abs().max() < 1e-9 * weight:
            break
        c = c + excess / (shares * w / (1 + w)).sum(-1, keepdim=True)
    return targets + weight - w
