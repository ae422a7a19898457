"""Choose a torch device and a precision for it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from synthgen.support.errors import InputError
from synthgen.support.gpus import kernel_fault, unseen_gpu_fault
from synthgen.support.memory import keep_freed_memory


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the first of CUDA, Apple's MPS and the CPU that is present. A GPU that can't be used is an error."""
    present = ["cpu", "mps"] if torch.backends.mps.is_available() else ["cpu"]
    if torch.cuda.is_available():
        present += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    elif name.startswith(("auto", "cuda")) and (fault := unseen_gpu_fault()):
        raise InputError(fault)
    if name == "auto":
        name = present[-1]
    if name not in present:
        raise InputError(f"device {name!r} is not on this machine: choose from auto, {', '.join(present)}")
    device = torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)
    if device.type == "cuda" and (fault := kernel_fault(device.index)):
        raise InputError(fault)
    if device.type == "cpu":
        keep_freed_memory()
    return device


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """`auto` is bfloat16 where the hardware has instructions for it. Emulated, it is far slower than float32."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def described(device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    return f"on {device}{card} in {dtype_name(dtype)}"


@contextmanager
def true_float32() -> Iterator[None]:
    """CUDA convolutions default to TF32, which keeps 10 bits.

    torch has an old and a new switch, and reading the old one, as its compiler does, fails unless they agree.
    """
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    before = [(backend, backend.fp32_precision) for backend in (cudnn.conv, cudnn.rnn, matmul)]
    switched = [old for old, new in ((cudnn, cudnn.conv), (matmul, matmul)) if new.fp32_precision == "tf32"]
    try:
        for old in switched:
            old.allow_tf32 = False
        for backend, _ in before:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for old in switched:
            old.allow_tf32 = True
        for backend, precision in before:
            backend.fp32_precision = precision


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    """Of the host and of the device, by their types."""
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(device: torch.device, state: Mapping[str, torch.Tensor]) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextmanager
def one_torch_thread(active: bool = True) -> Iterator[None]:
    """For workers that each take whole batches: that is faster, and rounding no longer depends on the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if active else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
