"""A policy's folder changes whole or not at all, and a user's own files in it stay."""

import errno
import itertools
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from torch_offrl import InputError, fit, folders, load_policy
from torch_offrl.applied.saving import COMPANIONS

OLD = {"main.ours": b"old", "a.ours": b"old a", "b.ours": b"old b"}
NEW = {"main.ours": b"new", "a.ours": b"new a", "c.ours": b"new c"}
OWN = {"notes.txt": b"mine", "deep/er/table.csv": b"mine too"}
can_swap = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot swap two folders")


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def replace(folder, contents=NEW):
    folders.replace_files(folder, contents, lambda path: path.suffix == ".ours")


def at_every_line(action, look):
    """Call `look` wherever a kill could stop `action`."""

    def trace(frame, event, _):
        if Path(frame.f_code.co_filename).name in ("folders.py", "files.py"):
            look()
            return trace
        return None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(earlier)


@pytest.fixture
def folder(tmp_path):
    for name, content in (OLD | OWN).items():
        (tmp_path / "top/p" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top/p" / name).write_bytes(content)
    return tmp_path / "top/p"


@pytest.fixture(params=[pytest.param(True, marks=can_swap), False], ids=["swap", "in turn"])
def swaps(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(folders, "_swap", lambda *_: False)
    return request.param


def test_what_a_kill_can_leave(folder, swaps):
    found, inode = [], folder.stat().st_ino
    at_every_line(lambda: replace(folder), lambda: found.append(listing(folder)))
    assert (found[0], found[-1], len(found) > 50) == (OLD | OWN, NEW | OWN, True)
    for files in found:
        if swaps:
            assert files in (OLD | OWN, NEW | OWN)
        shown = {name: content for name, content in files.items() if folders.SCRATCH not in name}
        whole = OWN | (OLD if files["main.ours"] == b"old" else NEW)
        assert OWN.items() <= shown.items() <= whole.items()
    assert (folder.stat().st_ino, list(folder.parent.iterdir())) == (inode, [folder])


def test_the_next_write_clears_what_a_kill_left(folder, swaps, tmp_path):
    left = {}

    def keep():
        if (state := str(sorted(listing(folder.parent).items()))) not in left:
            left[state] = copy = tmp_path / str(len(left))
            first = {}  # of each file's hard links

            def linked_alike(source, target):
                same = first.setdefault(Path(source).stat().st_ino, target)
                (shutil.copy2 if same == target else os.link)(
                    source if same == target else same, target
                )

            shutil.copytree(folder.parent, copy, copy_function=linked_alike)

    at_every_line(lambda: replace(folder), keep)
    assert len(left) > 10
    for top in left.values():
        replace(top / "p", {"main.ours": b"last"})
        assert listing(top / "p") == OWN | {"main.ours": b"last"}
        assert list(top.iterdir()) == [top / "p"]


def test_a_new_folder_appears_whole(tmp_path):
    found = []
    at_every_line(
        lambda: replace(tmp_path / "a/p"), lambda: found.append(listing(tmp_path / "a/p"))
    )
    assert [files for files, _ in itertools.groupby(found)] == [{}, NEW]


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failure_at_any_step_changes_nothing(folder, swaps, monkeypatch, call, error):
    usual, failures = getattr(os, call), 0
    for step in range(7):
        calls = itertools.count()

        def failing(*arguments, step=step, calls=calls):
            if next(calls) == step:
                raise error
            return usual(*arguments)

        replace(folder, OLD)
        with monkeypatch.context() as patch:
            patch.setattr(os, call, failing)
            try:
                replace(folder)
                expected = NEW
            except type(error):
                expected, failures = OLD, failures + 1
        assert listing(folder) == expected | OWN
        assert list(folder.parent.iterdir()) == [folder]
    assert failures >= 3


@can_swap
def test_a_file_that_is_saved_meanwhile_is_kept(folder, monkeypatch):
    in_turn = folders._replace_in_turn

    def interrupted(*arguments):
        (folder / "late.txt").write_bytes(b"late")
        in_turn(*arguments)

    monkeypatch.setattr(folders, "_replace_in_turn", interrupted)
    replace(folder)
    assert listing(folder) == NEW | OWN | {"late.txt": b"late"}


@can_swap
def test_the_current_folder_and_a_link_to_one_stay_what_they_are(folder, monkeypatch, tmp_path):
    monkeypatch.chdir(folder)
    (tmp_path / "link").symlink_to(folder)
    (folder / "shortcut").symlink_to("notes.txt")
    replace(Path())
    assert Path("main.ours").read_bytes() == b"new"
    replace(tmp_path / "link", OLD)
    assert listing(Path()) == OLD | OWN | {"shortcut": b"mine"}
    assert (tmp_path / "link").is_symlink() and (folder / "shortcut").is_symlink()


def paying(action):
    log = pd.DataFrame({"state": "s", "action": ["x", "y"] * 40})
    return log.assign(reward=1.0 * (log["action"] == action))


@pytest.fixture
def fitted(offrl, no_figures):
    paying("x").to_csv("log.csv", index=False)
    assert offrl("fit log.csv --out p")[0] == 0
    return Path("p")


def test_nothing_of_the_old_policy_stays_beside_a_new_one(fitted):
    assert set(listing(fitted)) == {"policy.npz", *COMPANIONS}
    with pytest.raises(InputError, match="overwrite=True"):
        fit(paying("y"), verdict=False).save(fitted)
    fit(paying("y"), verdict=False).save(fitted, overwrite=True)
    assert list(listing(fitted)) == ["policy.npz"]
    assert load_policy(fitted).predict(["s"])["action"][0] == "y"


def test_a_failed_write_keeps_the_old_policy(fitted, offrl, monkeypatch):
    before, fsync = listing(fitted), os.fsync

    def full_for_the_page(descriptor):
        if os.fstat(descriptor).st_size > 0 and next(calls) % 3 == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    calls = itertools.count()
    monkeypatch.setattr(os, "fsync", full_for_the_page)
    paying("y").to_csv("log.csv", index=False)
    status, _, said = offrl("fit log.csv --out p --overwrite")
    assert (status, said) == (1, "offrl: p: cannot be written: No space left on device\n")
    assert listing(fitted) == before


@pytest.mark.parametrize("name", COMPANIONS)
def test_a_users_file_of_the_same_name_is_never_replaced(offrl, name):
    paying("x").to_csv("log.csv", index=False)
    Path(name).write_text("horizon: mine\n")
    status, _, said = offrl("fit log.csv --out . --overwrite")
    assert (status, f"{name} is not a policy's file" in said) == (2, True)
    for _ in range(2):
        fit(paying("x"), verdict=False).save(".", overwrite=True)
    assert Path(name).read_text() == "horizon: mine\n"


@pytest.mark.parametrize("release", [1, 2])
def test_the_folders_of_earlier_releases_are_replaced_whole(cases, tmp_path, release):
    folder = shutil.copytree(cases / f"formats/policy_folder_{release}", tmp_path / "p")
    assert len(listing(folder)) == 4 + release
    fit(paying("y"), verdict=False).save(folder, overwrite=True)
    assert list(listing(folder)) == ["policy.npz"]
