"""Bring the colours of a set of images toward those of photographs, by one affine map."""

import numpy as np

from synthgen.kernels.clamp import clamped_int
from synthgen.kernels.jit import kernel

# ImageNet's pixels, from 0 to 1, as training scripts have them for the colour noise of Krizhevsky et al. 2012.
MEAN = np.array([0.485, 0.456, 0.406])
VARIANCES = np.array([0.2175, 0.0188, 0.0045])
AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])  # columns
COVARIANCE = AXES * VARIANCES @ AXES.T
LEAST_VARIANCE = 1e-4  # an axis with less, as grey images have two, is not stretched to a photograph's
SAMPLED_PIXELS = 100_000


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * values**exponent @ axes.T


def transport(covariance: np.ndarray) -> np.ndarray:
    """The linear map to a photograph's covariance that moves colours least (Pitie and Kokaram 2007)."""
    covariance = covariance + LEAST_VARIANCE * np.eye(3)
    root, inverse_root = _power(covariance, 0.5), _power(covariance, -0.5)
    return inverse_root @ _power(root @ COVARIANCE @ root, 0.5) @ inverse_root


@kernel
def _recolour(pixels: np.ndarray, matrix: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(pixels)):
        red, green, blue = np.float32(pixels[at, 0]), np.float32(pixels[at, 1]), np.float32(pixels[at, 2])
        for channel in range(3):
            value = matrix[channel, 0] * red + matrix[channel, 1] * green + matrix[channel, 2] * blue + shift[channel]
            out[at, channel] = clamped_int(value, 0, 255)


def like_photographs(images: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """(N, S, S, 3) uint8 images go `share` of the way. They keep their differences, since all get the same map."""
    pixels, results = images.reshape(-1, 3), np.empty_like(images)
    sample = pixels[rng.integers(len(pixels), size=SAMPLED_PIXELS)] / 255
    whole = transport(np.cov(sample.T))
    matrix, shift = share * whole + (1 - share) * np.eye(3), share * (MEAN - whole @ sample.mean(0))
    _recolour(pixels, matrix.astype(np.float32), (255 * shift + 0.5).astype(np.float32), results.reshape(-1, 3))
    return results
