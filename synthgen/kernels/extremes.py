"""The least and greatest of many floats. Numba's own loop doesn't vectorise, since it must pass on NaN."""

import numpy as np

from synthgen.kernels.jit import kernel
from synthgen.kernels.simd import load, maximum, minimum, store

WIDTH = 32


@kernel
def extremes(values: np.ndarray) -> tuple[np.float32, np.float32]:
    """Of a float32 vector."""
    if len(values) < WIDTH:
        return values.min(), values.max()
    low = high = load(values, len(values) - WIDTH, WIDTH)
    for start in range(0, len(values) - WIDTH, WIDTH):
        some = load(values, start, WIDTH)
        low, high = minimum(some, low), maximum(some, high)
    ends = np.empty((2, WIDTH), np.float32)
    store(ends, 0, low)
    store(ends, WIDTH, high)
    return ends[0].min(), ends[1].max()
