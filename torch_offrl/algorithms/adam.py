"""Adam on one flat vector.

For networks this small, `torch.optim` takes longer to import and to keep its books than the
matrix products take.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

MEAN_MEMORY, SQUARE_MEMORY = 0.9, 0.99


def as_one_vector(parameters: Sequence[nn.Parameter]) -> Tensor:
    """A vector of which all the `parameters` are views from now on."""
    vector = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(vector, parameters)
    return vector


class Adam:
    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        self.parameters, self.vector = parameters, as_one_vector(parameters)
        self.mean, self.square = torch.zeros_like(self.vector), torch.zeros_like(self.vector)

    def step(self, loss: Tensor, rate: float, number: int) -> None:
        """Take the step with this `number`, counting from 1."""
        parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([part.reshape(-1) for part in parts])
        self.mean.lerp_(gradient, (1 - MEAN_MEMORY) / (1 - MEAN_MEMORY**number))
        self.square.lerp_(gradient * gradient, (1 - SQUARE_MEMORY) / (1 - SQUARE_MEMORY**number))
        self.vector.addcdiv_(self.mean, self.square.sqrt().add_(1e-8), value=-rate)
