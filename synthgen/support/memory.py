"""Tune the C library's allocator."""

import ctypes
import platform
from functools import cache


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise page faults on fresh arrays take a fifth of the time or more."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
