"""A learner cannot reach the MDP: not by an import, and not through the data that it is given."""

import ast
import gc
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_offrl as offrl
from torch_offrl.benchmark.runner import Runner

PACKAGE = Path(offrl.__file__).parent
LEARNING = ("data", "models", "penalties", "algorithms", "estimators", "selection", "learners")
KNOWING = (
    "mdp",
    "instances",
    "sampling",
    "interactive",
    "analysis",
    "benchmark",
    "experiments",
    "api",
)
DYNAMIC = {"importlib", "__import__", "pkgutil", "runpy", "gc", "eval", "exec", "_getframe"}


def routes(source):
    """What `source` imports anywhere in it, and its ways to import by name or to find objects."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Name) and node.id in DYNAMIC:
            yield node.id
        elif isinstance(node, ast.Attribute) and node.attr in ("_getframe", "f_back"):
            yield "_getframe"


def leaks(source, seen):
    """The routes to the MDP from `source` and from every module of ours that it leads to."""
    for route in routes(source):
        top, *rest = route.split(".")
        if top in DYNAMIC or not top:  # a relative import could lead anywhere
            yield route
        elif top == "torch_offrl":
            places = [PACKAGE.joinpath(*rest[:n]) for n in range(1, len(rest) + 1)]
            files = [f for p in places for f in (p.with_suffix(".py"), p / "__init__.py")]
            files = [file for file in files if file.exists()]
            if not files or rest[0] in KNOWING:  # the package's own names load everything
                yield route
                continue
            for file in set(files) - seen:
                seen.add(file)
                yield from leaks(file.read_text(), seen)


def test_no_import_leads_from_a_learner_to_the_mdp():
    files = {path for layer in LEARNING for path in (PACKAGE / layer).rglob("*.py")}
    assert len(files) > 30
    seen = set(files)
    found = {(path, leak) for path in files for leak in leaks(path.read_text(), seen)}
    # The one import by name. It finds the files of estimators/methods, which are checked above.
    catalog = PACKAGE / "estimators/catalog.py"
    assert found == {(catalog, "importlib.import_module"), (catalog, "pkgutil.iter_modules")}
    assert catalog.read_text().count("import_module(") == 1
    assert 'import_module(f"{methods.__name__}.' in catalog.read_text()


@pytest.mark.parametrize(
    "source",
    [
        "def later():\n    from torch_offrl.mdp import solver",
        "from torch_offrl import instances",
        "from torch_offrl import Job",
        "import torch_offrl",
        "from ..mdp.model import MDP",
        "import importlib",
        "__import__('torch_offrl.mdp')",
        "sys._getframe(1)",
        "from torch_offrl.app.execution import execute",
    ],
)
def test_each_kind_of_import_would_be_noticed(source):
    assert list(leaks(source, set()))


def reachable(root):
    """Every object that attributes, items and closures lead to."""
    found, waiting = {}, [root]
    while waiting:
        item = waiting.pop()
        if id(item) not in found and not isinstance(item, type | types.ModuleType):
            found[id(item)] = item
            is_function = isinstance(item, types.FunctionType)
            waiting += (item.__closure__ or ()) if is_function else gc.get_referents(item)
    return list(found.values())


def memory(root):
    """The addresses of the storage behind the arrays, which a view shares with its whole."""
    arrays = [item for item in reachable(root) if isinstance(item, torch.Tensor | np.ndarray)]
    tensors = [torch.as_tensor(getattr(a, "base", None) if _is_view(a) else a) for a in arrays]
    return {t.untyped_storage().data_ptr() for t in tensors if t.layout == torch.strided} - {0}


def _is_view(array):
    return isinstance(array, np.ndarray) and array.base is not None


def secrets_in(data, mdp):
    homes = (type(item).__module__.split(".") for item in reachable(data))
    known = [home for home in homes if home[0] == "torch_offrl" and home[1] in KNOWING]
    # The low-rank dynamics are built on the features, which are public.
    hidden = memory([mdp.dynamics, mdp.initial]) - memory(mdp.problem)
    assert not any(isinstance(item, type(mdp.dynamics)) for item in reachable(mdp.problem))
    return [*known, *(memory(data) & hidden)]


@pytest.mark.parametrize(
    "settings",
    [
        {"instance": offrl.instances.RandomTabular(states=5)},
        {"instance": offrl.instances.RandomTabular(states=5), "behavior": offrl.Adaptive()},
        {"instance": offrl.instances.LinearMDP(states=5), "data": offrl.Data(size=1e9)},
        {"instance": offrl.instances.Gridworld(), "data": offrl.Data(known_behavior=True)},
        {"instance": offrl.instances.Amplifier()},
        {"instance": offrl.instances.Bandit()},
    ],
    ids=lambda settings: settings["instance"].name,
)
def test_the_data_holds_no_part_of_the_mdp(settings):
    runner = Runner(offrl.Job(seeds=2, **settings))
    data = runner.sample(*runner.chunks[0])
    mdp = runner.scorer.truth(data).mdp
    assert secrets_in(data, mdp) == []
    for planted in (mdp, lambda: runner, mdp.initial[:1]):
        assert secrets_in([data, planted], mdp)
