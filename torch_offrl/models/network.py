"""The network of every algorithm. Many are stacked, so that a layer of all is one matmul."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from torch_offrl.data.minibatches import Replay
from torch_offrl.models.actions import ActionBasis, basis_size
from torch_offrl.models.scaling import Encoder
from torch_offrl.randomness import stream
from torch_offrl.settings import Count, OneOrMore, Positive, Settings

# What the K networks of a stack have in common: nothing, their first weights, or all hidden layers.
Sharing = Literal["nothing", "start", "trunk"]
Hidden = Annotated[tuple[Count, ...], Field(min_length=1), OneOrMore]
FIRST_BIAS, LATER_BIAS = 0.5, 0.14  # deviations; the first spreads the bends over the inputs' range
LEAST_VARIANCE = 1e-5  # of a layer that is normalized


class Architecture(Settings):
    """How a network is built. Where a setting is None, it depends on whether there is one step.

    Attributes:
        hidden: The width of each hidden layer.
        activation: By default `relu`, and `silu` for one step.
        layer_norm: Whether hidden layers are normalized. By default they are, except for one step.
        advantage_scale: c in Q(s, a) = v(s) + c A(s, a). With a small c, a rare action stays near
            its state's value until its own rows say more. By default 0.1, and 1 for one step.
        modes: How many Gaussians make up a cloned policy over continuous actions. By default 3.
    """

    hidden: Hidden = (64, 64)
    activation: Literal["relu", "silu"] | None = None
    layer_norm: bool | None = None
    advantage_scale: Positive | None = None
    modes: Count | None = None


class Network(nn.Module):
    """From an `Encoder`'s inputs to a number for each action: [G, N, A], or a stack [G, K, N, A].

    There is one for each of a replay's G logs. All of its outputs start at 0. For continuous
    actions they are the weights of an `ActionBasis`, so many actions cost little more than one.

    Args:
        are_values: Whether the outputs are Q-values, with a dueling head, rather than logits.
        stack: K, if there are several networks for each log.
        is_timed: Whether the step is an input.
        has_slope: Whether `forward` takes a trait.
        outputs: How many numbers it gives, if they are not one for each action.
    """

    action_dim = 0
    known: list[tuple[Tensor, Tensor]] | None = None  # inputs and outputs, while `remembering`

    def __init__(
        self,
        replay: Replay,
        encoder: Encoder,
        architecture: Architecture,
        are_values: bool,
        stack: int | None = None,
        sharing: Sharing = "nothing",
        is_timed: bool = True,
        has_slope: bool = False,
        outputs: int | None = None,
    ) -> None:
        super().__init__()
        problem, is_bandit = replay.problem, replay.problem.horizon == 1
        self.are_values = are_values
        self.logs, self.actions, self.stack = len(replay.logs), problem.actions, stack
        # One regression cannot feed on its own errors, and all that it learns is advantages.
        self.activation = architecture.activation or ("silu" if is_bandit else "relu")
        self.layer_norm = (
            not is_bandit if architecture.layer_norm is None else architecture.layer_norm
        )
        self.advantage_scale = architecture.advantage_scale or (1.0 if is_bandit else 0.1)
        self.value_scale = math.sqrt(problem.steps_left())  # what noise of deviation 1 adds up to
        self.heads = (stack or 1) if sharing == "trunk" else 1
        self.trunks = (stack or 1) // self.heads

        self.by_pair = encoder.features is not None
        self.action_dim = dim = problem.action_dim
        advantages = outputs or (basis_size(dim) if dim else problem.actions)
        self.parts = [1, int(has_slope), 0 if self.by_pair else advantages]  # v, b and A
        clock = encoder.clock[:, : None if is_timed else 0]
        sizes = (encoder.size + clock.shape[1], *architecture.hidden, self.heads * sum(self.parts))
        powers = np.array(encoder.power) + float(clock.square().sum(1).mean())
        members = range(self.trunks) if sharing == "nothing" else [0] * self.trunks
        rngs = [stream("network", *key, member) for key in replay.keys for member in members]
        layers = _layers(sizes, powers.repeat(len(rngs) // len(powers)), rngs)
        self.depth = len(layers)
        for number, layer in enumerate(layers):
            for name, tensor in zip(("weight", "bias"), layer, strict=True):
                self.register_parameter(f"{name}_{number}", nn.Parameter(tensor.to(problem.device)))
        if dim and not outputs:
            self.basis = ActionBasis(dim, rngs, self.trunks).to(problem.device)

    def forward(
        self,
        inputs: Tensor,
        trait: Tensor | None = None,
        actions: Tensor | None = None,
        origin: Tensor | None = None,
    ) -> Tensor:
        """With a slope b, it adds b(s) times a known `trait` [G, K or 1, N, A] of each action.

        Args:
            actions: [G, K or 1, N, A, m] those to consider, where they are continuous.
            origin: [G, 1, N, 1, m] an action whose advantage is 0. Near the logged ones, it keeps
                the level of Q out of the advantages, where each backup could enlarge it.
        """
        return self.head(self.outputs(inputs), trait, actions, origin)

    def outputs(self, inputs: Tensor) -> Tensor:
        """[G, K, parts, N] with states adjacent in memory, sums over actions are much faster."""
        for given, outputs in self.known or ():
            if given is inputs:
                return outputs.clone()
        outputs = torch.baddbmm(self.bias(-1).mT, self.weight(-1).mT, self.hidden(inputs).mT)
        outputs = outputs.view(self.logs, self.trunks * self.heads, sum(self.parts), -1)
        if self.known is not None:
            self.known.append((inputs, outputs.clone()))
        return outputs

    def head(
        self,
        outputs: Tensor,
        trait: Tensor | None,
        actions: Tensor | None,
        origin: Tensor | None = None,
    ) -> Tensor:
        found, slope, advantages = torch.split(outputs, self.parts, 2)
        if actions is not None:
            advantages = self.basis.weighed(advantages, actions, origin)
        if self.by_pair:
            found, slope = (
                torch.unflatten(x, 3, (-1, self.actions)).sum(2).mT for x in (found, slope)
            )
        else:
            found = (
                found.add(advantages, alpha=self.advantage_scale) if self.are_values else advantages
            )
        if trait is not None:
            found = found.addcmul(slope, trait.mT)
        found = (self.value_scale * found if self.are_values else found).mT
        return found if self.stack else found.squeeze(1)

    def hidden(self, inputs: Tensor) -> Tensor:
        """[G * trunks, N or N * A, width] the last hidden layer."""
        activations = inputs.flatten(1, -2)[..., : self.weight(0).shape[1]]
        if self.trunks > 1:
            activations = activations.repeat_interleave(self.trunks, 0)
        activate = nn.functional.relu if self.activation == "relu" else nn.functional.silu
        for layer in range(self.depth - 1):
            sums = torch.baddbmm(self.bias(layer), activations, self.weight(layer))
            activations = activate(_normalized(sums) if self.layer_norm else sums, inplace=True)
        return activations

    def weight(self, layer: int) -> Tensor:
        """[G * trunks, in, out]"""
        return cast(Tensor, getattr(self, f"weight_{layer % self.depth}"))

    def bias(self, layer: int) -> Tensor:
        """[G * trunks, 1, out]"""
        return cast(Tensor, getattr(self, f"bias_{layer % self.depth}"))


def _normalized(sums: Tensor) -> Tensor:
    """Layer normalization. Where no gradient is needed, it is twice as fast in place."""
    if sums.requires_grad:
        return torch.layer_norm(sums, sums.shape[-1:], eps=LEAST_VARIANCE)
    norms = torch.linalg.vector_norm(sums.sub_(sums.mean(-1, keepdim=True)), dim=-1, keepdim=True)
    return sums.mul_(norms.square_().div_(sums.shape[-1]).add_(LEAST_VARIANCE).rsqrt_())


@contextmanager
def remembering(frozen: nn.Module) -> Iterator[None]:
    """Meanwhile its networks pass over each batch of states once, however often they are asked."""
    networks = [module for module in frozen.modules() if isinstance(module, Network)]
    for network in networks:
        network.known = []
    try:
        yield
    finally:
        for network in networks:
            del network.known


def _layers(
    sizes: Sequence[int], powers: np.ndarray, rngs: Sequence[np.random.Generator]
) -> list[tuple[Tensor, Tensor]]:
    """Each layer's weights and biases, for networks whose inputs have mean squared norms `powers`.

    The last layer is 0, so the numbering of actions cannot matter.
    """

    def normals(*shape: int) -> Tensor:
        return torch.from_numpy(np.stack([r.standard_normal(shape, np.float32) for r in rngs]))

    layers: list[tuple[Tensor, Tensor]] = []
    for fan_in, fan_out in itertools.pairwise(sizes):
        scale = np.full_like(powers, (2 / fan_in) ** 0.5) if layers else powers**-0.5
        weight = normals(fan_in, fan_out) * torch.from_numpy(scale).float()[:, None, None]
        layers.append((weight, normals(1, fan_out) * (LATER_BIAS if layers else FIRST_BIAS)))
    for tensor in layers[-1]:
        tensor.zero_()
    return layers
