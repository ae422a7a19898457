"""Take shape, texture or colour out of (H, W, C) uint8 images, as Burgert et al. 2025 do."""

import numpy as np

from synthgen.kernels.clamp import clamped_int
from synthgen.kernels.jit import kernel

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LEVELS = 256


def shuffled_cells(image: np.ndarray, grid: int, rng: np.random.Generator) -> np.ndarray:
    """In any order but their own. Where `grid` doesn't divide the side, the pixels left over stay as a border."""
    cell, order = len(image) // grid, np.arange(grid**2)
    while (order == np.arange(grid**2)).all():
        order = rng.permutation(grid**2)
    start = (len(image) - grid * cell) // 2
    inner, result = slice(start, start + grid * cell), image.copy()
    cells = image[inner, inner].reshape(grid, cell, grid, cell, -1).swapaxes(1, 2).reshape(grid**2, cell, cell, -1)
    result[inner, inner] = (
        cells[order].reshape(grid, grid, cell, cell, -1).swapaxes(1, 2).reshape(grid * cell, grid * cell, -1)
    )
    return result


def greyed(image: np.ndarray, share: float) -> np.ndarray:
    grey = (image @ LUMA)[..., None] if image.shape[2] == len(LUMA) else image
    return np.rint(share * grey + (1 - share) * image).astype(np.uint8)


@kernel
def _weighted_means(
    planes: np.ndarray, taps: np.ndarray, nearness: np.ndarray, likeness: np.ndarray, out: np.ndarray
) -> None:
    """`planes` are (3, H, W) int32 with a margin, and `taps` the offsets into them."""
    height, width = out.shape[:2]
    margin = (planes.shape[1] - height) // 2
    weights = np.empty(width, np.float32)
    for row in range(height):
        sums = np.zeros((4, width), np.float32)
        centre = planes[:, row + margin]
        red, green, blue = centre[0][margin:], centre[1][margin:], centre[2][margin:]
        for tap in range(len(taps)):
            line, left = row + taps[tap, 0], taps[tap, 1]
            reds, greens, blues = planes[0, line][left:], planes[1, line][left:], planes[2, line][left:]
            for x in range(width):
                distance = abs(reds[x] - red[x]) + abs(greens[x] - green[x]) + abs(blues[x] - blue[x])
                weights[x] = nearness[tap] * likeness[np.uint32(distance)]
            for x in range(width):
                sums[0, x] += weights[x] * np.float32(reds[x])
                sums[1, x] += weights[x] * np.float32(greens[x])
                sums[2, x] += weights[x] * np.float32(blues[x])
                sums[3, x] += weights[x]
        for x in range(width):
            for channel in range(3):
                out[row, x, channel] = clamped_int(sums[channel, x] / sums[3, x] + np.float32(0.5), 0, LEVELS - 1)


def bilateral(image: np.ndarray, radius: int, colour_sigma: float, space_sigma: float) -> np.ndarray:
    """As OpenCV defines it: a round window, the sum of the channels' distances, and a mirrored border."""
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    squares = rows**2 + columns**2
    inside = squares <= radius**2
    nearness = np.exp(-squares[inside] / (2 * space_sigma**2)).astype(np.float32)
    likeness = np.exp(-(np.arange(3 * LEVELS) ** 2) / (2 * colour_sigma**2)).astype(np.float32)
    colours = np.broadcast_to(image, (*image.shape[:2], 3)).transpose(2, 0, 1)
    planes = np.ascontiguousarray(np.pad(colours, [(0, 0), (radius, radius), (radius, radius)], "reflect"), np.int32)
    out = np.empty((*image.shape[:2], 3), np.uint8)
    _weighted_means(planes, np.c_[rows[inside], columns[inside]] + radius, nearness, likeness, out)
    return out
