"""Accuracy, and error consistency with people (Geirhos et al. 2020)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapebias.measures.decision import Decisions, answerable, plain_labels
from shapebias.measures.jackknife import Estimate, jackknife
from synthgen.stimuli.cues import Cues


class People(NamedTuple):
    cues: Cues  # of all that they saw: the stimuli, and then any images whose two labels agree
    right: np.ndarray  # (observers, N): whether each named the shape


@dataclass(frozen=True, kw_only=True)
class AccuracyScore:
    accuracy: float
    interval: list[float]
    correct: int
    n: int
    choices: list[str]


@dataclass(frozen=True, kw_only=True)
class PeopleScore:
    accuracy: float
    accuracy_interval: list[float]
    error_consistency: float
    interval: list[float] | None
    human_accuracy: float
    human_accuracy_interval: list[float]
    human_error_consistency: float  # with each other
    human_interval: list[float] | None
    n: int
    observers: int


def _accuracy(right: np.ndarray, cues: Cues) -> Estimate:
    """The mean of (observers, N) answers."""
    return jackknife(right.T, lambda means: means.mean(-1), cues.shape_sources, cues.texture_sources)


def error_consistency(first: np.ndarray, second: np.ndarray, cues: Cues) -> Estimate:
    """The mean kappa of pairs, each a row of both (pairs, N) arrays of right answers."""

    def mean_kappa(means: np.ndarray) -> np.ndarray:
        one, other, observed = np.split(means, 3, -1)
        expected = one * other + (1 - one) * (1 - other)
        return np.where(observed == 1, 1, (observed - expected) / (1 - expected)).mean(-1)

    values = np.concatenate([first, second, first == second]).T
    return jackknife(values, mean_kappa, cues.shape_sources, cues.texture_sources)


def accuracy_score(decisions: Decisions, cues: Cues) -> AccuracyScore:
    """On the images of the categories that the model can answer with."""
    chosen = answerable(cues, decisions.choices)
    right = (decisions.categories == plain_labels(cues)[0])[chosen]
    estimate = _accuracy(right[None], cues.select(chosen))
    return AccuracyScore(
        accuracy=estimate.value,
        interval=estimate.share_interval(),
        correct=int(right.sum()),
        n=len(right),
        choices=list(decisions.choices.columns),
    )


def people_score(decisions: np.ndarray, people: People) -> PeopleScore:
    cues, theirs = people
    ours = np.broadcast_to(decisions == cues.shape_names, theirs.shape)
    ones, others = np.triu_indices(len(theirs), 1)
    accuracy, kappa = _accuracy(ours[:1], cues), error_consistency(ours, theirs, cues)
    human_accuracy, human_kappa = _accuracy(theirs, cues), error_consistency(theirs[ones], theirs[others], cues)
    return PeopleScore(
        accuracy=accuracy.value,
        accuracy_interval=accuracy.share_interval(),
        error_consistency=kappa.value,
        interval=kappa.interval(-1, 1),
        human_accuracy=human_accuracy.value,
        human_accuracy_interval=human_accuracy.share_interval(),
        human_error_consistency=human_kappa.value,
        human_interval=human_kappa.interval(-1, 1),
        n=len(cues),
        observers=len(theirs),
    )
