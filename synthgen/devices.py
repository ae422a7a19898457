"""Choose a torch device and a precision for it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from synthgen.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the first of CUDA, Apple's MPS and the CPU that is present."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    present = ["cpu", *["mps"] * torch.backends.mps.is_available(), *["cuda"] * torch.cuda.is_available()]
    present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in present:
        raise InputError(f"device {name!r} is not on this machine: choose from auto, {', '.join(present)}")
    if name == "cpu":
        keep_freed_memory()
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """`auto` is bfloat16 where the hardware has instructions for it. Emulated, it is far slower than float32."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise page faults on fresh tensors take a fifth of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**30)


@contextmanager
def one_torch_thread(active: bool = True) -> Iterator[None]:
    """For workers that each take whole batches: that is faster, and rounding no longer depends on the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if active else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
