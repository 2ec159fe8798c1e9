"""Policies of format 2, which named classes by their paths and had networks of other forms.

The modules here only predict, for one dataset and one beta. `module_format.unpack` gives them
their attributes from the file, so they have no constructors. They must never change.
"""

import copy
import json
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torch_offrl.algorithms.rules import Preference
from torch_offrl.applied.module_format import TREE
from torch_offrl.problem import greedy
from torch_offrl.tensors import row_at

# The stored names whose tags differ. Any other class of this package has its name for a tag.
_TAGS = {
    "NetworkBatch": "Format2Layers",
    "Networks": "Format2Layers",
    "NeuralQ": "Format2NeuralQ",
    "CautiousQ": "Format2CautiousQ",
    "DuelingQ": "Format2Arrays",
    "Units": "Format2Arrays",
    "Rarity": "Format2Rarity",
    "FeatureWidth": "Format2FeatureWidth",
    "Disagreement": "Format2Disagreement",
    "StateNetwork": "Format2Arrays",
    "Classifier": "Format2Cloning",
    "GreedyQ": "Format2CQL",
    "ConstrainedQ": "Format2BCQ",
    "Actor": "Format2IQL",
    "Bootstrapped": "Format2SPIBB",
    "Auto": "Elliptical",
}


def upgrade(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    tree = _tagged(json.loads(arrays[TREE].tobytes()))
    return arrays | {TREE: np.frombuffer(json.dumps(tree).encode(), dtype=np.uint8)}


def _tagged(node: dict[str, Any]) -> dict[str, Any]:
    settings = {name: [_tag(path), keys] for name, (path, keys) in node["settings"].items()}
    children = {name: _tagged(child) for name, child in node["children"].items()}
    return node | {"class": _tag(node["class"]), "settings": settings, "children": children}


def _tag(path: str) -> str:
    home, _, name = path.partition(":")
    return _TAGS.get(name, name) if home.startswith("torch_offrl.") else path


class Format2Arrays(nn.Module):
    """A module that only holds what the file gave it."""

    def __getattr__(self, name: str) -> Any:  # untyped, as those attributes are
        return super().__getattr__(name)


class Format2Layers(Format2Arrays):
    """M networks side by side, from inputs [1, N, k] to outputs [M, N, out]."""

    normalized = False

    def hidden(self, inputs: Tensor) -> Tensor:
        activate = nn.functional.relu if self.activation == "relu" else nn.functional.silu
        activations = inputs.expand(self.count, -1, -1)
        for layer in range(self.depth - 1):
            sums = self._layer(layer, activations)
            if self.normalized:
                sums = nn.functional.layer_norm(sums, sums.shape[-1:])
            activations = activate(sums)
        return activations

    def forward(self, inputs: Tensor) -> Tensor:
        return self._layer(self.depth - 1, self.hidden(inputs))

    def _layer(self, layer: int, inputs: Tensor) -> Tensor:
        bias, weight = getattr(self, f"bias_{layer}"), getattr(self, f"weight_{layer}")
        return torch.baddbmm(bias, inputs, weight)


class Format2NeuralQ(Format2Arrays):
    """An ensemble of Q-networks, with what `PenalizedQ` and a penalty ask of a `QModel`."""

    def at(self, observations: Tensor) -> Self:
        view = copy.copy(self)
        view.inputs = observations
        return view

    def forward(self, inputs: Tensor) -> Tensor:
        """[1, 1, M, N, A]"""
        q: Tensor = self._mean + self._scale * self.networks(self.standardize(inputs)).double()
        return q

    def width(self) -> Tensor:
        """[1, 1, N, A] on the first member's last hidden layer."""
        hidden = self.networks.hidden(self.standardize(self.inputs))[None, None, :1]
        width: Tensor = self.covariance.width(hidden.double())
        return width.mT

    rarity = width


class Format2CautiousQ(Format2Arrays):
    """A dueling Q-network, less the betas times measures of coverage, each [1, N, A]."""

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        inputs = standardized = self.q.networks.standardize(states)
        if len(self.q.clock) > 1:
            clock = row_at(self.q.clock, step).expand(1, states.shape[0], -1)
            inputs = torch.cat([inputs, clock], -1)
        outputs = self.q.networks(inputs)
        q = torch.add(outputs[..., -1:], outputs[..., :-1], alpha=self.q.advantage_scale)

        uncertainty = torch.stack([measure(states) for measure in self.coverages.values()], 1)
        ratio = (uncertainty / uncertainty.amin(-1, keepdim=True)).nan_to_num(1)
        excess = (ratio.clamp(max=1000**0.5) - 1 - self.allowed).clamp(min=0)
        score = q.double() * self.units.scale - (self.betas.view(-1, 1, 1) * excess).sum(1)
        level, (low, high) = row_at(self.units.levels[0, :-1], step), row_at(self.limits, step)
        remoteness = standardized.square().mean(-1, True).clamp(min=1).sqrt()
        shown = (self.kinds.view(-1, 1, 1) * uncertainty).sum(1) * remoteness
        return Preference(score, (score + level).clamp(low, high), shown)


class Format2Rarity(Format2Arrays):
    def forward(self, states: Tensor) -> Tensor:
        logits: Tensor = self.networks(self.networks.standardize(states))
        return logits.softmax(-1).clamp(min=1e-12).rsqrt()


class Format2FeatureWidth(Format2Arrays):
    def forward(self, states: Tensor) -> Tensor:
        hidden = self.networks.hidden(self.networks.standardize(states))
        features = nn.functional.pad(hidden, (0, 1), value=1.0).double() / self.norm
        width: Tensor = self.covariance.width(features[:, None])
        return width.mT.float()


class Format2Disagreement(Format2Arrays):
    def forward(self, states: Tensor) -> Tensor:
        members: Tensor = self.levels + self.networks(self.networks.standardize(states))
        return members.std(1).clamp(min=1e-8).sqrt()


class _Format2Baseline(Format2Arrays):
    def outputs(self, states: Tensor, step: Tensor) -> Tensor:
        """[networks, 1, N, A]"""
        horizon = self.networks.horizon
        elapsed = (2 * step + 1 - horizon) / horizon * (horizon > 1)
        inputs = [self.networks.standardize(states), elapsed.expand(1, states.shape[0], 1)]
        outputs: Tensor = self.networks.networks(torch.cat(inputs, -1))
        return outputs[:, None]

    def in_reward_units(self, q: Tensor, step: Tensor) -> Tensor:
        steps_left = self.steps - step * (not self.is_endless)
        values: Tensor = self.unit * q + self.center * steps_left
        return values


class Format2Cloning(_Format2Baseline):
    def forward(self, states: Tensor, step: Tensor) -> Preference:
        chances = self.outputs(states, step)[0].double().softmax(-1)
        return Preference(self.unit * chances, is_greedy=not self.stochastic)


class Format2CQL(_Format2Baseline):
    def forward(self, states: Tensor, step: Tensor) -> Preference:
        q = self.in_reward_units(self.outputs(states, step)[0], step)
        return Preference(q, q)


class Format2BCQ(_Format2Baseline):
    def forward(self, states: Tensor, step: Tensor) -> Preference:
        q, logits = self.outputs(states, step)
        q, logger = self.in_reward_units(q, step), logits.softmax(-1)
        is_rare = logger < self.threshold * logger.amax(-1, keepdim=True)
        return Preference(q.masked_fill(is_rare, -torch.inf), q)


class Format2IQL(_Format2Baseline):
    def forward(self, states: Tensor, step: Tensor) -> Preference:
        q, _, logits = self.outputs(states, step)
        return Preference(self.unit * logits, self.in_reward_units(q, step))


class Format2SPIBB(_Format2Baseline):
    def forward(self, states: Tensor, step: Tensor) -> Preference:
        q, logits = self.outputs(states, step)
        logger, is_known = logits.softmax(-1), self.known[0][self.cells(states)]
        is_kept = ~is_known
        if self.relaxed:
            is_kept = is_kept & (q >= q.where(is_known, -torch.inf).amax(-1, keepdim=True))
        free = (logger * ~is_kept).sum(-1, keepdim=True)
        chosen = greedy(q, is_known | ~is_known.any(-1, keepdim=True), 1)
        policy = logger * is_kept + free * chosen
        return Preference(policy, self.in_reward_units(q, step), is_greedy=False)
