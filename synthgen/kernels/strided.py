"""3x3 convolution at stride 2 for training on small maps, where torch's backward pass has half the matrix rate.

Each tap that misses the padding links an output pixel to an input pixel. The result and both gradients are sums of
matrix products over those links, grouped by one of the three. It needs what `winograd` needs.
"""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from synthgen.kernels.jit import inlined, kernel, parallel_kernel
from synthgen.kernels.simd import load, store
from synthgen.kernels.threads import use_torchs_threads
from synthgen.kernels.winograd import LANES

TILE_ROWS = 4  # of LANES sums each, which fill half of AVX2's registers
BLOCK_ROWS = 64  # that share a packed panel
PANEL_DEPTH = 320  # 20 kB, so that a panel stays in the first cache
OUTPUT, INPUT, TAP = range(3)


class _Terms(NamedTuple):
    """Sum number `i` is of the products of the places `pairs[bounds[i] : bounds[i + 1]]`."""

    pairs: np.ndarray
    bounds: np.ndarray
    most: int  # in one sum


@cache
def _terms(height: int, width: int, grouped_by: int) -> _Terms:
    links = []
    for output, (row, column) in enumerate(product(range(0, height, 2), range(0, width, 2))):
        for tap, (y, x) in enumerate(product(range(row - 1, row + 2), range(column - 1, column + 2))):
            if 0 <= y < height and 0 <= x < width:
                links.append((output, y * width + x, tap))
    table = np.array(sorted(links, key=lambda link: link[grouped_by]))
    bounds = np.searchsorted(table[:, grouped_by], np.arange(table[-1, grouped_by] + 2))
    return _Terms(np.ascontiguousarray(np.delete(table, grouped_by, 1)), bounds, int(np.diff(bounds).max()))


@inlined
def _add_tile(
    left: np.ndarray, step: int, offsets: np.ndarray, panel: np.ndarray, sums: np.ndarray, first: int, at: int
) -> None:
    """Add to four rows of sums. Past the last row, that one is computed again."""
    last, width = len(sums) - 1, sums[0].size
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    a, b, c, d = left[first * step :], left[second * step :], left[third * step :], left[fourth * step :]
    sum_a, sum_b = load(sums, first * width + at, LANES), load(sums, second * width + at, LANES)
    sum_c, sum_d = load(sums, third * width + at, LANES), load(sums, fourth * width + at, LANES)
    for index in range(len(offsets)):
        lanes, offset = load(panel, index * LANES, LANES), offsets[index]
        sum_a = sum_a + lanes * a[offset]
        sum_b = sum_b + lanes * b[offset]
        sum_c = sum_c + lanes * c[offset]
        sum_d = sum_d + lanes * d[offset]
    store(sums, first * width + at, sum_a)
    store(sums, second * width + at, sum_b)
    store(sums, third * width + at, sum_c)
    store(sums, fourth * width + at, sum_d)


@kernel
def _sum_block(left: np.ndarray, steps: tuple, right: np.ndarray, terms: _Terms, span: int, sums: np.ndarray) -> None:
    inner, places, columns = right.shape
    most = terms.most * span
    lefts, rights = np.empty(most, np.uint64), np.empty(most, np.int64)
    panel = np.empty(most * LANES, np.float32)
    sums[:] = 0
    for start in range(0, inner, span):
        for group in range(sums.shape[1]):
            depth = 0
            for left_place, right_place in terms.pairs[terms.bounds[group] : terms.bounds[group + 1]]:
                for index in range(start, min(start + span, inner)):
                    lefts[depth] = left_place * steps[1] + index * steps[2]
                    rights[depth] = (index * places + right_place) * columns
                    depth += 1
            for column in range(0, columns, LANES):
                for index in range(depth):
                    store(panel, index * LANES, load(right, rights[index] + column, LANES))
                for row in range(0, len(sums), TILE_ROWS):
                    _add_tile(left, steps[0], lefts[:depth], panel, sums, row, group * columns + column)


@parallel_kernel
def _sum_blocks(
    left: np.ndarray, steps: tuple, right: np.ndarray, terms: _Terms, span: int, sums: np.ndarray, rows: int
) -> None:
    for block in numba.prange(-(-len(sums) // rows)):
        first = np.intp(block) * rows
        _sum_block(left[first * steps[0] :], steps, right, terms, span, sums[first : first + rows])


def _summed(left: Tensor, right: Tensor, terms: _Terms, shape: tuple[int, ...]) -> Tensor:
    """Channels-last maps, whose pixel `i` is the sum of `left[:, p] @ right[:, q]` over its terms (p, q).

    `left` is contiguous but for the order of its axes.
    """
    maps = torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)
    memory = left.as_strided((left.numel(),), (1,))
    span = max(1, PANEL_DEPTH // terms.most)
    rows = min(BLOCK_ROWS, -(-len(maps) // torch.get_num_threads()))
    use_torchs_threads()
    _sum_blocks(memory.numpy(), left.stride(), right.contiguous().numpy(), terms, span, _by_pixel(maps).numpy(), rows)
    return maps


def _by_pixel(maps: Tensor) -> Tensor:
    """(N, C, H, W) as (N, H * W, C)."""
    return maps.detach().permute(0, 2, 3, 1).flatten(1, 2).contiguous()


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        count, _, height, width = x.shape
        shape = (count, len(weight), -(-height // 2), -(-width // 2))
        return _summed(_by_pixel(x), _by_pixel(weight).transpose(0, 2), _terms(height, width, OUTPUT), shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        of_output, sides = _by_pixel(gradient), x.shape[2:]
        of_x = _summed(of_output, _by_pixel(weight), _terms(*sides, INPUT), x.shape)
        of_weight = _summed(of_output.transpose(0, 2), _by_pixel(x), _terms(*sides, TAP), weight.shape)
        return of_x, of_weight


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, stride=2, padding=1)` for (N, I, H, W) with sides of 3 or more, with gradients."""
    return _Convolve.apply(x, weight)
