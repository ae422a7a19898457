"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray 2016): a quarter of the multiplications.

torch's CPU convolutions are direct and already near the processor's peak, so only less arithmetic is faster.
It needs float32; the result is within about 1e-5 of the direct one.
"""

import torch
import torch.nn.functional as F

_INPUT = torch.tensor([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1.0],
])  # fmt: skip
_FILTER = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = torch.tensor([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1.0]])
INPUT, FILTER, OUTPUT = (torch.kron(matrix, matrix) for matrix in (_INPUT, _FILTER, _OUTPUT))


def transform_weight(weight: torch.Tensor) -> torch.Tensor:
    """(O, I, 3, 3) to (36, I, O)."""
    return (FILTER @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], weight.shape[0])


def convolve(x: torch.Tensor, transformed: torch.Tensor) -> torch.Tensor:
    """`conv2d(x, weight, padding=1)` for (N, I, H, W), in channels-last."""
    count, channels, height, width = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns - width + 1, 1, 4 * rows - height + 1))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
    tiles = (INPUT @ tiles).view(36, -1, channels)
    products = x.new_empty(36, tiles.shape[1], transformed.shape[2])
    for point in range(36):  # a fifth faster than bmm
        torch.mm(tiles[point], transformed[point], out=products[point])
    out = (OUTPUT @ products.view(36, -1)).view(4, 4, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
    return out.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width].permute(0, 3, 1, 2)
