"""Spectrum and colour (Baradad et al. 2021): noise with a power-law spectrum and the histograms of a few colours."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.ndimage import uniform_filter1d

from synthgen.kernels import fourier
from synthgen.kernels.clamp import clamped_index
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
    """1 / (|fx|^(s + d) + |fy|^(s - d)) with no DC."""
    slope, gap = rng.uniform(*SLOPES), rng.normal(0, SLOPE_GAP)
    across, down = np.abs(np.fft.fftfreq(side)) ** (slope + gap), np.abs(np.fft.fftfreq(side)) ** (slope - gap)
    inverse = across.astype(np.float32) + down.astype(np.float32)[:, None]
    inverse[0, 0] = np.inf
    return 1 / inverse


def draw_palette(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean colour, the principal axes as rows, and the (3, LEVELS + 1) quantiles along them."""
    count = rng.integers(FEWEST_COLOURS, MOST_COLOURS + 1)
    shares = (0.001 + rng.random(count)).cumsum()
    bands = rng.random((count, 3))[np.searchsorted(shares, np.linspace(0, shares[-1], LEVELS + 1))]
    blur = rng.integers(1, WIDEST_BLUR + 1) * LEVELS // 128 - 7
    bands = uniform_filter1d(bands, blur, axis=0)  # neighbours mix a little
    mean = bands.mean(0)
    axes = np.linalg.eigh((bands - mean).T @ (bands - mean))[1].T
    return mean, axes, np.sort(axes @ (bands - mean).T).astype(np.float32)


@inlined
def _gain(real: float, imaginary: float, amplitude: float) -> float:
    return amplitude / np.sqrt(real * real + imaginary * imaginary + np.float32(1e-30))


@kernel
def _impose_on_pair(spectrum: np.ndarray, mirrored: np.ndarray, amplitudes: np.ndarray) -> None:
    """Keep the phases of two real fields that were transformed as one complex one. `mirrored` is scratch."""
    side = len(amplitudes)
    for part in range(2):
        for row in range(side):
            source, target = spectrum[part, (side - row) % side], mirrored[part, row]
            target[0] = source[0]
            for column in range(side - 1):
                target[column + 1] = source[np.uintp(side - 1 - column)]
    xs, ys, wanted = spectrum[0].reshape(-1), spectrum[1].reshape(-1), amplitudes.reshape(-1)
    other_xs, other_ys = mirrored[0].reshape(-1), mirrored[1].reshape(-1)
    for at in range(len(wanted)):
        first_x, first_y = xs[at] + other_xs[at], ys[at] - other_ys[at]
        second_x, second_y = ys[at] + other_ys[at], other_xs[at] - xs[at]
        first, second = _gain(first_x, first_y, wanted[at]), _gain(second_x, second_y, wanted[at])
        xs[at], ys[at] = first * first_x - second * second_y, first * first_y + second * second_x


def impose_amplitudes(fields: np.ndarray, amplitudes: np.ndarray) -> None:
    """In place, on an even number of square fields, each of which keeps its phases."""
    side = len(amplitudes)
    scratch = np.empty_like(fields[:2])
    for pair in fields.reshape(-1, 2, side, side):
        fourier.transform(pair[0], pair[1], scratch)
        _impose_on_pair(pair, scratch, amplitudes)
        fourier.transform(pair[1], pair[0], scratch)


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


@dataclass(frozen=True, kw_only=True)
class Spectrum(CanvasGenerator):
    """Noise with a power-law spectrum and the histograms of a few random colours."""

    name: ClassVar[str] = "spectrum"

    colour: bool = option(True, "Match the colour model too. Without it, only the channels' mixing is kept.")

    def _canvas(self, rng: np.random.Generator) -> np.ndarray:
        side = self.canvas_side
        amplitudes, (mean, axes, quantiles) = draw_amplitudes(rng, side), draw_palette(rng)
        fields = np.empty((4, side, side), np.float32)
        fields[:3], channels = uniforms(rng, 3, side, side), fields[:3].reshape(3, -1)
        for _ in range(ROUNDS if self.colour else 1):
            fields[3] = 0  # it only makes up a pair
            impose_amplitudes(fields, amplitudes)
            if self.colour:
                _match_histograms(channels, quantiles)
            else:
                channels *= (quantiles.std(1) / channels.std(1))[:, None]
        colours = axes.T.astype(np.float32) @ channels + mean.astype(np.float32)[:, None]
        colours -= colours.min()
        planes = (colours * (255 / colours.max())).astype(np.uint8)
        return np.stack(planes, 1).reshape(side, side, 3)

    def render(self, start: int, stop: int) -> Columns:
        canvases = (self._canvas(self.random_stream(index)) for index in range(start, stop))
        return {"images": np.stack([area_reduced(canvas, self.size) for canvas in canvases])}
