"""Steps that build each image from several of a set of (N, S, S, 3) uint8 images."""

import numpy as np
from scipy.ndimage import gaussian_filter

from synthgen.generators.programs.machine import picture_of
from synthgen.generators.programs.writer import BRIGHTEST_LIGHT, Writer
from synthgen.kernels.clamp import clamped_int
from synthgen.kernels.jit import kernel

ROUNDS = 4  # of k-means
SMOOTHING = 1 / 40  # of a mask, as a share of the side
SHARPNESS = 4  # brings its blurred edge back to about a pixel at 64 px
EDGE_PIXELS = 1.5
FULL = np.float32(255)


@kernel
def two_colours(planes: np.ndarray, sides: np.ndarray) -> None:
    """Split (3, P) float32 pixels by k-means, from their darker and brighter parts. `sides` gets 0 or 1 for each."""
    red, green, blue = planes[0], planes[1], planes[2]
    totals, sums = np.array([red.sum(), green.sum(), blue.sum()]), np.empty(3, np.float32)
    normal, threshold = np.ones(3, np.float32), np.float32(totals.sum() / len(sides))
    for _ in range(ROUNDS):
        count = reds = greens = blues = np.float32(0)
        p, q, r = normal[0], normal[1], normal[2]
        for at in range(len(sides)):
            side = np.float32(p * red[at] + q * green[at] + r * blue[at] > threshold)
            sides[at] = side
            count, reds, greens, blues = (
                count + side,
                reds + side * red[at],
                greens + side * green[at],
                blues + side * blue[at],
            )
        if count == 0 or count == len(sides):
            return
        sums[0], sums[1], sums[2] = reds, greens, blues
        one, other = sums / count, (totals - sums) / (len(sides) - count)
        normal = (one - other).astype(np.float32)
        threshold = np.float32((normal * (one + other)).sum() / 2)


@kernel
def lay(behind: np.ndarray, front: np.ndarray, matte: np.ndarray) -> None:
    """Put `front` on `behind`, in place. All are (P, 3) uint8, and `matte` is as `Writer.cutout` gives it."""
    for at in range(len(behind)):
        cover = np.float32(matte[at, 0]) / FULL
        light = cover * np.float32(matte[at, 1]) * np.float32(BRIGHTEST_LIGHT) / FULL
        shadow = (np.float32(1) - cover) * np.float32(matte[at, 2]) / FULL
        for channel in range(3):
            value = light * np.float32(front[at, channel]) + shadow * np.float32(behind[at, channel])
            behind[at, channel] = clamped_int(value + np.float32(0.5), 0, 255)


def masked(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each image's two colours are filled with two others (Rodriguez-Munoz et al. 2025). Each has every role once."""
    side, order = images.shape[1], rng.permutation(len(images))
    results, sides = np.empty_like(images), np.empty((side, side), np.float32)
    for own, first, second in zip(order, np.roll(order, 1), np.roll(order, 2), strict=True):
        two_colours(images[own].reshape(-1, 3).T.astype(np.float32, order="C"), sides.reshape(-1))
        cover = np.clip((gaussian_filter(sides, SMOOTHING * side) - 0.5) * SHARPNESS + 0.5, 0, 1)
        _fill(
            images[first].reshape(-1, 3), images[second].reshape(-1, 3), cover.reshape(-1), results[own].reshape(-1, 3)
        )
    return results


@kernel
def _fill(first: np.ndarray, second: np.ndarray, cover: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(out)):
        for channel in range(3):
            one, other = np.float32(first[at, channel]), np.float32(second[at, channel])
            out[at, channel] = clamped_int(one + (other - one) * cover[at] + np.float32(0.5), 0, 255)


def with_objects(images: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Each image gets 1 to `most` objects before it, which are cut from others, are lit, and cast shadows.

    Outlines are the slow part, so there are as many as images, and each serves several objects.
    """
    count, side = images.shape[:2]
    mattes = [picture_of(Writer(rng).cutout(2 * EDGE_PIXELS / side), side).reshape(-1, 3) for _ in range(count)]
    fronts, results = images.reshape(count, -1, 3), images.copy()
    for result in results.reshape(count, -1, 3):
        for front, matte in rng.integers(count, size=(rng.integers(1, most + 1), 2)):
            lay(result, fronts[front], mattes[matte])
    return results
