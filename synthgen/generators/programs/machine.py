"""Run a program of per-pixel arithmetic. Each instruction runs over many pixels at once, and so vectorises."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from synthgen.kernels.clamp import clamped_int
from synthgen.kernels.jit import inlined, kernel

PIXELS_AT_ONCE = 512
FARTHEST_CELL = 2**20
ACROSS, DOWN, SCRAMBLE = 0x27D4EB2F, 0x165667B1, 0x2C1B3C6D  # odd, with their bits well mixed
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Op(IntEnum):
    """Of the results a, b and c of earlier instructions, and the constants p, q and r."""

    INPUT = 0  # the first two instructions: x and y, from -1 to 1
    LINEAR = 1  # p a + q b + r
    PRODUCT = 2  # a b
    QUOTIENT = 3  # a / (|b| + p)
    LENGTH = 4  # the length of (a, b), less p
    BOX = 5  # max(|a| - p, |b| - q)
    UNION = 6  # min(a, b), rounded within p
    STEP = 7  # a smooth step from 0 to 1, as p a + q goes from 0 to 1
    TILE = 8  # p a, less the nearest whole number
    WAVE = 9  # from 0 up to 1 and back, once for each unit of p a + q
    CELL = 10  # a random value from 0 to 1 for each square of side 1 / p, under the seed q
    NOISE = 11  # the same values, at the squares' corners and smooth between
    MIX = 12  # from a to b, as c goes from 0 to 1


class Program(NamedTuple):
    """Its last three results are red, green and blue, from 0 to 1."""

    codes: np.ndarray  # (L, 4) int32: the operation, and the numbers of a, b and c
    constants: np.ndarray  # (L, 3) float32: p, q and r


@inlined
def _smooth(value: np.float32) -> np.float32:
    return value * value * (np.float32(3) - np.float32(2) * value)


@inlined
def _cell(value: float, stride: int) -> np.uint32:
    return np.uint32(clamped_int(np.floor(value), -FARTHEST_CELL, FARTHEST_CELL) * stride)


@inlined
def _random(key: np.uint32) -> np.float32:
    bits = np.uint32(key)
    bits = np.uint32(np.uint32(bits ^ np.uint32(bits >> np.uint32(15))) * np.uint32(SCRAMBLE))
    return np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24)


@kernel
def _noise(a: np.ndarray, b: np.ndarray, scale: float, seed: int, out: np.ndarray) -> None:
    for at in range(len(out)):
        x, y = a[at] * scale, b[at] * scale
        key = np.uint32(_cell(x, ACROSS) + _cell(y, DOWN) + np.uint32(seed))
        right, lower = _smooth(x - np.floor(x)), _smooth(y - np.floor(y))
        top = _random(key) * (ONE - right) + _random(key + np.uint32(ACROSS)) * right
        bottom = _random(key + np.uint32(DOWN)) * (ONE - right) + _random(key + np.uint32(DOWN + ACROSS)) * right
        out[at] = top + (bottom - top) * lower


@inlined
def _execute(op: int, a: np.ndarray, b: np.ndarray, c: np.ndarray, constants: np.ndarray, out: np.ndarray) -> None:
    p, q, r = constants[0], constants[1], constants[2]
    if op == Op.LINEAR:
        for at in range(len(out)):
            out[at] = p * a[at] + q * b[at] + r
    elif op == Op.PRODUCT:
        for at in range(len(out)):
            out[at] = a[at] * b[at]
    elif op == Op.QUOTIENT:
        for at in range(len(out)):
            out[at] = a[at] / (abs(b[at]) + p)
    elif op == Op.LENGTH:
        for at in range(len(out)):
            out[at] = np.sqrt(a[at] * a[at] + b[at] * b[at]) - p
    elif op == Op.BOX:
        for at in range(len(out)):
            out[at] = max(abs(a[at]) - p, abs(b[at]) - q)
    elif op == Op.UNION:
        for at in range(len(out)):
            overlap = max(p - abs(a[at] - b[at]), ZERO)
            out[at] = min(a[at], b[at]) - overlap * overlap / (np.float32(4) * p)
    elif op == Op.STEP:
        for at in range(len(out)):
            out[at] = _smooth(min(max(p * a[at] + q, ZERO), ONE))
    elif op == Op.TILE:
        for at in range(len(out)):
            out[at] = p * a[at] - np.floor(p * a[at] + HALF)
    elif op == Op.WAVE:
        for at in range(len(out)):
            phase = p * a[at] + q
            out[at] = _smooth(np.float32(2) * abs(phase - np.floor(phase + HALF)))
    elif op == Op.CELL:
        seed = np.uint32(clamped_int(q, 0, FARTHEST_CELL))
        for at in range(len(out)):
            out[at] = _random(_cell(p * a[at], ACROSS) + _cell(p * b[at], DOWN) + seed)
    elif op == Op.NOISE:
        _noise(a, b, p, clamped_int(q, 0, FARTHEST_CELL), out)
    elif op == Op.MIX:
        for at in range(len(out)):
            out[at] = a[at] + (b[at] - a[at]) * c[at]


@kernel
def _run(codes: np.ndarray, constants: np.ndarray, places: np.ndarray, pixels: np.ndarray) -> None:
    """Colour (N, 3) uint8 `pixels` at (2, N) `places`."""
    results = np.zeros((len(codes), PIXELS_AT_ONCE), np.float32)
    for start in range(0, len(pixels), PIXELS_AT_ONCE):
        count = min(PIXELS_AT_ONCE, len(pixels) - start)
        for axis in range(2):
            source, target = places[axis][start:], results[axis]
            for at in range(count):
                target[at] = source[at]
        for line in range(2, len(codes)):
            a, b, c = results[codes[line, 1]], results[codes[line, 2]], results[codes[line, 3]]
            _execute(codes[line, 0], a, b, c, constants[line], results[line])
        red, green, blue, out = results[-3], results[-2], results[-1], pixels.reshape(-1)[3 * start :]
        for at in range(count):
            out[3 * at] = clamped_int(red[at] * np.float32(255) + HALF, 0, 255)
            out[3 * at + 1] = clamped_int(green[at] * np.float32(255) + HALF, 0, 255)
            out[3 * at + 2] = clamped_int(blue[at] * np.float32(255) + HALF, 0, 255)


@lru_cache(4)
def _places(side: int) -> np.ndarray:
    centres = (np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1
    return np.stack(np.meshgrid(centres, centres)).reshape(2, -1)


def picture_of(program: Program, side: int) -> np.ndarray:
    """(side, side, 3) uint8"""
    picture = np.empty((side, side, 3), np.uint8)
    _run(*program, _places(side), picture.reshape(-1, 3))
    return picture
