"""A Q-model of one's own: `learner=binned`. It works with every penalty but the ensemble."""

import torch

import torch_offrl as offrl


class Binned(offrl.ValueLearner):
    """States share their values if one of their numbers falls in the same bin."""

    column: int = 0
    bin_width: float = 0.5

    def model(self, data, betas, members):
        return BinnedQ(data.problem, self.ridge, self.column, self.bin_width)


class BinnedQ(offrl.QModel):
    BINS = 100

    def __init__(self, problem, ridge, column, bin_width):
        super().__init__(problem, ridge)
        self.column, self.bin_width = column, bin_width

    def bins(self, inputs):
        """[N] for state numbers [N], or for observations [N, k]."""
        numbers = inputs if inputs.ndim == 1 else inputs[:, self.column]
        return (numbers / self.bin_width).floor().long() % self.BINS

    def by_bin(self, per_pair):
        """From [..., S, A] to sums [..., BINS, A]."""
        sums = per_pair.new_zeros(*per_pair.shape[:-2], self.BINS, per_pair.shape[-1])
        return sums.index_add(-2, self.bins(self.inputs), per_pair)

    def observe(self, counts):
        super().observe(counts)
        self.register_buffer("samples", self.by_bin(counts)[:, None] + self.ridge)

    def regress(self, target_sums):
        self.register_buffer("table", self.by_bin(target_sums) / self.samples[:, None])

    def forward(self, inputs):
        return self.table[..., self.bins(inputs), :]

    def width(self):
        return torch.rsqrt(self.samples[..., self.bins(self.inputs), :])
