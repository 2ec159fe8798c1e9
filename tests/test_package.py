import ast
import functools
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torch_offrl as offrl
from torch_offrl import api
from torch_offrl.app.catalog import CHOICE_GROUPS, GROUPS, options
from torch_offrl.app.hydra_bridge import Composer
from torch_offrl.app.schema import BASES

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "torch_offrl"
# A package may import those before it. A new package needs one line here, and nothing elsewhere.
LAYERS = [
    "mdp",
    "data",
    "logs",
    "sampling",
    "models",
    "penalties",
    "algorithms",
    "estimators",
    "selection",
    "learners",
    "instances",
    "interactive",
    "analysis",
    "figures",
    "experiments",
    "benchmark",
    "applied",
    "app",
]
# The only packages that may import each of these libraries.
KEPT_TO = {
    "hydra": {"app"},
    "omegaconf": {"app"},
    "tensorboard": {"app"},
    "matplotlib": {"figures", "experiments", "app"},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@functools.cache
def parsed(path):
    return ast.parse(path.read_text())


@functools.cache
def imported_by(module):
    """Imports inside functions count too."""
    found = set()
    for node in ast.walk(parsed(MODULES[module])):
        if isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in inner}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found


def test_every_package_has_its_place_among_the_layers():
    assert sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")) == sorted(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    above = [f"torch_offrl.{name}." for name in LAYERS[LAYERS.index(layer) + 1 :]]
    forbidden = (*above, *(f"{name}." for name, users in KEPT_TO.items() if layer not in users))
    own = [module for module in MODULES if f"{module}.".startswith(f"torch_offrl.{layer}.")]
    imports = ((module, name) for module in own for name in imported_by(module))
    assert [(module, name) for module, name in imports if f"{name}.".startswith(forbidden)] == []


def test_no_module_is_part_of_an_import_cycle():
    # The root imports its public names only when one is asked for.
    graph = {module: imported_by(module) for module in MODULES if module != "torch_offrl"}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("torch_offrl.errors") < order.index("torch_offrl.app.cli")


def test_no_private_name_of_a_library_is_used():
    """They change without notice."""
    is_private = re.compile(r"(hydra|omegaconf|torch)(\.\w+)*\._(?!target_)[^\W_]")
    assert is_private.match("hydra._internal.utils")
    names = {name for module in MODULES for name in imported_by(module)}
    for node in (node for path in MODULES.values() for node in ast.walk(parsed(path))):
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    assert sorted(filter(is_private.match, names)) == []


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_lists_the_choices_without_loading_torch():
    shown = run_python(
        "import atexit, sys; from torch_offrl.app.cli import main\n"
        "atexit.register(lambda: print({'torch', 'hydra', 'pandas'} & set(sys.modules)))\n"
        "main(['run', '--help'])"
    ).stdout
    assert shown.endswith("set()\n")
    assert all(name in shown for group in GROUPS for name in options(group))


@pytest.mark.lengthy
def test_planning_a_run_loads_nothing_that_is_for_users_logs():
    shown = run_python(
        "import sys; from torch_offrl.app.cli import main\n"
        "main(['run', '--cfg', 'job']); print(*sys.modules)"
    ).stdout.split()
    assert "torch_offrl.benchmark.runner" in shown
    assert {"torch_offrl.logs", "torch_offrl.applied", "gymnasium"}.isdisjoint(shown)


def test_the_names_that_load_one_by_one_are_the_public_ones():
    public = sorted(name for name in vars(api) if not name.startswith("_"))
    assert offrl.__all__ == dir(offrl) == public
    assert all(getattr(offrl, name) is getattr(api, name) for name in public)


@pytest.mark.parametrize("group", CHOICE_GROUPS)
def test_each_public_choice_has_a_config_and_documented_keys(group):
    public = [getattr(home, name) for home in (offrl, offrl.instances) for name in home.__all__]
    kinds = [kind for kind in public if isinstance(kind, type) and issubclass(kind, BASES[group])]
    kinds = [kind for kind in kinds if hasattr(kind, "name")]  # bases for plug-ins have none
    assert sorted(kind.name for kind in kinds) == options(group)
    plain, composer = {"states", "actions", "dim", "seed", "horizon", "discount"}, Composer(None)
    for kind in kinds:
        assert composer.compose({group: kind.name})[group]._target_.endswith(f".{kind.__name__}")
        # The reference is made of the docstrings, so a key is explained there or nowhere.
        docs = " ".join(base.__doc__ or "" for base in kind.__mro__)
        keys = kind.model_fields.keys() - plain
        assert [key for key in keys if not re.search(rf"`{key}\b|\b{key}(, \w+)*:", docs)] == []


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/algorithms.md", "docs/environments.md", "docs/logs.md"],
)
def test_python_examples_run(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)]+)", page.read_text()):
            name, _, anchor = target.partition("#")
            linked = page.parent / (name or page.name)
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {target}"
