"""What can be checked of `device=cuda` on a CPU, and last the tests that need a GPU."""

import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_offrl as offrl
from torch_offrl.determinism import deterministic
from torch_offrl.instances import LQR, Garnet, NonlinearBandit, RandomTabular
from torch_offrl.tensors import product_by_rows, sparse_matrix

CUDA, WORKSPACE = torch.device("cuda"), "CUBLAS_WORKSPACE_CONFIG"
TINY = {"hidden": 8, "gradient_steps": 8, "batch_size": 16}
SPARSE = Garnet(states=70, successors=2, discount=0.5)
VECTORS, AMOUNTS = NonlinearBandit(states=50), LQR(discount=0.5, rollouts=2)
DISCRETE = [offrl.Cloning, offrl.BCQ, offrl.CQL, offrl.IQL, offrl.OneStep, offrl.SPIBB]
JOBS = [
    offrl.Job(instance=instance, learner=learner, data=offrl.Data(size=20), seeds=2)
    for instance, learners in [
        (SPARSE, [offrl.Tabular(), offrl.ModelBased(), *(kind() for kind in DISCRETE)]),
        (VECTORS, [offrl.Linear(), *(kind(**TINY) for kind in (offrl.Neural, *DISCRETE))]),
        (AMOUNTS, [offrl.Linear(), offrl.Neural(**TINY), offrl.IQL(**TINY), offrl.SACN(**TINY)]),
    ]
    for learner in learners
]
each_job = pytest.mark.parametrize("job", JOBS, ids=lambda j: f"{j.instance.name}-{j.learner.name}")


class Unrepeatable(TorchDispatchMode):
    """Notes the operations that vary on CUDA even in deterministic mode.

    They are those that `torch.use_deterministic_algorithms` lists as errors, less the ones for
    images, and sparse products.
    """

    def __init__(self):
        super().__init__()
        self.found, self.watched = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, _, form = operation.__name__.partition(".")
        name, tensors = name.rstrip("_"), [x for x in args if isinstance(x, torch.Tensor)]
        varies = (
            name in ("put", "histc", "nll_loss_forward", "nll_loss2d_forward")
            or (name == "cumsum" and tensors[0].is_floating_point())
            or (name == "bincount" and len(tensors) > 1)
            or (name in ("median", "nanmedian") and form != "default")
            or (name == "scatter_reduce" and "prod" in args[4:])
            or (name in ("mm", "mv", "addmm", "matmul") and any(x.is_sparse_csr for x in tensors))
        )
        if torch.are_deterministic_algorithms_enabled():
            self.watched += 1
            self.found |= {name} if varies else set()
        return operation(*args, **kwargs or {})


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Calls a function with the mode and the sparse product that a GPU would get."""

    def call(function):
        for module in ("benchmark.runner", "applied.fitting"):
            monkeypatch.setattr(
                f"torch_offrl.{module}.deterministic", lambda _: deterministic(CUDA)
            )
        is_cuda = property(lambda tensor: tensor.is_sparse_csr)
        monkeypatch.setattr(torch.Tensor, "is_cuda", is_cuda, raising=False)
        with Unrepeatable() as seen:
            result = function()
        assert seen.watched
        assert seen.found == set()
        return result

    return call


@pytest.mark.lengthy
def test_the_watch_sees_what_varies():
    x, index = torch.ones(2, 2), torch.arange(2)
    with deterministic(CUDA), Unrepeatable() as seen:
        index.cumsum(0), index.bincount(), x.median()
        assert not seen.found
        x.cumsum(0), index.bincount(x[0]), x.median(0), torch.nn.functional.cross_entropy(x, index)
    assert seen.found == {"cumsum", "bincount", "median", "nll_loss_forward"}


@pytest.mark.lengthy
@each_job
def test_a_job_uses_only_deterministic_operations_and_the_mode_changes_no_result(job, as_on_a_gpu):
    expected = offrl.run(job)
    pd.testing.assert_frame_equal(as_on_a_gpu(lambda: offrl.run(job)), expected, atol=1e-4)


@pytest.mark.lengthy
@pytest.mark.parametrize("learner", [offrl.Linear(), offrl.Neural(**TINY)], ids=lambda x: x.name)
def test_so_does_a_fit_to_a_log(learner, as_on_a_gpu):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(400, 3)), columns=["state_0", "state_1", "reward"])
    log = log.assign(episode=np.arange(400) // 4, action=rng.integers(2, size=400))
    as_on_a_gpu(lambda: offrl.fit(log, discount=0.5, learner=learner))


def test_the_product_by_rows_is_the_dense_one():
    rng = np.random.default_rng(0)
    rows, columns, entries = rng.choice([1, 2, 4], 20), rng.integers(5, size=20), rng.random(20)
    dense, other = np.zeros((7, 5)), rng.normal(size=(3, 5)).T
    np.add.at(dense, (rows, columns), entries)
    matrix = sparse_matrix(rows, columns, entries, dense.shape, torch.device("cpu"))
    np.testing.assert_allclose(product_by_rows(matrix, torch.from_numpy(other)), dense @ other)


@pytest.mark.parametrize(("level", "workspace"), [(0, None), (2, ":16:8")])
def test_the_callers_settings_come_back_even_after_an_error(monkeypatch, level, workspace):
    monkeypatch.setattr(os, "environ", {WORKSPACE: workspace} if workspace else {})
    torch.set_deterministic_debug_mode(level)
    try:
        with pytest.raises(ZeroDivisionError), deterministic(CUDA):
            inside = torch.get_deterministic_debug_mode(), os.environ[WORKSPACE]
            _ = 1 / 0
        assert inside == (level or 1, workspace or ":4096:8")
        assert (torch.get_deterministic_debug_mode(), os.getenv(WORKSPACE)) == (level, workspace)
    finally:
        torch.set_deterministic_debug_mode(0)


def test_work_that_fits_the_host_is_refused_on_a_small_gpu(monkeypatch):
    small = SimpleNamespace(total_memory=10**4)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: small)
    job = offrl.Job(instance=RandomTabular(), penalty=offrl.NoPenalty(), seeds=1)
    log = pd.DataFrame(
        {"state": [f"s{i // 4}" for i in range(400)], "action": [0, 1] * 200, "reward": 1}
    )
    for work in (lambda: offrl.run(job, "cuda"), lambda: offrl.fit(log, device="cuda")):
        with pytest.raises(offrl.InputError, match="8e-06 GB is allowed on the GPU"):
            work()
    assert len(offrl.run(job, "cpu"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("error:.*deterministic")
@each_job
def test_a_gpu_repeats_its_results_exactly(job):
    pd.testing.assert_frame_equal(offrl.run(job, "cuda"), offrl.run(job, "cuda"), check_exact=True)
