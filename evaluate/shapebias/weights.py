"""Tensors on disk, in safetensors files that carry their own checksum. Loading one runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from xxhash import xxh3_128

from synthgen.errors import InputError
from synthgen.files import write_bytes

Tensors = Mapping[str, torch.Tensor]


def _checksum(tensors: Tensors, notes: dict[str, Any]) -> str:
    digest = xxh3_128(json.dumps(notes, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_tensors(path: Path, tensors: Tensors, **notes: Any) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = json.dumps({"notes": notes, "checksum": _checksum(tensors, notes)})
    write_bytes(path, safetensors.torch.save(tensors, {"shapebias": header}))


def load_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The tensors, and the notes saved with them, among which is their `checksum`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["shapebias"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors, header["notes"]) != header["checksum"]:
            raise ValueError("its checksum differs")
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is cut or altered ({error}): restore it, or train again in a new folder") from error
    return tensors, header["notes"] | {"checksum": header["checksum"]}
