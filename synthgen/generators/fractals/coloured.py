"""Coloured fractals on a diamond-square background (Anderson and Farrell 2022)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from synthgen.generators.fractals.orbits import pick_maps
from synthgen.generators.fractals.search import orbit
from synthgen.kernels.clamp import clamped_index, clamped_int
from synthgen.kernels.draws import random_words, uniforms
from synthgen.kernels.extremes import extremes
from synthgen.kernels.jit import REGISTER_LANES, inlined, kernel
from synthgen.kernels.simd import Lanes, load, maximum, minimum, store
from synthgen.source import CanvasGenerator, Columns
from synthgen.support.pixels import area_reduced

POINTS = 100_000
MOST_MAPS, MOST_FRACTALS = 4, 5
EXTENTS = (0.15, 0.6)  # of a fractal, as a share of the side
COLOUR_FLOORS = np.array([0, 0.3, 0.5])  # of its hue, saturation and value
SETTLING_STEPS = 100
STRETCHES = 32  # of an orbit, which are traced side by side


def draw_singular_values(rng: np.random.Generator, maps: int) -> np.ndarray:
    """(maps, 2) with 0 <= s2 <= s1 <= 1, whose s1 + 2 s2 add up to a draw from U((5 + n) / 2, (6 + n) / 2)."""
    remaining, values = rng.uniform(5 + maps, 6 + maps) / 2, []
    for later in reversed(range(maps)):
        least, most = max(0, remaining - 3 * later), min(3, remaining)  # what this map may add
        first = least / 3 + rng.random() * (min(1, most) - least / 3)
        low, high = max(0, (least - first) / 2), min(first, (most - first) / 2)
        values.append((first, low + rng.random() * (high - low)))
        remaining -= first + 2 * values[-1][1]
    return np.array(values)


def draw_system(rng: np.random.Generator) -> np.ndarray:
    """Rows of a, b, c, d, e, f and probability. Each map is a rotation, a scaling with signs, and a rotation."""
    maps = int(rng.integers(2, MOST_MAPS + 1))
    scales, angles = draw_singular_values(rng, maps), rng.uniform(0, 2 * np.pi, (2, maps))
    return _system(scales, angles, 2 * rng.integers(2, size=(maps, 2)) - 1, rng.uniform(-1, 1, (maps, 2)))


@kernel
def _system(scales: np.ndarray, angles: np.ndarray, signs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    system = np.empty((len(scales), 7))
    for m in range(len(scales)):
        before, after = np.exp(1j * angles[0, m]), np.exp(1j * angles[1, m])
        for column, axis in enumerate((before, 1j * before)):
            image = signs[m, column] * after * complex(scales[m, 0] * axis.real, scales[m, 1] * axis.imag)
            system[m, column], system[m, 2 + column], system[m, 4 + column] = image.real, image.imag, shifts[m, column]
        system[m, 6] = scales[m, 0] * scales[m, 1] + 1e-12
    return system


@inlined
def _coefficient(rises: np.ndarray, column: int, first: Lanes, second: Lanes, third: Lanes) -> Lanes:
    return rises[0, column] + first * rises[1, column] + second * rises[2, column] + third * rises[3, column]


@inlined
def _passed(picks: Lanes, number: int) -> Lanes:
    return minimum(maximum(picks - number, 0), 1)


@kernel
def _trace_stretches(rises: np.ndarray, picks: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> None:
    """Each column of `picks` drives a stretch of the orbit, from the first row of `xs` and `ys` into the others.

    `rises` has each map's coefficients less those of the one before, so that a lane finds its own by a sum.
    """
    for at in range(0, picks.size, REGISTER_LANES):
        own, x, y = load(picks, at, REGISTER_LANES), load(xs, at, REGISTER_LANES), load(ys, at, REGISTER_LANES)
        one, two, three = _passed(own, 0), _passed(own, 1), _passed(own, 2)
        a, b = _coefficient(rises, 0, one, two, three), _coefficient(rises, 1, one, two, three)
        c, d = _coefficient(rises, 2, one, two, three), _coefficient(rises, 3, one, two, three)
        e, f = _coefficient(rises, 4, one, two, three), _coefficient(rises, 5, one, two, three)
        store(xs, at + STRETCHES, a * x + (b * y + e))
        store(ys, at + STRETCHES, c * x + (d * y + f))


@kernel
def settled_orbit(system: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """POINTS xs and ys, out of order. The maps contract, so a stretch ends where it would from any start."""
    by_step = np.ascontiguousarray(picks[SETTLING_STEPS:].reshape(STRETCHES, -1).T).astype(np.float32)
    rises = np.zeros((MOST_MAPS, 7), np.float32)
    for number, column in np.ndindex(system.shape):
        rises[number, column] = system[number, column] - (system[number - 1, column] if number else 0)
    xs = np.empty((len(by_step) + 1, STRETCHES), np.float32)
    ys = np.empty_like(xs)
    first_xs, first_ys = orbit(system, picks[:SETTLING_STEPS])
    xs[0], ys[0] = first_xs[-1], first_ys[-1]
    _trace_stretches(rises, by_step, xs, ys)
    for stretch in range(1, STRETCHES):
        xs[0, stretch], ys[0, stretch] = xs[-1, stretch - 1], ys[-1, stretch - 1]
    _trace_stretches(rises, by_step, xs, ys)
    return xs.reshape(-1)[STRETCHES:], ys.reshape(-1)[STRETCHES:]


@kernel
def _paste(xs: np.ndarray, ys: np.ndarray, hue: float, palette: np.ndarray, window: np.ndarray) -> None:
    """Draw an orbit. Its density turns the colour away from `hue`, along a palette of all hues."""
    side = len(window)
    (left, right), (top, bottom) = extremes(xs), extremes(ys)
    scale, places = (side - 0.01) / max(right - left, bottom - top, 1e-12), np.empty(len(xs), np.int32)
    for step in range(0, len(xs), STRETCHES):
        column = clamped_int((load(xs, step, STRETCHES) - left) * scale, 0, side - 1)
        row = clamped_int((load(ys, step, STRETCHES) - top) * scale, 0, side - 1)
        store(places, step, row * side + column)
    counts = np.zeros(side * side, np.int32)
    for step in range(len(places)):
        counts[np.uint32(places[step])] += 1
    gain = 255 / counts.max()
    for y in range(side):
        for x in range(side):
            count = counts[y * side + x]
            if count:
                turned = clamped_int(count * gain + hue, 0, 511)
                window[y, x] = palette[turned % 256]


@kernel
def _draw(system: np.ndarray, words: np.ndarray, hue: float, palette: np.ndarray, window: np.ndarray) -> None:
    xs, ys = settled_orbit(system, pick_maps(system[:, 6].copy(), words))
    _paste(xs, ys, hue, palette, window)


def _packed_rgb(hsv: np.ndarray) -> np.ndarray:
    """(N, 3) uint8 as N words of red, green, blue and a spare byte."""
    return np.frombuffer(
        Image.frombytes("HSV", (len(hsv), 1), hsv.tobytes()).convert("RGB").tobytes("raw", "RGBX"), np.uint32
    )


@kernel
def _diamond_square(field: np.ndarray, decay: float) -> None:
    """Turn a square of uniform noise, 2^k wide, into a terrain that wraps around."""
    side, step, spread = len(field), len(field), 1.0
    mask = side - 1
    while step > 1:
        half = step // 2
        for y in range(half, side, step):
            for x in range(half, side, step):
                up, down, left, right = y - half, (y + half) & mask, x - half, (x + half) & mask
                corners = field[up, left] + field[up, right] + field[down, left] + field[down, right]
                field[y, x] = corners / 4 + (field[y, x] - 0.5) * spread
        for y in range(0, side, half):
            for x in range((y + half) % step, side, step):
                sides = (
                    field[(y - half) & mask, x]
                    + field[(y + half) & mask, x]
                    + field[y, (x - half) & mask]
                    + field[y, (x + half) & mask]
                )
                field[y, x] = sides / 4 + (field[y, x] - 0.5) * spread
        step, spread = half, spread * decay


@kernel
def _terrain(field: np.ndarray, decay: float, palette: np.ndarray, side: int) -> np.ndarray:
    """A corner of the terrain, with its heights looked up in 256 packed colours."""
    _diamond_square(field, decay)
    low = high = extremes(field.reshape(-1))[0]
    for y in range(side):
        high = max(high, extremes(field[y, :side])[1])
    canvas, gain = np.empty((side, side), np.uint32), np.float32(255) / (high - low)
    for y in range(side):
        for x in range(side):
            canvas[y, x] = palette[clamped_index((field[y, x] - low) * gain, 256)]
    return canvas


def _background(rng: np.random.Generator, side: int) -> np.ndarray:
    """(side, side) packed colours: any hues, dull and dark, so that the fractals stand out."""
    field = uniforms(rng, *[1 << (side - 1).bit_length()] * 2)
    decay = rng.uniform(0.4, 0.8)
    gains, offsets = rng.uniform([0.25, 0.1, 0.1], [1, 0.3, 0.3]), rng.uniform(0, [1, 0.4, 0.4])
    palette = ((np.linspace(0, 1, 256)[:, None] * gains + offsets) % 1 * 255).astype(np.uint8)
    return _terrain(field, decay, _packed_rgb(palette), side)


@dataclass(frozen=True, kw_only=True)
class ColouredFractals(CanvasGenerator):
    """One to five coloured fractals on a cloudy background. Each is a new system, so there are no classes."""

    name: ClassVar[str] = "coloured-fractals"
    published_canvas: ClassVar[int] = 224

    def _canvas(self, rng: np.random.Generator) -> Image.Image:
        side = self.canvas_side
        canvas = _background(rng, side)
        for _ in range(rng.integers(1, MOST_FRACTALS + 1)):
            system, words = draw_system(rng), random_words(rng, POINTS + SETTLING_STEPS)
            extent = max(2, round(rng.uniform(*EXTENTS) * side))
            top, left = rng.integers(side - extent + 1, size=2)
            colour = (COLOUR_FLOORS + (1 - COLOUR_FLOORS) * rng.random(3)) * 255
            hues = np.empty((256, 3), np.uint8)
            hues[:, 0], hues[:, 1:] = np.arange(256), colour[1:]
            window = canvas[top : top + extent, left : left + extent]
            _draw(system, words, colour[0], _packed_rgb(hues), window)
        return Image.frombytes("RGB", (side, side), canvas.data, "raw", "RGBX")

    def render(self, start: int, stop: int) -> Columns:
        canvases = (self._canvas(self.random_stream(index)) for index in range(start, stop))
        return {"images": np.stack([area_reduced(canvas, self.size) for canvas in canvases])}
