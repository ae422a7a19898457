"""The 2D Fourier transform of a float32 square. Where its side is a power of 2, a register of columns goes at once."""

from functools import cache
from typing import Any

import numpy as np
import scipy.fft

from synthgen.kernels.jit import REGISTER_LANES, inlined, kernel
from synthgen.kernels.simd import load, store, transpose_tile

WIDTH = REGISTER_LANES
CACHE_LINE = 16  # floats
ROW = 2 * WIDTH  # real parts, then imaginary ones

Pair = tuple[Any, Any]  # lanes of real parts, and of imaginary ones


@cache
def _tables(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with their bits reversed, and the cosines and sines of half a turn."""
    order = np.arange(side).reshape((2,) * (side.bit_length() - 1)).T.ravel()
    angles = -2 * np.pi * np.arange(side // 2) / side
    return order, np.array([np.cos(angles), np.sin(angles)], np.float32)


@kernel
def aligned_floats(count: int) -> np.ndarray:
    """Unset float32 that begin on a cache line's edge, so that no lanes straddle two lines."""
    padded = np.empty(count + CACHE_LINE, np.float32)
    return padded[CACHE_LINE - np.intp(padded.ctypes.data) // 4 % CACHE_LINE :][:count]


@inlined
def _row(strip: np.ndarray, row: int) -> Pair:
    return load(strip, row * ROW, WIDTH), load(strip, row * ROW + WIDTH, WIDTH)


@inlined
def _put(strip: np.ndarray, row: int, values: Pair) -> None:
    store(strip, row * ROW, values[0])
    store(strip, row * ROW + WIDTH, values[1])


@inlined
def _butterfly(upper: Pair, lower: Pair, cosine: float, sine: float) -> tuple[Pair, Pair]:
    x, y = lower[0] * cosine - lower[1] * sine, lower[0] * sine + lower[1] * cosine
    return (upper[0] + x, upper[1] + y), (upper[0] - x, upper[1] - y)


@inlined
def _two_rounds(strip: np.ndarray, side: int, gap: int, turns: np.ndarray) -> None:
    """Of Cooley and Tukey's, in place: between rows that lie `gap` apart, and then twice as far."""
    stride = side // (4 * gap)
    for turn in range(gap):
        first_cosine, first_sine = turns[0, 2 * turn * stride], turns[1, 2 * turn * stride]
        cosine, sine = turns[0, turn * stride], turns[1, turn * stride]
        for group in range(stride):
            row = turn + group * 4 * gap
            a, b = _butterfly(_row(strip, row), _row(strip, row + gap), first_cosine, first_sine)
            c, d = _butterfly(_row(strip, row + 2 * gap), _row(strip, row + 3 * gap), first_cosine, first_sine)
            a, c = _butterfly(a, c, cosine, sine)
            b, d = _butterfly(b, d, sine, -cosine)
            _put(strip, row, a)
            _put(strip, row + gap, b)
            _put(strip, row + 2 * gap, c)
            _put(strip, row + 3 * gap, d)


@kernel
def _columns_into_rows(
    real: np.ndarray,
    imaginary: np.ndarray,
    new_real: np.ndarray,
    new_imaginary: np.ndarray,
    order: np.ndarray,
    turns: np.ndarray,
) -> None:
    side = len(real)
    has_odd_round = side % 3 == 2  # a power of 4 leaves 1
    strip = aligned_floats(side * ROW)
    for left in range(0, side, WIDTH):
        for row in range(0, side, 2):
            one, other = order[row] * side + left, order[row + 1] * side + left
            upper = load(real, one, WIDTH), load(imaginary, one, WIDTH)
            lower = load(real, other, WIDTH), load(imaginary, other, WIDTH)
            if has_odd_round:
                upper, lower = _butterfly(upper, lower, 1, 0)
            _put(strip, row, upper)
            _put(strip, row + 1, lower)
        gap = 2 if has_odd_round else 1
        while gap < side:
            _two_rounds(strip, side, gap, turns)
            gap *= 4
        for top in range(0, side, WIDTH):
            transpose_tile(strip, top * ROW, ROW, new_real, left * side + top, side, WIDTH)
            transpose_tile(strip, top * ROW + WIDTH, ROW, new_imaginary, left * side + top, side, WIDTH)


@kernel
def _transform_all(pairs: np.ndarray, real: int, order: np.ndarray, turns: np.ndarray) -> None:
    scratch = aligned_floats(pairs[0].size).reshape(pairs[0].shape)
    for number in range(len(pairs)):
        pair = pairs[number]
        _columns_into_rows(pair[real], pair[1 - real], scratch[0], scratch[1], order, turns)
        _columns_into_rows(scratch[0], scratch[1], pair[real], pair[1 - real], order, turns)


def transform(pairs: np.ndarray, *, inverse: bool = False) -> None:
    """In place, on (N, 2, side, side) real and imaginary parts. The inverse is not divided by side squared."""
    side, real = pairs.shape[-1], int(inverse)  # swapping the two parts gives the inverse
    if side >= CACHE_LINE and side.bit_count() == 1:
        _transform_all(pairs, real, *_tables(side))
        return
    values = np.empty((side, side), np.complex64)
    for pair in pairs:
        values.real, values.imag = pair[real], pair[1 - real]
        spectrum = scipy.fft.fft2(values, overwrite_x=True)
        pair[real], pair[1 - real] = spectrum.real, spectrum.imag
