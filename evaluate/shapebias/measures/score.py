"""Shape bias from right and wrong answers, with an interval that respects shared sources.

The variance of a sum is the sum of each term's covariance with it. An image's covariance is estimated by its own
residual times its *pull*: how much the total falls when its two sources are deleted. For decisions this is the two-way
cluster variance of Cameron, Gelbach and Miller 2011. For K-NN, the pull includes the votes of other images that change.
"""

import base64
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from shapebias.measures.values import NOT_IN_JSON
from synthgen.stimuli.cues import Cues

CONFIDENCE = 0.95
FORMULAS = ("shape_bias", "shape_bias_union")


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # it takes longer to import than `study status` takes to run

    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))


@dataclass(frozen=True)
class Outcomes:
    """Row 0 is for shape and row 1 for texture, with a column for each image."""

    right: np.ndarray
    pull: np.ndarray
    sources: int  # of the cue that has fewer

    @classmethod
    def of(
        cls, right: np.ndarray, cues: Cues, lost_by_others: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> Self:
        """`lost_by_others` maps each image's group to the (2, groups) right answers that others lose without it."""
        shapes, textures = (
            np.unique(ids, return_inverse=True)[1] for ids in (cues.shape_sources, cues.texture_sources)
        )
        pairs = np.unique(shapes * len(cues) + textures, return_inverse=True)[1]
        pull = np.zeros(right.shape, np.int64)
        for groups, sign in ((shapes, 1), (textures, 1), (pairs, -1)):
            lost = np.array([np.bincount(groups, row) for row in right], np.int64)
            pull += sign * (lost + lost_by_others(groups) if lost_by_others else lost)[:, groups]
        return cls(right, pull, int(min(shapes.max(), textures.max())) + 1)

    @property
    def bias(self) -> float | None:
        return ratio(self.right[0].sum(), self.right.sum())

    def influence(self) -> np.ndarray:
        """(2, N): each image's residual and its pull, both as changes of the bias, to first order."""
        shape, texture = self.right.sum(1)
        slopes = np.array([texture, -shape]) / (shape + texture) ** 2
        return np.stack([slopes @ self.right, slopes @ self.pull])

    def packed(self) -> str:
        """As short text, so that saved results can be paired image by image."""
        values = np.r_[self.sources, self.right.ravel(), self.pull.ravel()].astype("<i4")
        return base64.b64encode(zlib.compress(values.tobytes(), 9)).decode()

    @classmethod
    def unpacked(cls, text: str, count: int) -> Self:
        values = np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(text), 4 + 16 * count), "<i4")
        right, pull = values[1:].reshape(2, 2, count).astype(np.int64)
        return cls(right.astype(bool), pull, int(values[0]))


def _variance(influence: np.ndarray, sources: int) -> float:
    residual, pull = influence
    return float(max(residual @ pull, residual @ residual)) * sources / (sources - 1)


def wilson(share: float, answers: float, degrees_of_freedom: float) -> list[float]:
    shrink = t_quantile(degrees_of_freedom) ** 2 / answers
    centre, half = share + shrink / 2, math.sqrt(shrink * share * (1 - share) + shrink**2 / 4)
    return [max(0.0, (centre - half) / (1 + shrink)), min(1.0, (centre + half) / (1 + shrink))]


def interval(outcomes: Outcomes) -> list[float] | None:
    """Wilson's interval, at the number of independent answers that would have this variance."""
    bias = outcomes.bias
    if bias is None:
        return None
    if outcomes.sources < 2:
        return [0.0, 1.0]
    variance = _variance(outcomes.influence(), outcomes.sources)
    answers = bias * (1 - bias) / variance if variance else min(outcomes.sources, int(outcomes.right.sum()))
    return wilson(bias, answers, outcomes.sources - 1)


@dataclass(frozen=True)
class Difference:
    difference: float | None
    interval: list[float] | None = None


def paired_difference(first: Outcomes, second: Outcomes) -> Difference:
    """The first's bias minus the second's, on the same images."""
    if first.bias is None or second.bias is None:
        return Difference(None)
    difference, half = first.bias - second.bias, 2.0
    if first.sources > 1:
        variance = _variance(first.influence() - second.influence(), first.sources)
        half = t_quantile(first.sources - 1) * math.sqrt(variance)
    return Difference(difference, [max(-1.0, difference - half), min(1.0, difference + half)])


@dataclass(frozen=True, kw_only=True)
class Biases:
    """Both readings of the first paper's formula. With no right answers the bias is undefined."""

    shape_bias: float | None
    shape_bias_union: float | None


def biases(right: np.ndarray) -> Biases:
    shape = right[0].sum()
    return Biases(shape_bias=ratio(shape, right.sum()), shape_bias_union=ratio(shape, right.any(0).sum()))


@dataclass(frozen=True, kw_only=True)
class BiasScore(Biases):
    interval: list[float] | None
    shape_correct: int
    texture_correct: int
    both_correct: int
    n: int
    shape_accuracy: float
    texture_accuracy: float
    accuracy_corrected: float | None
    outcomes: Outcomes | None = field(default=None, compare=False, repr=False, metadata=NOT_IN_JSON)


def score(outcomes: Outcomes) -> BiasScore:
    shape, texture = outcomes.right.sum(1).tolist()
    count, bias = outcomes.right.shape[1], outcomes.bias
    return BiasScore(
        **vars(biases(outcomes.right)),
        interval=interval(outcomes),
        shape_correct=shape,
        texture_correct=texture,
        both_correct=int(outcomes.right.all(0).sum()),
        n=count,
        shape_accuracy=shape / count,
        texture_accuracy=texture / count,
        accuracy_corrected=None if bias is None else math.sqrt(bias * shape / count),  # Doshi et al. 2024
        outcomes=outcomes,
    )
