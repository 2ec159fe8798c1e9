import dataclasses

import pytest
import torch

import torch_offrl as offrl
from torch_offrl.instances import RandomTabular


def values_on_the_log(learner, timing, shift, of_logged=False):
    """Q at the logged states, after moving every state that the log lacks by `shift`."""
    data = offrl.sample(offrl.Job(instance=RandomTabular(**timing), seeds=1), 3)
    logged = data.counts[0].any(-1) | (data.arrivals(torch.ones_like(data.counts))[0] > 0)
    shifted = logged & (logged.cumsum(0) == 1) if of_logged else ~logged
    moved = torch.linspace(0, 1, len(logged)).double()[:, None] + shift * shifted[:, None]
    data = dataclasses.replace(data, problem=dataclasses.replace(data.problem, observations=moved))
    *_, last = learner.begin_fit(data, offrl.Elliptical(beta=0.1))
    return last.regression[0, 0, logged]


@pytest.mark.parametrize("timing", [{"horizon": 3}, {"discount": 0.5}])
@pytest.mark.parametrize("learner", [offrl.Neural(max_iterations=2), offrl.BCQ(gradient_steps=5)])
def test_states_outside_the_log_do_not_affect_training(learner, timing):
    near, far = (values_on_the_log(learner, timing, shift) for shift in (0, 100))
    assert torch.equal(near, far)
    assert not torch.equal(near, values_on_the_log(learner, timing, 100, of_logged=True))
