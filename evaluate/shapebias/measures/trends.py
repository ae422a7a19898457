"""Means and slopes over runs, with 95% intervals from Student's t."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapebias.measures.score import t_quantile


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    runs: int


def _estimate(value: float, error: float, freedom: int, count: int) -> Estimate:
    half = t_quantile(freedom) * error
    return Estimate(float(value), (float(value - half), float(value + half)), count)


def mean_of(values: Sequence[float], fewest: int = 3) -> Estimate:
    """With fewer than `fewest` values there is no interval."""
    if len(values) < fewest:
        return Estimate(float(np.mean(values)), None, len(values))
    return _estimate(
        float(np.mean(values)), np.std(values, ddof=1) / np.sqrt(len(values)), len(values) - 1, len(values)
    )


def slope_of(xs: Sequence[float], ys: Sequence[float]) -> Estimate:
    """By least squares, for two or more distinct xs."""
    x, y = np.array(xs) - np.mean(xs), np.array(ys) - np.mean(ys)
    slope, freedom = x @ y / (x @ x), len(x) - 2
    if not freedom:
        return Estimate(float(slope), None, len(x))
    return _estimate(slope, np.sqrt(np.square(y - slope * x).sum() / freedom / (x @ x)), freedom, len(x))


def rank_correlation(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """Spearman's, or None where it is undefined."""
    from scipy.stats import spearmanr

    return float(spearmanr(xs, ys).statistic) if len(xs) > 2 and np.ptp(xs) and np.ptp(ys) else None
