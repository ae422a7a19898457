"""Threads for a parallel kernel that runs between torch's own operations."""

import numba
import torch


def use_torchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # the two share OpenMP, which Numba sets to every core when it starts
        torch.set_num_threads(threads)
