"""Tune the C library's allocator."""

import ctypes
import platform
from functools import cache

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8  # from malloc.h


def _set(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise page faults on fresh arrays take a fifth of the time or more."""
    _set(TRIM_THRESHOLD, 2**30)
    _set(MMAP_THRESHOLD, 2**30)


def share_one_heap() -> None:
    """For threads that start later. A thread's own heap can't keep a block of more than 64 MiB."""
    _set(ARENA_MAX, 1)
