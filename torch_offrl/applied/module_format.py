"""Any tree of `nn.Module`s as JSON and arrays, so that loading one runs no code from the file.

The JSON holds each module's tag, settings and plain numbers. A stored tag is a promise that the
class will keep the meaning of its attributes; `tags.py` says how it is found again.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from torch_offrl.applied.tags import class_of, tag_of
from torch_offrl.settings import Settings

TREE = "module"
_TORCH_OWNS = frozenset(vars(nn.Module()))


def pack(module: nn.Module) -> dict[str, NDArray[Any]]:
    arrays = {TREE: np.frombuffer(json.dumps(_describe(module)).encode(), dtype=np.uint8)}
    tensors = module.state_dict().items()
    return arrays | {f"{TREE}/{name}": tensor.numpy(force=True).copy() for name, tensor in tensors}


def unpack(arrays: Mapping[str, NDArray[Any]]) -> nn.Module:
    return _build(json.loads(arrays[TREE].tobytes()), f"{TREE}/", arrays).eval()


def _describe(module: nn.Module) -> dict[str, Any]:
    own = {name: value for name, value in vars(module).items() if name not in _TORCH_OWNS}
    slots = module._parameters | module._buffers | module._modules
    return {
        "class": tag_of(type(module)),
        "plain": {name: value for name, value in (own | slots).items() if _is_plain(value)},
        "settings": {
            name: [tag_of(type(value)), value.model_dump(mode="json")]
            for name, value in own.items()
            if isinstance(value, Settings)
        },
        "tensors": [name for name in module.state_dict() if "." not in name],
        "children": {
            name: _describe(child) for name, child in module._modules.items() if child is not None
        },
    }


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _build(node: dict[str, Any], prefix: str, arrays: Mapping[str, NDArray[Any]]) -> nn.Module:
    module = object.__new__(class_of(node["class"], nn.Module))
    nn.Module.__init__(module)
    settings = {name: _settings(tag, keys) for name, (tag, keys) in node["settings"].items()}
    vars(module).update(
        {n: v for n, v in (node["plain"] | settings).items() if n not in _TORCH_OWNS}
    )
    for name in node["tensors"]:
        tensor = torch.from_numpy(arrays[prefix + name])
        # NumPy's empty arrays have an address and no strides, which `torch.export` cannot save.
        module._buffers[name] = tensor if tensor.numel() else tensor.new_empty(tensor.shape)
    for name, child in node["children"].items():
        module._modules[name] = _build(child, f"{prefix}{name}.", arrays)
    return module


def _settings(tag: str, keys: dict[str, Any]) -> Settings:
    """A key that the class no longer has is one that its code no longer reads."""
    kind = class_of(tag, Settings)
    return kind(**{key: value for key, value in keys.items() if key in kind.model_fields})
