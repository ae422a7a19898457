"""Each generator's work as a plain script does it, for one image. They are baselines, and some are the tests' twins."""

from functools import cache

import numba
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

import synthgen
from synthgen.generators import atoms, dead_leaves, spectrum
from synthgen.generators.fractals import coloured
from synthgen.generators.programs import machine
from synthgen.generators.programs.machine import Op
from synthgen.generators.programs.writer import Writer


def reduced(canvas, size):
    return np.asarray(Image.fromarray(canvas).resize((size, size), Image.Resampling.BOX))


@numba.njit
def _orbit(system, picks):
    points, x, y = np.empty((2, len(picks))), 0.0, 0.0
    for step, pick in enumerate(picks):
        a, b, c, d, e, f = system[pick, :6]
        x, y = a * x + b * y + e, c * x + d * y + f
        points[0, step], points[1, step] = x, y
    return points


def _hits(system, rng, points, side):
    xs, ys = _orbit(system, rng.choice(len(system), points, p=system[:, 6] / system[:, 6].sum()))
    return np.histogram2d(ys, xs, side)[0]


@cache
def _first_class():
    return synthgen.Fractals().system(0)


def fractal(rng, size):
    """With one pixel for a point, and no patch."""
    return reduced(np.uint8(127) * (_hits(_first_class(), rng, 200_000, 362) > 0), size)


def coloured_fractals(rng, size):
    """Without the background."""
    canvas = np.zeros((224, 224, 3), np.uint8)
    for _ in range(rng.integers(1, coloured.MOST_FRACTALS + 1)):
        side = round(rng.uniform(*coloured.EXTENTS) * 224)
        counts = _hits(coloured.draw_system(rng), rng, coloured.POINTS, side)
        window = canvas[:side, :side]
        window[counts > 0] = 255
        window[..., 0] += (counts * 255 / counts.max()).astype(np.uint8)
    return reduced(np.asarray(Image.frombytes("HSV", (224, 224), canvas.tobytes()).convert("RGB")), size)


@torch.no_grad()
def stylegan(rng, size):
    """Only the convolutions of the dense network, in float32. Every prior costs its authors that much."""
    side = 4
    x = F.conv2d(torch.ones(1, 512, side, side), torch.ones(512, 512, 3, 3), padding=1)
    while side < size:
        side *= 2
        width = min(512, 32768 // side)
        x = F.conv_transpose2d(x, torch.ones(x.shape[1], width, 3, 3), stride=2, padding=1, output_padding=1)
        x = F.conv2d(x, torch.ones(width, width, 3, 3), padding=1)


def leaves(rng, size):
    """Polygons go under the earlier ones, until none can show."""
    side, radii = max(128, size), dead_leaves.radius_quantiles()
    canvas, covered = np.zeros((side, side, 3), np.uint8), np.zeros((side, side), bool)
    for _ in range(dead_leaves.MAX_LEAVES):
        leaf, circle = Image.new("1", (side, side)), (*rng.uniform(0, side, 2), rng.choice(radii) * side)
        ImageDraw.Draw(leaf).regular_polygon(circle, 4, rng.uniform(0, 90), fill=1)
        canvas[np.asarray(leaf) & ~covered] = rng.integers(256, size=3)
        covered |= np.asarray(leaf)
        if covered.all():
            break
    return reduced(canvas, size)


def with_amplitudes(fields, amplitudes):
    return np.fft.ifft2(amplitudes * np.exp(1j * np.angle(np.fft.fft2(fields)))).real


def coloured_noise(rng, size):
    side = max(128, size)
    amplitudes, (mean, axes, quantiles) = spectrum.draw_amplitudes(rng, side), spectrum.draw_palette(rng)
    fields = rng.random((3, side, side))
    wanted = quantiles[:, np.arange(side**2) * spectrum.LEVELS // side**2]
    for _ in range(spectrum.ROUNDS):
        flat = with_amplitudes(fields, amplitudes).reshape(3, -1)
        np.put_along_axis(flat, flat.argsort(), wanted, 1)
        fields = flat.reshape(3, side, side)
    return reduced((255 * (fields.T @ axes + mean)).clip(0, 255).astype(np.uint8), size)


def atom(rng, size):
    found, page = atoms.draw_atom(rng), Image.new("L", (atoms.CANVAS, atoms.CANVAS))
    points = found.start + rng.uniform(0, atoms.CANVAS, (2, 1))
    for _ in range(found.rings):
        noise = rng.choice(atoms.perlin_quantiles(), points.shape)
        points = points + found.directions * (found.growth - found.roughness * noise)
        ImageDraw.Draw(page).polygon(points.T.ravel().tolist(), outline=int(rng.integers(256)))
    return reduced(np.asarray(page), size)


def _smooth(values):
    return 3 * values**2 - 2 * values**3


def _random(columns, rows, seed):
    bits = (columns.astype(np.int64) * machine.ACROSS + rows.astype(np.int64) * machine.DOWN + int(seed)) % 2**32
    return (((bits ^ bits >> 15) * machine.SCRAMBLE % 2**32) >> 8).astype(np.float32) / 2**24


def _noise(x, y, seed):
    left, top = np.floor(x), np.floor(y)
    across, down = _smooth(x - left), _smooth(y - top)
    corners = [(column, row) for column in (0, 1) for row in (0, 1)]
    return sum(_random(left + i, top + j, seed) * abs(1 - i - across) * abs(1 - j - down) for i, j in corners)


OPERATIONS = {
    Op.LINEAR: lambda a, b, c, p, q, r: p * a + q * b + r,
    Op.PRODUCT: lambda a, b, c, p, q, r: a * b,
    Op.QUOTIENT: lambda a, b, c, p, q, r: a / (abs(b) + p),
    Op.LENGTH: lambda a, b, c, p, q, r: np.hypot(a, b) - p,
    Op.BOX: lambda a, b, c, p, q, r: np.maximum(abs(a) - p, abs(b) - q),
    Op.UNION: lambda a, b, c, p, q, r: np.minimum(a, b) - (p - abs(a - b)).clip(0) ** 2 / (4 * p),
    Op.STEP: lambda a, b, c, p, q, r: _smooth((p * a + q).clip(0, 1)),
    Op.TILE: lambda a, b, c, p, q, r: (p * a + 0.5) % 1 - 0.5,
    Op.WAVE: lambda a, b, c, p, q, r: _smooth(2 * abs((p * a + q + 0.5) % 1 - 0.5)),
    Op.CELL: lambda a, b, c, p, q, r: _random(np.floor(p * a), np.floor(p * b), q),
    Op.NOISE: lambda a, b, c, p, q, r: _noise(p * a, p * b, q),
    Op.MIX: lambda a, b, c, p, q, r: (1 - c) * a + c * b,
}


def run_program(program, side):
    centres = np.linspace(-1, 1, 2 * side + 1, dtype=np.float32)[1::2]
    results = list(np.meshgrid(centres, centres))
    for (op, *operands), constants in zip(program.codes[2:], program.constants[2:], strict=True):
        results.append(OPERATIONS[op](*(results[line] for line in operands), *constants))
    return np.rint(255 * np.stack(results[-3:], -1).clip(0, 1)).astype(np.uint8)


def program(rng, size):
    return reduced(run_program(Writer(rng).scene(), max(128, size)), size)
