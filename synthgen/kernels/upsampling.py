"""A transposed 3x3 convolution of stride 2, as a product of polynomials (Toom and Cook): 81 multiplications for 144.

Along an axis, four inputs give nine outputs. The five even ones are their product with the two outer taps, which takes
five points. The four odd ones are the inputs times the middle tap.
"""

from itertools import product

import torch

from synthgen.kernels.winograd import POWERS

TILE, POINTS = 4, 9


def _along_an_axis() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """From inputs to points, from taps to points, and from points to outputs."""
    inputs, taps, outputs = (POWERS.new_zeros(POINTS, columns) for columns in (TILE, 3, POINTS))
    inputs[::2], taps[::2, ::2], outputs[::2, ::2] = POWERS[:, :TILE], POWERS[:, :2], POWERS.inverse()
    inputs[1::2], taps[1::2, 1], outputs[1::2, 1::2] = torch.eye(TILE), 1, torch.eye(TILE)
    return inputs.float(), taps.float(), outputs.float()


INPUTS, TAPS, OUTPUTS = _along_an_axis()


def transform_weight(weight: torch.Tensor) -> torch.Tensor:
    """(I, O, 3, 3) to (81, I, O)."""
    return (torch.kron(TAPS, TAPS) @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


def convolve(x: torch.Tensor, transformed: torch.Tensor) -> torch.Tensor:
    """`conv_transpose2d(x, weight, stride=2)` in channels-last, for sides that 4 divides. It has no gradients."""
    count, inputs, height, width = x.shape
    tiles = x.unfold(2, TILE, TILE).unfold(3, TILE, TILE).permute(4, 5, 0, 2, 3, 1)
    points = (torch.kron(INPUTS, INPUTS) @ tiles.reshape(TILE**2, -1)).view(POINTS**2, -1, inputs)
    products = torch.bmm(points, transformed)
    parts = OUTPUTS @ (OUTPUTS @ products.view(POINTS, -1)).view(POINTS, POINTS, -1)
    result = x.new_zeros(count, 2 * height + 1, 2 * width + 1, transformed.shape[2])
    windows = result.unfold(1, POINTS, 2 * TILE).unfold(2, POINTS, 2 * TILE).permute(4, 5, 0, 1, 2, 3)
    for piece in product((slice(-1), slice(-1, None)), repeat=2):  # neighbouring windows share their edge
        windows[piece].add_(parts.view(windows.shape)[piece])
    return result.permute(0, 3, 1, 2)
