"""A penalty of one's own: `penalty=two_terms`."""

import torch_offrl as offrl


class TwoTerms(offrl.WeightedPenalty):
    """For a table, 1 / sqrt(n) + c / n, which is harder on rare actions than the first term."""

    c: float = 1.0

    def uncertainty(self, model, member_q):
        width = model.width()
        return width + self.c * width**2
