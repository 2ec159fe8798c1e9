"""The built-in options of each config group, found without loading Hydra or torch."""

from importlib.resources import files

CONFIG_MODULE = "torch_offrl.conf"
CHOICE_GROUPS = ("instance", "behavior", "learner", "penalty")
GROUPS = (*CHOICE_GROUPS, "experiment")


def options(group: str) -> list[str]:
    names = (entry.name for entry in (files(CONFIG_MODULE) / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))
