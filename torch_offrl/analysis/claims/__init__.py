"""The claims that each experiment tests. A module is named after its file in conf/experiment."""

import importlib
import pkgutil

from torch_offrl.analysis.evidence import Claims

CLAIMS: dict[str, Claims] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").claims
    for module in pkgutil.iter_modules(__path__)
}
