"""The common steps of `transforms` in one CPU kernel. Each view is finished while it is in the cache."""

import numba
import numpy as np

from synthgen.kernels.clamp import clamped_int
from synthgen.kernels.jit import inlined, kernel, parallel_kernel
from synthgen.kernels.simd import load, store

FLIP, GREY, JITTER, BLUR = range(4)
QUAD = 4  # a pixel's three channels fill most of a vector of this many lanes
ZERO, HALF, ONE, TWO, FOUR, SIX = map(np.float32, (0, 0.5, 1, 2, 4, 6))
RED_LUMA, GREEN_LUMA, BLUE_LUMA = map(np.float32, (0.2989, 0.587, 0.114))
LEAST_CHROMA, LEAST_EXPONENT = map(np.float32, (1e-12, -30))


@kernel
def _taps(start: float, length: float, side: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first source pixel of each output pixel, and the weights from there on, as in `transforms._resampling`."""
    low = clamped_int(start, 0, side - 1)
    extent = clamped_int(length, 1, side - low)
    scale = np.float32(extent / size)
    reach = max(scale, ONE)
    count = min(extent, clamped_int(np.ceil(2 * reach), 1, side))
    firsts, weights = np.empty(size, np.uint32), np.empty((size, count), np.float32)
    for pixel in range(size):
        centre = (np.float32(pixel) + HALF) * scale
        first, total = clamped_int(centre - reach + HALF, 0, extent - count), ZERO
        for tap in range(count):
            weights[pixel, tap] = max(ONE - abs(np.float32(first + tap) + HALF - centre) / reach, ZERO)
            total += weights[pixel, tap]
        for tap in range(count):
            weights[pixel, tap] /= total
        firsts[pixel] = low + first
    return firsts, weights


@kernel
def _crop(image: np.ndarray, box: np.ndarray, size: int, planes: np.ndarray) -> None:
    side, _, channels = image.shape
    tops, downs = _taps(box[0], box[2], side, size)
    lefts, acrosses = _taps(box[1], box[3], side, size)
    downs /= np.float32(255)
    rows = image.reshape(side, side * channels)
    line, quads = np.zeros(side * channels + QUAD, np.float32), np.empty(size * size * QUAD, np.float32)
    for row in range(size):
        line[:] = 0
        for tap in range(downs.shape[1]):
            source, weight = rows[tops[row] + tap], downs[row, tap]
            for at in range(len(source)):
                line[at] += np.float32(source[at]) * weight
        for column in range(size):
            left = lefts[column] * channels
            total = load(line, left, QUAD) * acrosses[column, 0]
            for tap in range(1, acrosses.shape[1]):
                total = total + load(line, left + tap * channels, QUAD) * acrosses[column, tap]
            store(quads, (row * size + column) * QUAD, total)
    for pixel in range(size * size):
        planes[0, pixel] = quads[pixel * QUAD]
        planes[1, pixel] = quads[pixel * QUAD + 1]
        planes[2, pixel] = quads[pixel * QUAD + 2]
    if channels == 1:
        for pixel in range(size * size):
            planes[1, pixel] = planes[2, pixel] = planes[0, pixel]


@kernel
def _flip(planes: np.ndarray, size: int) -> None:
    for row in planes.reshape(-1, size):
        for left in range(np.uint32(size // 2)):
            right = np.uint32(size - 1 - left)
            row[left], row[right] = row[right], row[left]


@inlined
def _luma(planes: np.ndarray, pixel: int) -> float:
    return planes[0, pixel] * RED_LUMA + planes[1, pixel] * GREEN_LUMA + planes[2, pixel] * BLUE_LUMA


@inlined
def _clamped(value: np.float32) -> np.float32:
    return min(max(value, ZERO), ONE)


@kernel
def _blend(planes: np.ndarray, own: float, of_grey: float, of_mean: float) -> None:
    if own == ONE:
        return
    pixels, total = planes.shape[1], ZERO
    if of_mean:
        for pixel in range(pixels):
            total += _luma(planes, pixel)
    level = total / np.float32(pixels) * of_mean
    for pixel in range(pixels):
        shared = level + _luma(planes, pixel) * of_grey
        for channel in range(3):
            planes[channel, pixel] = _clamped(shared + planes[channel, pixel] * own)


@kernel
def _turn_hue(planes: np.ndarray, turn: float) -> None:
    for pixel in range(planes.shape[1]):
        red, green, blue = planes[0, pixel], planes[1, pixel], planes[2, pixel]
        value = max(red, green, blue)
        chroma = value - min(red, green, blue)
        hue = blue - red + TWO * chroma if green == value else red - green + FOUR * chroma
        hue = green - blue if red == value else hue
        sixths = hue / max(chroma, LEAST_CHROMA) + SIX * turn
        for channel in range(3):
            away = sixths - np.float32(2 * channel)
            away = abs(away - np.floor(away / SIX + HALF) * SIX)
            planes[channel, pixel] = value - _clamped(away - ONE) * chroma


@kernel
def _jitter(planes: np.ndarray, slots: np.ndarray) -> None:
    for start in range(0, 18, 3):
        if start == 9 and slots[18]:
            _turn_hue(planes, slots[18])
        _blend(planes, slots[start], slots[start + 1], slots[start + 2])


@kernel
def _blur(planes: np.ndarray, sigma: float, size: int, radius: int) -> None:
    weights = np.empty(2 * radius + 1, np.float32)
    for tap in range(len(weights)):
        weights[tap] = np.exp(max(-HALF * np.square((tap - radius) / sigma), LEAST_EXPONENT))
    weights /= weights.sum()
    if weights[radius] == ONE:
        return
    # On a padded plane, both passes are sums of long runs.
    width = size + 2 * radius
    reflected = np.empty(width, np.int64)
    for at in range(width):
        reflected[at] = size - 1 - abs(size - 1 - abs(at - radius))
    padded, across = np.empty(width * width, np.float32), np.empty(width * width, np.float32)
    for plane in planes:
        for row in range(width):
            source, target = plane[reflected[row] * size :], padded[row * width :]
            for column in range(width):
                target[column] = source[np.uint32(reflected[column])]
        _sum_shifted(padded, weights, 1, across)
        _sum_shifted(across, weights, width, padded)
        for row in range(size):
            source, target = padded[row * width :], plane[row * size :]
            for column in range(size):
                target[column] = source[column]


@inlined
def _sum_shifted(source: np.ndarray, weights: np.ndarray, step: int, target: np.ndarray) -> None:
    target[:] = 0
    for tap in range(len(weights)):
        shifted, weight = source[tap * step :], weights[tap]
        for at in range(len(shifted)):
            target[at] += shifted[at] * weight


@kernel
def _view(
    image: np.ndarray, draws: np.ndarray, steps: np.ndarray, radius: int, statistics: np.ndarray, view: np.ndarray
) -> None:
    size = len(view)
    planes = np.empty((3, size * size), np.float32)
    _crop(image, draws, size, planes)
    for step, start in steps:
        if step == FLIP and draws[start]:
            _flip(planes, size)
        elif step == GREY and draws[start]:
            _blend(planes, ZERO, ONE, ZERO)
        elif step == JITTER:
            _jitter(planes, draws[start:])
        elif step == BLUR:
            _blur(planes, draws[start], size, radius)
    values, means, scales = view.reshape(-1), statistics[0].copy(), ONE / statistics[1]
    for pixel in range(size * size):
        for channel in range(3):
            values[3 * pixel + channel] = (planes[channel, pixel] - means[channel]) * scales[channel]


@parallel_kernel
def augment(
    images: np.ndarray, draws: np.ndarray, steps: np.ndarray, radius: int, statistics: np.ndarray, views: np.ndarray
) -> None:
    """Fill (N, size, size, 3) `views` from (N, side, side, C) uint8 images.

    The crop comes first. Each row of `steps` is a later one, and the column of `draws` where its parameters start.
    `radius` is the blur's, and `statistics` holds the means and the deviations that normalise the result.
    """
    for index in numba.prange(len(views)):
        _view(images[index], draws[index], steps, radius, statistics, views[index])
