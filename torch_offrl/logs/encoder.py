"""The map from a state's raw columns to what a model takes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from torch_offrl.logs.schema import StateColumn
from torch_offrl.randomness import Floats

MAX_INDICATORS = 50  # for one column; rarer categories share one more


class StateEncoder(nn.Module):
    """From raw vectors [N, k] to features [N, d], in float64.

    A number, a flag or a date is centered and scaled. A category becomes indicators. A gap or an
    unseen category becomes the log's average, and a column that `marks_gaps` gets one more
    indicator, for the gap. Dates stop at the log's first and last, since every later one is new.

    Feature i reads the column `source[i]`. It is that value held from `low[i]` to `high[i]`, or
    whether the value lies there, or whether it is missing.
    """

    rounds: Tensor
    source: Tensor
    is_indicator: Tensor
    marks_gap: Tensor
    low: Tensor
    high: Tensor
    center: Tensor
    spread: Tensor

    def __init__(self, columns: Sequence[StateColumn], states: Floats) -> None:
        """Centers and spreads are those of `states` [S, k]."""
        super().__init__()
        features: list[tuple[int, bool, bool, float, float]] = []
        for place, column in enumerate(columns):
            shown = column.categories[:MAX_INDICATORS]
            features += [(place, True, False, code, code) for code in range(len(shown))]
            if len(column.categories) > len(shown):
                features.append((place, True, False, len(shown), len(column.categories)))
            if column.kind != "category":
                span = column.span or (-np.inf, np.inf)
                features.append((place, False, False, *span))
            if column.has_gaps and column.marks_gaps:
                features.append((place, True, True, 0, 0))
        source, is_indicator, marks_gap, low, high = zip(*features, strict=True)
        self.register_buffer("rounds", torch.tensor([column.is_float32 for column in columns]))
        self.register_buffer("source", torch.tensor(source))
        self.register_buffer("is_indicator", torch.tensor(is_indicator))
        self.register_buffer("marks_gap", torch.tensor(marks_gap))
        self.register_buffer("low", torch.tensor(low, dtype=torch.float64))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float64))
        moments = [_moments(states[:, feature[0]], *feature[1:]) for feature in features]
        center, spread = torch.tensor(moments, dtype=torch.float64).T.contiguous()
        self.register_buffer("center", center.clone())
        self.register_buffer("spread", spread.clone())

    def forward(self, states: Tensor) -> Tensor:
        # Multiplying by a float64 takes any type of input, where a cast would fix it on export.
        exact = states * self.center.new_ones(1)
        cells = torch.where(self.rounds, exact.float().double(), exact)[:, self.source]
        is_inside = (self.low <= cells) & (cells <= self.high)
        indicators = torch.where(self.marks_gap, cells.isnan(), is_inside).double()
        values = torch.where(self.is_indicator, indicators, cells.clamp(self.low, self.high))
        features = (values - self.center) / self.spread
        is_unknown = cells.isnan() | (self.is_indicator & (cells < 0))
        return features.masked_fill(is_unknown & ~self.marks_gap, 0)

    def encode(self, states: Floats) -> Floats:
        """`forward` for a large array, in pieces."""
        features = np.empty((len(states), len(self.source)))
        for start in range(0, len(states), 4096):
            piece = torch.tensor(states[start : start + 4096], device=self.center.device)
            features[start : start + 4096] = self(piece).cpu().numpy()
        return features


def _moments(
    values: Floats, is_indicator: bool, marks_gap: bool, low: float, high: float
) -> tuple[float, float]:
    """Indicators keep their scale, so that a rare category is no farther away than a common one."""
    if marks_gap:
        return float(np.isnan(values).mean()), 1
    values = values[~np.isnan(values)]
    if not len(values):
        return 0, 1
    if is_indicator:
        return float(((low <= values) & (values <= high)).mean()), 1
    center, spread = float(values.mean()), float(values.std()) if np.ptp(values) else 0
    if len(values) < 3:  # exact moments would be the states themselves
        spread = 2.0 ** round(np.log2(spread or abs(center) or 1))
        center = spread * round(center / spread)
    return center, spread or 1
