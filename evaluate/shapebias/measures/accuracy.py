"""Accuracy over seeds and validation images. Its intervals hold for new seeds and new images at once."""

import base64
import math

import numpy as np

from shapebias.measures.score import t_quantile, wilson


def packed(right: np.ndarray) -> str:
    """One run's answers as short text, so that runs can be paired image by image."""
    return base64.b64encode(np.packbits(right).tobytes()).decode()


def unpacked(text: str, count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count).astype(bool)


def _variance_of_mean(values: np.ndarray) -> tuple[float, float]:
    """And its degrees of freedom (Satterthwaite 1946), where seeds and images are crossed random effects."""
    seeds, images = values.shape
    of_images = values.mean(0).var(ddof=1) / images
    of_seeds = 0.0
    if seeds > 1:
        residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
        in_both = np.square(residuals).sum() / ((seeds - 1) * (images - 1)) / images
        of_seeds = max(0.0, values.mean(1).var(ddof=1) - in_both) / seeds
    variance = float(of_images + of_seeds)
    if not of_seeds:
        return variance, images - 1
    return variance, variance**2 / (of_images**2 / (images - 1) + of_seeds**2 / (seeds - 1))


def accuracy_interval(right: np.ndarray) -> list[float]:
    """For (seeds, images) answers: Wilson's, at the number of independent answers that would have their variance."""
    if right.shape[1] < 2:
        return [0.0, 1.0]
    accuracy, (variance, freedom) = float(right.mean()), _variance_of_mean(right.astype(float))
    answers = accuracy * (1 - accuracy) / variance if variance else right.shape[1]
    return wilson(accuracy, answers, freedom)


def difference_interval(first: np.ndarray, second: np.ndarray) -> list[float]:
    """Of the first's accuracy minus the second's, on the same seeds and images."""
    if first.shape[1] < 2:
        return [-1.0, 1.0]
    differences = first.astype(float) - second
    variance, freedom = _variance_of_mean(differences)
    half = t_quantile(freedom) * math.sqrt(variance)
    return [float(differences.mean() - half), float(differences.mean() + half)]
