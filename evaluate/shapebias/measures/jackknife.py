"""Intervals for a function of means over images, where images share their shape and texture sources."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shapebias.measures.score import t_quantile, wilson

Statistic = Callable[[np.ndarray], np.ndarray]  # from (..., F) means to (...) values


class Estimate(NamedTuple):
    value: float
    variance: float
    sources: int  # of the cue that has fewer

    def interval(self, low: float = -math.inf, high: float = math.inf) -> list[float] | None:
        if self.sources < 2 or not math.isfinite(self.variance):
            return None
        half = t_quantile(self.sources - 1) * math.sqrt(self.variance)
        return [max(low, self.value - half), min(high, self.value + half)]

    def share_interval(self) -> list[float]:
        """Wilson's, at the number of independent answers that would have this variance."""
        if self.sources < 2:
            return [0.0, 1.0]
        spread = self.value * (1 - self.value)
        answers = spread / self.variance if spread and self.variance else self.sources
        return wilson(self.value, answers, self.sources - 1)


def _variance(values: np.ndarray, statistic: Statistic, groups: np.ndarray) -> float:
    sizes = np.bincount(groups)
    sums = np.zeros((len(sizes), values.shape[1]))
    np.add.at(sums, groups, values)
    without_each = statistic((values.sum(0) - sums) / (len(values) - sizes[:, None]))
    return float(without_each.var() * (len(sizes) - 1))


def jackknife(values: np.ndarray, statistic: Statistic, *sources: np.ndarray) -> Estimate:
    """Of (N, F) values. `sources` are each image's two; without them the images are independent.

    The two-way variance is that of Cameron, Gelbach and Miller 2011, and at least that of the pairs.
    """
    values = values.astype(np.float64)
    first, second = (np.unique(ids, return_inverse=True)[1] for ids in sources or [np.arange(len(values))] * 2)
    pairs = np.unique(first * len(values) + second, return_inverse=True)[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        of_first, of_second, of_pairs = (_variance(values, statistic, groups) for groups in (first, second, pairs))
        value = float(statistic(values.mean(0)))
    return Estimate(value, max(of_first + of_second - of_pairs, of_pairs), int(min(first.max(), second.max())) + 1)
