"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray 2016): a quarter of the multiplications.

With AVX2, torch's direct convolutions are already near the processor's peak, so only less arithmetic is faster.
It needs float32 and channels in multiples of `LANES`. The result is within about 1e-5 of the direct one.
"""

from typing import Any

import numba
import numpy as np
import torch

from synthgen.kernels.jit import inlined, kernel, parallel_kernel
from synthgen.kernels.simd import Lanes, load, store
from synthgen.kernels.threads import use_torchs_threads

LANES = 16
INPUT = np.array([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
], np.float32)  # fmt: skip
OUTPUT = np.array([
    [1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1], [0] * 6, [0] * 6,
], np.float32)  # fmt: skip
_FILTER = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
FILTER = torch.kron(_FILTER, _FILTER)


@inlined
def _six(values: np.ndarray, at: int, step: int) -> tuple[Lanes, ...]:
    return (
        load(values, at, LANES), load(values, at + step, LANES), load(values, at + 2 * step, LANES),
        load(values, at + 3 * step, LANES), load(values, at + 4 * step, LANES), load(values, at + 5 * step, LANES),
    )  # fmt: skip


@kernel
def _mix(
    matrix: np.ndarray,
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    to: int,
    stride: int,
    channels: int,
) -> None:
    """Multiply six strided rows of channels by a 6x6 matrix."""
    for channel in range(0, channels, LANES):
        a, b, c, d, e, f = _six(source, start + channel, step)
        for row in range(6):
            m = matrix[row]
            store(
                target, to + row * stride + channel, a * m[0] + b * m[1] + c * m[2] + (d * m[3] + e * m[4] + f * m[5])
            )


@kernel
def _transform_images(
    images: np.ndarray, tiles: np.ndarray, matrix: np.ndarray, halo: int, gather: bool, first: int, stop: int
) -> None:
    """Gather: tile = M patch M^T, for patches 4 px apart that reach `halo` px further.

    Otherwise its adjoint: patch += M tile M^T.
    """
    _, height, width, channels = images.shape
    rows, columns, point = -(-height // 4), -(-width // 4), tiles[0].size
    pixels, points = images.reshape(-1), tiles.reshape(-1)
    patch, half = np.empty(36 * channels, np.float32), np.empty(36 * channels, np.float32)
    for tile in range(first * rows * columns, stop * rows * columns):
        image, top, left = tile // (rows * columns), tile // columns % rows * 4 - halo, tile % columns * 4 - halo
        low, high = max(0, -left), min(4 + 2 * halo, width - left)
        if gather:
            patch[:] = 0
        else:
            for i in range(6):
                _mix(matrix, points, 6 * i * point + tile * channels, point, half, 6 * i * channels, channels, channels)
            for j in range(low, high):
                _mix(matrix, half, j * channels, 6 * channels, patch, j * channels, 6 * channels, channels)
        for i in range(max(0, -top), min(4 + 2 * halo, height - top)):
            shift = ((image * height + top + i) * width + left - 6 * i) * channels
            for at in range((6 * i + low) * channels, (6 * i + high) * channels, LANES):
                if gather:
                    store(patch, at, load(pixels, shift + at, LANES))
                elif halo:
                    store(pixels, shift + at, load(pixels, shift + at, LANES) + load(patch, at, LANES))
                else:
                    store(pixels, shift + at, load(patch, at, LANES))
        if gather:
            for j in range(6):
                _mix(matrix, patch, j * channels, 6 * channels, half, j * channels, 6 * channels, channels)
            for i in range(6):
                _mix(matrix, half, 6 * i * channels, channels, points, 6 * i * point + tile * channels, point, channels)


@parallel_kernel
def _transform_in_parallel(images: np.ndarray, tiles: np.ndarray, matrix: np.ndarray, halo: int, gather: bool) -> None:
    for image in numba.prange(len(images)):
        _transform_images(images, tiles, matrix, halo, gather, np.intp(image), np.intp(image) + 1)


def _transform(images: torch.Tensor, tiles: torch.Tensor, matrix: np.ndarray, halo: int, *, gather: bool) -> None:
    arguments = (images.detach().numpy(), tiles.numpy(), np.ascontiguousarray(matrix), halo, gather)
    if torch.get_num_threads() == 1:
        _transform_images(*arguments, 0, len(images))
    else:
        use_torchs_threads()
        _transform_in_parallel(*arguments)


def _to_tiles(x: torch.Tensor, matrix: np.ndarray, halo: int) -> torch.Tensor:
    count, channels, height, width = x.shape
    tiles = x.new_empty(36, count * -(-height // 4) * -(-width // 4), channels)
    _transform(x.permute(0, 2, 3, 1).contiguous(), tiles, matrix, halo, gather=True)
    return tiles


def _from_tiles(tiles: torch.Tensor, like: torch.Tensor, matrix: np.ndarray, halo: int) -> torch.Tensor:
    x = torch.empty((len(like), tiles.shape[2], *like.shape[2:]), memory_format=torch.channels_last)
    _transform((x.zero_() if halo else x).permute(0, 2, 3, 1), tiles, matrix, halo, gather=False)
    return x


def _products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    products = left.new_empty(36, left.shape[1], right.shape[2])
    for point in range(36):  # a fifth faster than bmm
        torch.mm(left[point], right[point], out=products[point])
    return products


def transform_weight(weight: torch.Tensor) -> torch.Tensor:
    """(O, I, 3, 3) to (36, O, I)."""
    return (FILTER @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, transformed: torch.Tensor) -> torch.Tensor:
        tiles = _to_tiles(x, INPUT, halo=1)
        ctx.save_for_backward(tiles, transformed)
        return _from_tiles(_products(tiles, transformed.mT), x, OUTPUT, halo=0)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tiles, transformed = ctx.saved_tensors
        gradients = _to_tiles(gradient, OUTPUT.T, halo=0)
        return _from_tiles(_products(gradients, transformed), gradient, INPUT.T, halo=1), _products(gradients.mT, tiles)


def pays() -> bool:
    """With AVX2 it gains a third. With AVX-512 the direct convolution is as fast, and on ARM it has not been timed."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def supports(weight: torch.Tensor) -> bool:
    outputs, inputs, *window = weight.shape
    is_plain = weight.device.type == "cpu" and weight.dtype == torch.float32 and window == [3, 3]
    return is_plain and outputs % LANES == inputs % LANES == 0 and pays()


def convolve(x: torch.Tensor, transformed: torch.Tensor) -> torch.Tensor:
    """`conv2d(x, weight, padding=1)` for (N, I, H, W), in channels-last, with gradients."""
    return _Convolve.apply(x, transformed)


# From a polynomial's five coefficients to its values at five points.
POWERS = torch.linalg.vander(torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64))


def _toom_cook() -> tuple[torch.Tensor, torch.Tensor]:
    """Three coefficients to a polynomial's values at five points, and five values to a product's middle three."""
    values, middle = POWERS[:, :3].contiguous(), POWERS.inverse()[1:4].contiguous()
    return torch.kron(values, values).float(), torch.kron(middle, middle).float()


TO_VALUES, FROM_VALUES = _toom_cook()


def convolve_3x3_map(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`conv2d(x, weight, padding=1)` as a product of polynomials: 25 multiplications, where a tile would take 36."""
    count, (outputs, inputs) = len(x), weight.shape[:2]
    pixels = (TO_VALUES @ x.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, count, inputs)
    taps = (TO_VALUES.flip(1) @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, outputs, inputs)
    result = FROM_VALUES @ torch.bmm(pixels, taps.mT).flatten(1)
    return result.view(3, 3, count, outputs).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
