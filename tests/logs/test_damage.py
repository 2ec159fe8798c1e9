"""Bad input gets one line with its true reason, quickly, and never a traceback."""

import gzip
import io
import os
import pickle
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import torch_offrl as offrl
from torch_offrl.instances import MDPFile
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.reading import read_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW = pd.DataFrame({"state": [1, 2], "action": 0, "reward": 1})


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hdf5(name, **arrays):
    with h5py.File(name, "w") as file:
        for key, array in arrays.items():
            file[key] = array


def written(content):
    return lambda name: Path(name).write_bytes(content)


def claiming(name, key, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(f"{key}.npy", header.getvalue() + bytes(80))


@pytest.mark.parametrize(
    ("name", "write", "reason"),
    [
        ("log.pkl", written(pickle.dumps({})), "Pickles are never loaded"),
        ("log.xlsx", lambda name: claiming(name, "sheet", (1,)), "not UTF-8 text; save it as"),
        ("log.npy", lambda name: np.save(name, [1]), "not UTF-8 text; save it as"),
        ("log.feather", ROW.to_feather, "not UTF-8 text; save it as"),
        (
            "log.db",
            lambda name: ROW.to_sql("log", sqlite3.connect(name)),
            "not UTF-8 text; save it as",
        ),
        ("log.csv", written(gzip.compress(b"state")), ".csv.gz if it is compressed"),
        ("log.csv.gz", written(b"state,action"), "cannot be read: .*zlib"),
        ("log.txt", lambda name: np.savetxt(name, np.eye(3)), "no header.*columns.header"),
        ("log.h5", lambda name: hdf5(name, states=[1], actions=[0]), "no reward column"),
        ("log.h5", written(b"text"), "signature not found"),
        ("log.jsonl", written(b'{"state": 1}\n{"state": \n'), "line 2: not JSON"),
        ("log.jsonl", written(b'{"obs": [0, 1, 2, 3], "rewards": [0, 1]}'), "line 1: obs has 4"),
        ("log.jsonl", written(b'{"obs": "BCJNGGhA", "rewards": [0, 1]}'), "compressed pickle"),
        ("folder", lambda name: Path(name).mkdir(), "a folder with no Parquet"),
        ("log.npz", lambda name: np.savez(name, rewards=np.eye(3)), r"shape \[3, 3\]"),
        ("log.npz", lambda name: np.savez(name, states=[{}]), "Python objects"),
        ("log.npz", lambda name: claiming(name, "states", (10**12,)), "claims the shape"),
        ("log.csv", written(b"state,action,reward\n0.5,0,1\n1e99,0,1"), "not a finite number"),
        ("log.csv", written(b"state,action,reward\n[1. ... 2.],0,1"), "shortened"),
    ],
)
def test_a_refusal_gives_the_true_reason(name, write, reason):
    write(name)
    with pytest.raises(offrl.InputError, match=reason):
        read_log(name, Columns())


def test_a_huge_shape_is_refused_in_policies_and_mdps_too():
    claiming("huge.npz", "format_version", (10**12,))
    with pytest.raises(offrl.InputError, match=r"damaged.*claims the shape"):
        offrl.load_policy("huge.npz")
    with pytest.raises(offrl.InputError, match="claims the shape"):
        MDPFile(path="huge.npz").build()


def test_a_small_file_that_unpacks_past_the_memory_limit(monkeypatch):
    many = np.zeros(10**6, dtype=np.int8)
    rows = {"log.csv.gz": b"1,0,1\n", "log.jsonl.gz": b'{"state": 1}\n'}
    for name, row in rows.items():
        Path(name).write_bytes(gzip.compress(b"state,action,reward\n" + row * 10**6, 1))
    np.savez_compressed("log.npz", states=many.astype(float))
    pd.DataFrame({"state": many}).to_parquet("log.parquet")
    with h5py.File("log.h5", "w") as file:
        file.create_dataset("observations", (10**12,), chunks=(1000,), dtype=float)
    monkeypatch.setattr("torch_offrl.memory.memory_allowance", lambda: 10**7)
    for name in (*rows, "log.npz", "log.parquet", "log.h5"):
        with pytest.raises(offrl.InputError, match=r"needs about .* GB of memory"):
            read_log(name, Columns())


def test_a_policy_is_saved_though_nobody_reads_the_output(offrl, cases, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        offrl(f"fit {cases}/logs/clean.csv --out policy discount=0.5")
    assert offrl(f"predict policy {cases}/logs/states.csv")[0] == 0


def test_an_interpolation_in_a_path_a_name_or_a_label_stays_text(offrl, monkeypatch):
    monkeypatch.setenv("HIDDEN", "s3cret")
    text = "${oc.env:HIDDEN}"
    table = pd.DataFrame({"state": [text, "b"], "action": [text, "x"], f"r{text}": [1, 2]})
    table.to_csv(f"{text}.csv")
    status, out, _ = offrl(f"fit {text}.csv --out {text} columns.reward=r{text}")
    predicted = offrl(f"predict {text} {text}.csv")[1]
    files = [path.read_bytes() for path in Path(text).iterdir()]
    assert status == 0
    assert f"{text},{text}" in predicted
    assert not any(b"s3cret" in content for content in (out.encode(), *files))


def damaged(content, rng):
    """Cut short, or with a few bytes changed, dropped or repeated."""
    content, place = bytearray(content), int(rng.integers(len(content)))
    match rng.integers(5):
        case 0:
            del content[place:]
        case 1:
            del content[place : place + rng.integers(1, 20)]
        case 2:
            content[place:place] = content[place : place + rng.integers(1, 200)]
        case kind:
            for place in rng.integers(len(content), size=rng.integers(1, 6)):
                content[place] = (
                    rng.choice(list(b'019.,;-e"[]{}\n ')) if kind == 3 else rng.integers(256)
                )
    return bytes(content)


def with_damaged_member(content, rng):
    """An archive whose checksums are right, so that the damage reaches the reader."""
    repacked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(repacked, "w") as new:
        chosen = rng.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), rng) if name == chosen else old.read(name))
    return repacked.getvalue()


def samples(simulate, cases):
    labels, vectors = simulate("chain", episodes=6), simulate("drift", episodes=6)
    mixed = vectors.assign(
        step=pd.Timestamp("2026-01-01") + pd.to_timedelta(vectors["step"], "D"),
        available=[[0, 1]] * len(vectors),
        **{
            n: [{"x": [x, 1.5], "plan": "ab"[x > 1]} for x in vectors[n]]
            for n in ("state", "next_state")
        },
    )
    arrays = {name: column.to_numpy() for name, column in vectors.items()}
    labels.to_csv("log.csv")
    labels.to_csv("log.csv.gz")
    mixed.to_csv("mixed.csv")
    mixed.to_parquet("log.parquet")
    mixed.to_json("rows.jsonl", orient="records", lines=True, date_format="iso")
    labels.groupby("episode").agg(list).to_json("batches.jsonl", orient="records", lines=True)
    np.savetxt("log.txt", labels.to_numpy(float), fmt="%g", header=" ".join(labels))
    np.savez("log.npz", **arrays)
    hdf5("log.h5", **arrays)
    for name in sorted(map(str, Path().iterdir())):
        yield name, Path(name).read_bytes(), None
    for log, learner in ((labels, None), (mixed, offrl.Linear())):
        offrl.fit(log, learner=learner, horizon=2, verdict=False).save(".", overwrite=True)
        yield "policy.npz", Path("policy.npz").read_bytes(), log.drop(columns="step")
    for stored in (cases / "formats/policy_1_neural", cases / "formats/policy_2_mixed"):
        yield "policy.npz", (stored / "policy.npz").read_bytes(), stored / "states.csv"


@pytest.mark.parametrize("count", [60, pytest.param(2400, marks=pytest.mark.slow)])
def test_damaged_logs_and_policies_give_no_traceback(simulate, cases, count):
    originals, refused = list(samples(simulate, cases)), 0
    for seed in range(count):
        (name, content, states), rng = originals[seed % len(originals)], np.random.default_rng(seed)
        damage = with_damaged_member if name.endswith(".npz") and rng.random() < 0.5 else damaged
        Path(name).write_bytes(damage(content, rng))
        try:
            offrl.inspect_log(name) if states is None else offrl.load_policy(name).predict(states)
        except offrl.InputError:
            refused += 1
    assert 0.3 * count < refused < count


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets a limit on the address space")
def test_a_gzip_bomb_under_a_real_memory_cap():
    piece = gzip.compress(b"1,0,1\n" * 10**7)
    Path("log.csv.gz").write_bytes(gzip.compress(b"state,action,reward\n") + piece * 200)
    line = f"ulimit -v 6000000; exec {sys.executable} -m torch_offrl fit log.csv.gz --out policy"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "expands to over" in done.stderr
