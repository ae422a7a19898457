"""Spectrum and colour (Baradad et al. 2021): noise with a power-law spectrum and the histograms of a few colours."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from synthgen.kernels import fourier
from synthgen.kernels.clamp import clamped_index, clamped_int
from synthgen.kernels.draws import uniforms
from synthgen.kernels.extremes import extremes
from synthgen.kernels.jit import inlined, kernel
from synthgen.source import CanvasGenerator, Columns
from synthgen.support.pixels import area_reduced
from synthgen.support.settings import option

ROUNDS = 10
SLOPES, SLOPE_GAP = (0.5, 3.5), 0.05
FEWEST_COLOURS, MOST_COLOURS = 3, 22
LEVELS = 1024
WIDEST_BLUR = 10  # of 128 rows, as in the authors' program


def draw_amplitudes(rng: np.random.Generator, side: int) -> np.ndarray:
    """1 / (|fx|^(s + d) + |fy|^(s - d)) with no DC, scaled to a peak of 1."""
    slope, gap = rng.uniform(*SLOPES), rng.normal(0, SLOPE_GAP)
    frequencies = np.abs(np.fft.fftfreq(side))
    across, down = (frequencies ** [[slope + gap], [slope - gap]]).astype(np.float32)
    inverse = across + down[:, None]
    inverse[0, 0] = np.inf
    return min(across[1], down[1]) / inverse


class Palette(NamedTuple):
    mean: np.ndarray
    axes: np.ndarray  # the principal ones, as rows
    quantiles: np.ndarray  # (3, LEVELS + 1), along them


def draw_palette(rng: np.random.Generator) -> Palette:
    count = rng.integers(FEWEST_COLOURS, MOST_COLOURS + 1)
    shares = (0.001 + rng.random(count)).cumsum()
    bands = rng.random((count, 3))[np.searchsorted(shares, np.linspace(0, shares[-1], LEVELS + 1))]
    blur = rng.integers(1, WIDEST_BLUR + 1) * LEVELS // 128 - 7
    bands = uniform_filter1d(bands, blur, axis=0)  # neighbours mix a little
    mean = bands.mean(0)
    bands -= mean
    axes = np.linalg.eigh(bands.T @ bands)[1].T
    return Palette(mean.astype(np.float32), axes.astype(np.float32), np.sort((axes @ bands.T).astype(np.float32)))


@inlined
def _gain(real: float, imaginary: float, amplitude: float) -> float:
    return amplitude / np.sqrt(real * real + imaginary * imaginary + np.float32(1e-30))


@kernel
def _impose_on_pair(spectrum: np.ndarray, mirrored: np.ndarray, amplitudes: np.ndarray) -> None:
    """Keep the phases of two real fields that were transformed as one complex one. `mirrored` is scratch."""
    side = amplitudes.shape[1]
    for part in range(2):
        for row in range(side):
            source, target = spectrum[part, (side - row) % side], mirrored[part, row]
            target[0] = source[0]
            for column in range(side - 1):
                target[column + 1] = source[np.uintp(side - 1 - column)]
    xs, ys = spectrum[0].reshape(-1), spectrum[1].reshape(-1)
    first_wanted, second_wanted = amplitudes[0].reshape(-1), amplitudes[1].reshape(-1)
    other_xs, other_ys = mirrored[0].reshape(-1), mirrored[1].reshape(-1)
    for at in range(len(xs)):
        first_x, first_y = xs[at] + other_xs[at], ys[at] - other_ys[at]
        second_x, second_y = ys[at] + other_ys[at], other_xs[at] - xs[at]
        first, second = _gain(first_x, first_y, first_wanted[at]), _gain(second_x, second_y, second_wanted[at])
        xs[at], ys[at] = first * first_x - second * second_y, first * first_y + second * second_x


@kernel
def _impose_on_pairs(spectra: np.ndarray, amplitudes: np.ndarray) -> None:
    mirrored = np.empty_like(spectra[0])
    for number in range(len(spectra)):
        _impose_on_pair(spectra[number], mirrored, amplitudes)


def impose_amplitudes(fields: np.ndarray, amplitudes: np.ndarray) -> None:
    """In place, on (N, 2, side, side) fields, each of which keeps its phases. `amplitudes` is (2, side, side)."""
    fourier.transform(fields)
    _impose_on_pairs(fields, amplitudes)
    fourier.transform(fields, inverse=True)


@kernel
def match_histogram(values: np.ndarray, quantiles: np.ndarray, low: float, high: float) -> None:
    """Give values from `low` to `high` these quantiles, in place. Ranks come from fine bins, not from a sort."""
    scale = np.float32((LEVELS - 0.01) / max(high - low, 1e-30))
    bins = np.empty(len(values), np.uint16)
    for at in range(len(values)):
        values[at] = (values[at] - low) * scale
        bins[at] = clamped_index(values[at], LEVELS)
    counts = np.zeros((2, LEVELS), np.int32)  # two tables, since neighbouring pixels hit the same bin
    for at in range(len(values)):
        counts[at & 1, bins[at]] += 1
    lines = np.empty((LEVELS, 2), np.float32)
    below, per_rank = 0, LEVELS / len(values)
    for level in range(LEVELS):
        start = quantiles[clamped_index(below * per_rank + 0.5, len(quantiles))]
        below += counts[0, level] + counts[1, level]
        slope = quantiles[clamped_index(below * per_rank + 0.5, len(quantiles))] - start
        lines[level, 0], lines[level, 1] = start - slope * np.float32(level), slope
    for at in range(len(values)):
        values[at] = lines[bins[at], 0] + lines[bins[at], 1] * values[at]


@kernel
def _match_histograms(channels: np.ndarray, quantiles: np.ndarray) -> None:
    for channel in range(len(channels)):
        low, high = extremes(channels[channel])
        match_histogram(channels[channel], quantiles[channel], low, high)


@kernel
def _picture(fields: np.ndarray, axes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """(P, 3) uint8 over the whole range, from (3, P) places along the axes."""
    colours = np.empty(fields.shape, np.float32)
    first, second, third = fields[0], fields[1], fields[2]
    for channel in range(3):
        plane, (p, q, r), shift = colours[channel], axes[:, channel], mean[channel]
        for at in range(len(plane)):
            plane[at] = p * first[at] + q * second[at] + r * third[at] + shift
    low, high = extremes(colours.reshape(-1))
    pixels, gain = np.empty((len(first), 3), np.uint8), np.float32(255) / (high - low)
    for at in range(len(pixels)):
        for channel in range(3):
            pixels[at, channel] = clamped_int((colours[channel, at] - low) * gain, 0, 255)
    return pixels


@dataclass(frozen=True, kw_only=True)
class Spectrum(CanvasGenerator):
    """Noise with a power-law spectrum and the histograms of a few random colours."""

    name: ClassVar[str] = "spectrum"

    colour: bool = option(True, "Match the colour model too. Without it, only the channels' mixing is kept.")

    def _twins(self, first: int) -> list[np.ndarray]:
        """This image and the next. They are the real and the imaginary part of each transform."""
        side, streams = self.canvas_side, [self.random_stream(first), self.random_stream(first + 1)]
        amplitudes = np.stack([draw_amplitudes(rng, side) for rng in streams])
        palettes = [draw_palette(rng) for rng in streams]
        fields = fourier.aligned_floats(6 * side**2).reshape(3, 2, side, side)
        np.stack([uniforms(rng, 3, side, side) for rng in streams], 1, out=fields)
        channels = fields.reshape(6, -1)
        quantiles = np.stack([palette.quantiles for palette in palettes], 1).reshape(6, -1)
        for _ in range(ROUNDS if self.colour else 1):
            impose_amplitudes(fields, amplitudes)
            if self.colour:
                _match_histograms(channels, quantiles)
            else:
                channels *= (quantiles.std(1) / channels.std(1))[:, None]
        canvases = (
            _picture(channels[twin::2].copy(), palette.axes, palette.mean) for twin, palette in enumerate(palettes)
        )
        return [area_reduced(canvas.reshape(side, side, 3), self.size) for canvas in canvases]

    def render(self, start: int, stop: int) -> Columns:
        even = start - start % 2
        images = [image for first in range(even, stop, 2) for image in self._twins(first)]
        return {"images": np.stack(images[start - even : stop - even])}
