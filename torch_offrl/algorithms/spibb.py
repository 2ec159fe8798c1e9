"""Safe policy improvement with baseline bootstrapping (Laroche et al., arXiv 1712.06924)."""

import torch
from torch import Tensor, nn

from torch_offrl.algorithms.baseline import Baseline
from torch_offrl.algorithms.network_algorithm import Builder, cross_entropy
from torch_offrl.algorithms.rules import Preference, Rule, Table
from torch_offrl.algorithms.table_iteration import TableIteration
from torch_offrl.algorithms.trainer import Networks
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch
from torch_offrl.models.cells import Cells
from torch_offrl.problem import Problem, greedy
from torch_offrl.settings import Count, NonNegative


def bootstrapped(q: Tensor, logger: Tensor, is_known: Tensor, unit: float, relaxed: bool) -> Tensor:
    """[..., A] the `logger` on the rare actions, and the rest of its mass on the best known one."""
    is_kept = ~is_known
    if relaxed:
        is_kept = is_kept & (q >= q.where(is_known, -torch.inf).amax(-1, keepdim=True))
    free = (logger * ~is_kept).sum(-1, keepdim=True)
    chosen = greedy(q, is_known | ~is_known.any(-1, keepdim=True), unit)
    return logger * is_kept + free * chosen


class SPIBB(Baseline):
    """Keeps the logger's probability on pairs logged fewer than `min_count` times.

    The table uses the true logger if it is told it. The network clones it, and counts in `cells`.

    Attributes:
        relaxed: The paper's second form: a rare action that looks worse than a known one is
            dropped, so the logger's probability is only an upper limit.
    """

    name = "spibb"
    min_count: NonNegative = 10
    relaxed: bool = False
    cells: Count | None = None

    def learn_table(self, data: Dataset) -> Rule:
        problem = data.problem

        def improve(q: Tensor, counts: Tensor, logger: Tensor) -> Tensor:
            is_known = (counts >= self.min_count) & problem.available
            return bootstrapped(q, logger, is_known, problem.reward_scale, self.relaxed)

        q, policy = TableIteration(data, improve).solve()
        return Table(policy, q, is_greedy=False)

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        known = KnownPairs(build, self.cells, self.min_count)
        return {"q": build.values(), "logger": build.logits(), "known": known}

    def next_policy(self, target: Networks, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._policy(target, batch.next_state, batch.next_available)

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        imitation = cross_entropy(networks.logger(batch.state), batch)
        return super().loss(networks, target, batch, y) + imitation

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        anything = states.new_ones((), dtype=torch.bool)
        return Preference(*self._policy(networks, states, anything), is_greedy=False)

    def _policy(
        self, networks: Networks, states: Tensor, available: Tensor
    ) -> tuple[Tensor, Tensor]:
        """And Q."""
        logger = networks.logger(states).masked_fill(~available, -torch.inf).softmax(-1)
        q, is_known = networks.q(states), networks.known(states) & available
        return bootstrapped(q, logger, is_known, 1, self.relaxed), q

    def uses_networks(self, problem: Problem) -> bool:
        return self.model == "neural" if self.model else problem.observations is not None


class KnownPairs(nn.Module):
    """From inputs to [D, N, A]: whether an action was often logged in the state's cell."""

    known: Tensor

    def __init__(self, build: Builder, cells: int | None, min_count: float) -> None:
        super().__init__()
        data, self.standardize = build.data, build.scaling.encoder.standardize
        self.cells = Cells(data, cells)
        self.register_buffer("known", self.cells.counted(data).counts >= min_count)

    def forward(self, states: Tensor) -> Tensor:
        assert self.standardize is not None
        center, spread = self.standardize.center, self.standardize.spread
        cell = self.cells(center + spread * states[..., : center.shape[-1]])[..., None]
        return self.known.gather(1, cell.expand(-1, -1, self.known.shape[2]))
