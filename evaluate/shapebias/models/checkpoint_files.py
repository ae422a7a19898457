"""The tensors of a file that some training script saved. Nothing in the file is run."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from synthgen.support.errors import InputError
from synthgen.support.text import first_line

MOST_UNKNOWN_CLASSES, DEEPEST = 500, 50
WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a name
UNKNOWN_CLASS = re.compile(r"Unsupported global: GLOBAL (\S+)")


class _Inert:
    """Stands in for any class or function that the file names, such as argparse's namespace, and keeps its state."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __new__(cls, *arguments: Any) -> Any:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict(_Inert):
    """torch sets items in its own dictionaries only."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _unpickled(path: Path) -> Any:
    """torch's restricted loader, which stops at each class that it doesn't know."""
    stand_ins: list[Any] = []
    while True:
        try:
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except pickle.UnpicklingError as error:
            if not (named := UNKNOWN_CLASS.search(str(error))) or len(stand_ins) == MOST_UNKNOWN_CLASSES:
                reason = str(error).rpartition("WeightsUnpickler error:")[2].replace("Trying", "It tries")
                raise ValueError(f"it is not plain weights, and we run no code: {reason.strip()}") from None
            kind = _InertDict if named[1].lower().endswith("dict") else _Inert
            stand_ins.append((type("Inert", (kind,), {}), named[1]))


def _named_tensors(value: Any, path: tuple[str, ...], above: frozenset[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, _Inert) and isinstance(value.state, Mapping):  # perhaps a whole module
        parts = (value.state.get(part) for part in ("_parameters", "_buffers", "_modules"))
        items = [item for part in parts if isinstance(part, Mapping) for item in part.items()]
    else:
        items = list(value.items()) if isinstance(value, Mapping) else []
    if isinstance(value, Tensor):
        yield ".".join(path), value.detach()
    elif id(value) not in above and len(above) < DEEPEST:
        for key, item in items:
            yield from _named_tensors(item, (*path, str(key)), above | {id(value)})


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """By their dotted paths through the file's dictionaries, without the wrappers' parts."""
    try:
        content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
    except Exception as error:  # a damaged pickle can raise any
        raise InputError(f"{path} can't be read as a checkpoint ({first_line(error)})") from error
    tensors: dict[str, Tensor] = {}
    for name, values in _named_tensors(content, (), frozenset()):
        if tensors.setdefault(plain_name(name), values) is not values:
            raise InputError(f"{path} holds {plain_name(name)} twice, once as {name}: save one network by itself")
    if not tensors:
        raise InputError(f"{path} holds no named tensors: save a model's state_dict()")
    return tensors
