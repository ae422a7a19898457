"""Numba, set up once: serial kernels that release the GIL, for a thread pool to run."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning: orbits diverge.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}}
# The floats in one vector register. Wider lanes in a long calculation would not fit in the registers.
REGISTER_LANES = 16 if "+avx512f" in get_host_cpu_features() else 8


def kernel(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    """Compile on first call. The machine code is cached on disk where some folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS, **options)(function)


def parallel_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """For use between torch's own parallel operations. Generators never use it: it does not survive a fork."""
    return kernel(function, parallel=True)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A small helper of kernels, pasted into each caller."""
    return numba.njit(inline="always", **_OPTIONS)(function)
