"""Policies that any release saved keep opening. write_policy_samples.py adds samples."""

import importlib.util
import json
import pkgutil
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torch_offrl
from torch_offrl import load_policy
from torch_offrl.algorithms.rules import Table
from torch_offrl.applied.tags import class_of, tag_of
from torch_offrl.settings import Choice

STORED = Path(__file__).parents[1] / "cases/formats"
SAMPLES = sorted(STORED.glob("policy_[0-9]/*.npz"))
WRITER = runpy.run_path(str(Path(__file__).with_name("write_policy_samples.py")))


def assert_same(now, then):
    # Networks run in float32, whose rounding differs between processors.
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=2e-5, atol=1e-5, check_dtype=False)


def assert_same_decisions(now, then):
    """Saving replaces an earlier format's logged states by clusters, which count differently."""
    assert_same(now, then.drop(columns=["supported", "samples"]))


def stored_json(path, name):
    with np.load(path) as arrays:
        return json.loads(arrays[name].tobytes())


@pytest.fixture
def plug_ins(monkeypatch):
    """The users' classes that the samples name, as they were when those were written."""
    for name in ("my_algorithm", "my_model", "my_penalty"):
        path = STORED / "policy_plug_ins" / f"{name}.py"
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
        monkeypatch.setitem(sys.modules, name, module)
        module.__loader__.exec_module(module)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_kind_of_stored_policy_predicts_as_it_did(sample, plug_ins, tmp_path):
    with np.load(sample) as arrays:
        assert f"policy_{arrays['format_version']}" == sample.parent.name
    then, policy = pd.read_csv(sample.with_suffix(".csv")), load_policy(sample)
    assert_same(WRITER["predictions"](policy), then)
    kind = "far" if "shifted" in sample.stem else "doses" if policy.is_continuous else "vectors"
    log = WRITER["small_log"](kind)
    if policy.has_vectors:
        assert policy.has_seen(policy.read_log(log)).all()
        assert not policy.has_seen(policy.read_log(log.assign(reward=-log["reward"]))).any()
    if sample.stem == "model_based_small_cells":
        return  # test_privacy.py shows why it is not saved again
    policy.save(tmp_path)
    assert_same_decisions(WRITER["predictions"](load_policy(tmp_path)), then)
    assert "torch_offrl" not in str(stored_json(tmp_path / "policy.npz", "module"))


@pytest.mark.lengthy
def test_a_network_of_format_2_is_exported(tmp_path):
    kind = "neural_auto"
    load_policy(STORED / f"policy_2/{kind}.npz").export(tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2").module()
    states = torch.tensor([[-1.2, 0.3]] * 3)
    q = program(states, torch.tensor(0), torch.ones(3, 3, dtype=torch.bool))[1]
    np.testing.assert_allclose(q[0], pd.read_csv(STORED / f"policy_2/{kind}.csv").q[1:4], 1e-4)


@pytest.mark.parametrize("kind", ["tabular", "linear", "neural", "mixed"])
def test_a_policy_of_format_2_keeps_its_columns_and_its_verdict(kind, tmp_path):
    folder = STORED / f"policy_2_{kind}"
    then = pd.read_csv(folder / "predictions.csv", dtype={"note": str}).fillna({"note": ""})
    about = stored_json(folder / "policy.npz", "description")
    load_policy(folder).save(tmp_path)
    for place, check in ((folder, assert_same), (tmp_path, assert_same_decisions)):
        policy = load_policy(place)
        check(policy.predict(folder / "states.csv"), then)
        verdict = policy.verdict.model_dump(mode="json")
        for key in ("verdict", "gain", "gain_low", "gain_high", "policy_value", "reasons"):
            assert verdict[key] == about["verdict"][key]
        assert policy.estimate == about["facts"]["estimate"]
        assert policy.value_lower_bound == about["facts"]["value_lower_bound"]


@pytest.mark.parametrize("folder", sorted(STORED.glob("policy_1_*")), ids=lambda path: path.name)
def test_a_policy_of_format_1_predicts_as_it_did(folder, tmp_path):
    then, policy = pd.read_csv(folder / "predictions.csv"), load_policy(folder)
    now = policy.predict(folder / "states.csv")
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-9, check_dtype=False)
    policy.save(tmp_path)
    assert_same_decisions(load_policy(tmp_path).predict(folder / "states.csv"), then)


def test_a_default_network_of_format_2_predicts_as_it_did():
    folder, states = STORED / "policy_revision_3", np.linspace(-1, 1, 21)[:, None]
    assert_same(load_policy(folder).predict(states), pd.read_csv(folder / "predictions.csv"))


@pytest.mark.parametrize("base", [torch.nn.Module, Choice])
def test_no_two_built_in_classes_share_a_tag(base):
    for module in pkgutil.walk_packages(torch_offrl.__path__, "torch_offrl."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    kinds = [base]
    for kind in kinds:
        kinds += kind.__subclasses__()
    tags = Counter(tag_of(k) for k in set(kinds) if k.__module__.startswith("torch_offrl."))
    assert len(tags) > 5
    assert [tag for tag, count in tags.items() if count > 1] == []


def test_a_class_may_move_and_be_renamed(monkeypatch):
    monkeypatch.setattr(Table, "__module__", "torch_offrl.elsewhere")
    policy = load_policy(STORED / "policy_2/table.npz")
    assert_same(WRITER["predictions"](policy), pd.read_csv(STORED / "policy_2/table.csv"))
    monkeypatch.setattr(Table, "tag", "Lookup", raising=False)
    assert class_of("Lookup", torch.nn.Module) is Table
    with pytest.raises(torch_offrl.InputError, match="upgrade torch_offrl"):
        load_policy(STORED / "policy_2/table.npz")


@pytest.mark.lengthy
def test_a_new_process_finds_its_classes_and_loads_nothing_heavy():
    code = (
        "import sys, torch_offrl.app.policy_commands as p\n"
        "for sample in sys.argv[1:]: p.load(sample, None)\n"
        "assert not {'hydra', 'matplotlib', 'tensorboard', 'torch._dynamo'} & sys.modules.keys()"
    )
    built_in = [sample for sample in SAMPLES if "own" not in sample.stem]
    subprocess.run([sys.executable, "-c", code, *built_in], check=True)
