"""An algorithm as networks, targets and a loss. The baselines and users' own are written so."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.fits import Fit
from torch_offrl.algorithms.rules import Preference, Rule
from torch_offrl.algorithms.trainer import (
    Networks,
    Objective,
    Trainer,
    Training,
    followed,
    multi_step,
)
from torch_offrl.algorithms.training_fit import TrainingFit
from torch_offrl.data.dataset import Dataset
from torch_offrl.data.minibatches import Batch, Replay
from torch_offrl.errors import InputError
from torch_offrl.models.actions import alone
from torch_offrl.models.network import Architecture, Network
from torch_offrl.models.policies import Mixture, policy_network
from torch_offrl.models.scaling import Encoder, Scaling
from torch_offrl.penalties.base import Penalty
from torch_offrl.problem import Problem, policy_average

USUAL_NETWORKS = 4  # of an algorithm, for estimates of memory


@dataclass(frozen=True)
class Builder:
    """Makes an algorithm's networks, each of which takes the states of a batch.

    Attributes:
        data: The datasets, for a module that is fitted before the training.
    """

    data: Dataset
    replay: Replay
    scaling: Scaling
    architecture: Architecture

    def values(self, count: int | None = None) -> nn.Module:
        """Q-values [D, N, A], or those of `count` separate critics [D, count, N, A].

        For continuous actions it gives a function, from actions [D, N, m] to [D, N] or
        [D, count, N]. Its `detach()` passes gradients to the actions alone.
        """
        q = Network(*self._parts, are_values=True, stack=count)
        return Critic(q) if q.action_dim else q

    def state_values(self) -> nn.Module:
        """Values [D, N]."""
        outputs = 1 if self.data.problem.is_continuous else None
        return StateValues(Network(*self._parts, are_values=True, outputs=outputs))

    def logits(self) -> nn.Module:
        """A stochastic policy: logits [D, N, A], or over continuous actions a `Mixture`."""
        policy = policy_network(*self._parts)
        return MixturePolicy(policy) if policy.action_dim else policy

    def actor(self) -> nn.Module:
        """Continuous actions [D, N, m]."""
        return nn.Sequential(self.outputs(self.data.problem.action_dim), nn.Tanh())

    def outputs(self, count: int) -> nn.Module:
        """Any `count` numbers [D, N, count], which start at 0."""
        return Network(*self._parts, are_values=False, outputs=count)

    def number(self) -> nn.Module:
        """Called with nothing, it gives [D, 1] a number that is trained, and starts at 0."""
        return Constant(
            nn.Parameter(self.scaling.deviation.new_zeros(len(self.data.seeds), 1).float())
        )

    def zero(self) -> nn.Module:
        """From steps [D, N] to what a true value of 0 is for the networks, whose Q is centered."""
        return Zero(self.scaling)

    @property
    def _parts(self) -> tuple[Replay, Encoder, Architecture]:
        return self.replay, self.scaling.encoder, self.architecture

    def reward_unit(self) -> nn.Module:
        """Called with nothing, it gives [D, 1] the deviation of the logged rewards.

        Published temperatures and weights are stated in rewards. The networks' own unit also counts
        what is lost when an episode ends, and can be several times larger.
        """
        return Constant((self.data.reward_moments()[1] / self.scaling.deviation).float()[:, None])


class Constant(nn.Module):
    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.value = value if isinstance(value, nn.Parameter) else nn.Buffer(value)

    def forward(self) -> Tensor:
        return self.value


class StateValues(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, states: Tensor) -> Tensor:
        return self.network.forward(states).mean(-1)


class Zero(nn.Module):
    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling

    def forward(self, step: Tensor) -> Tensor:
        return self.scaling.zero(step)


@dataclass(frozen=True)
class ActionValues:
    """Q(s, .) in N states, as a function of a continuous action."""

    network: Network
    outputs: Tensor

    def __call__(self, action: Tensor) -> Tensor:
        return self.network.head(self.outputs, None, alone(action))[..., 0]

    def detach(self) -> "ActionValues":
        return replace(self, outputs=self.outputs.detach())


class Critic(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.trunks = network, network.trunks

    def forward(self, states: Tensor) -> ActionValues:
        return ActionValues(self.network, self.network.outputs(states))


class MixturePolicy(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, states: Tensor) -> Mixture:
        return Mixture(self.network.forward(states), self.network.action_dim)


class NetworkAlgorithm(Training, Learner):
    """Q-learning, until a subclass changes some of its parts. Annotated attributes become keys.

    States are standardized and hold the step. Rewards and values are centered, and in units of
    their noise's deviation. `networks` holds the trained networks, and `target` their slow copies.
    """

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        """The networks, by name. If there is a `q`, it gets Bellman targets."""
        return {"q": build.values()}

    def next_policy(self, target: Networks, batch: Batch) -> tuple[Tensor, Tensor]:
        """The policy that Q is the value of, and that Q, in the next states. Both are [D, N, A]."""
        found = self.preference(target, batch.next_state)
        if found.q is None:
            raise InputError(f"learner={self.name} has a network q, so its preference needs q too")
        return found.policy(batch.next_available, 1).float(), found.q

    def next_values(self, networks: Networks, target: Networks, batch: Batch) -> Tensor:
        """[D, N] V(s'), which is then clipped to the values that are possible."""
        return policy_average(*self.next_policy(target, batch))

    def targets(self, networks: Networks, target: Networks, batch: Batch) -> Tensor | None:
        """[D, N] one-step targets for Q, in place of r + g `next_values`."""
        return None

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        """[D, N] given the multi-step targets `y`. It is squared, so that Q estimates a mean."""
        return (batch.taken(networks.q(batch.state)) - y).square()

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        """How the policy acts in `states`, which are as those of a batch."""
        q = networks.q(states)
        return Preference(q, q)

    def begin_fit(self, data: Dataset, penalty: Penalty, target: Tensor | None = None) -> Fit:
        replay = data.replay(self.pools(data.problem), "learning")
        scaling = Scaling(replay, self.clip)
        with self.blamed():
            networks = Networks(self.networks(Builder(data, replay, scaling, self)))
        rule = NetworkRule(self, networks, scaling)
        return TrainingFit(data, rule, Trainer(_Losses(rule), replay, rule.scaling, self))

    def uses_networks(self, problem: Problem) -> bool:
        return True

    def working_numbers(self, problem: Problem, fits: int) -> int:
        return self.training_numbers(problem, USUAL_NETWORKS)


class ActorCritic(NetworkAlgorithm):
    """The same for continuous actions, which lie in [-1, 1]. By default it is DDPG."""

    def takes(self, problem: Problem) -> bool:
        return problem.is_continuous

    def networks(self, build: Builder) -> dict[str, nn.Module]:
        return {"q": build.values(), "actor": build.actor()}

    def loss(self, networks: Networks, target: Networks, batch: Batch, y: Tensor) -> Tensor:
        q = networks.q(batch.state)
        value: Tensor = q.detach()(networks.actor(batch.state))
        return (batch.taken(q) - y).square() - value

    def preference(self, networks: Networks, states: Tensor) -> Preference:
        action = networks.actor(states)
        return Preference.of_action(action, least(networks.q(states)(action)))


class NetworkRule(Rule):
    """An algorithm's trained networks, and its way of acting on them."""

    def __init__(self, algorithm: NetworkAlgorithm, networks: Networks, scaling: Scaling) -> None:
        super().__init__()
        self.algorithm, self.networks, self.scaling = algorithm, networks, scaling

    def forward(self, states: Tensor, step: Tensor) -> Preference:
        inputs, step = self.scaling.inputs(states, step)
        with self.algorithm.blamed():
            found = self.algorithm.preference(self.networks, inputs)
        q = None if found.q is None else self.scaling.values(found.q, step)
        unit = self.scaling.unit(found.score) if found.is_greedy else 1  # in which ties are judged
        action = None if found.action is None else self.scaling.actions(found.action)
        gap = None if found.resolution is None else unit * found.resolution
        return found._replace(score=unit * found.score, q=q, action=action, resolution=gap)


class _Losses(Objective):
    def __init__(self, rule: NetworkRule) -> None:
        self.rule, self.networks = rule, rule.networks

    def targets(self, target: Networks, batch: Batch, length: int) -> Tensor:
        algorithm = self.rule.algorithm
        if "q" not in self.networks:
            return batch.reward
        with algorithm.blamed():
            y = algorithm.targets(self.networks, target, batch)
            if y is None:
                values = algorithm.next_values(self.networks, target, batch).float()
                y = batch.reward + batch.discount * values.clamp(
                    *self.rule.scaling.possible(batch.step + 1)
                )
            y = self._checked(y, batch, "targets")
            if length == 1:
                return y
            if batch.action.is_floating_point():
                action = algorithm.preference(target, batch.next_state).action
                assert action is not None
                policy = followed(y.new_ones(()), action[:, None, :, None], batch.next_action)
                q = least(target.q(batch.next_state)(batch.next_action))[:, None, :, None]
            else:
                policy, q = (x[:, None].float() for x in algorithm.next_policy(target, batch))
        return multi_step(batch, length, y[:, None].float(), q, policy)[:, 0]

    def loss(self, target: Networks, batch: Batch, targets: Tensor) -> Tensor:
        with self.rule.algorithm.blamed():
            loss = self.rule.algorithm.loss(self.networks, target, batch, targets)
        return self._checked(loss, batch, "loss")

    def prediction(self, batch: Batch) -> Tensor:
        return batch.taken(self.networks.q(batch.state))

    def _checked(self, found: Tensor, batch: Batch, what: str) -> Tensor:
        """A mean over datasets, or a broadcast, would train without an error and mix them up."""
        if (shape := list(getattr(found, "shape", ()))) != list(batch.reward.shape):
            raise InputError(
                f"the {what} of learner={self.rule.algorithm.name} must be [D, N], a number for "
                f"each transition, here {list(batch.reward.shape)}, and not {shape}"
            )
        return found


def best(score: Tensor, available: Tensor) -> Tensor:
    """[D, N] the available action with the highest `score` [D, N, A]."""
    return score.nan_to_num().masked_fill(~available, -torch.inf).argmax(-1)


def least(values: Tensor) -> Tensor:
    """[D, N] from the `values` of one critic [D, N] or of several [D, count, N]."""
    return values if values.ndim == 2 else values.amin(1)


def cross_entropy(logits: Tensor | Mixture, batch: Batch) -> Tensor:
    """[D, N] -log of a stochastic policy's chance for the logged actions."""
    if isinstance(logits, Mixture):
        return logits.loss(batch)
    return -batch.taken(logits.log_softmax(-1))
