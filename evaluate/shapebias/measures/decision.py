"""The decision measure of Geirhos et al. 2019: which of an image's two labels a model answers with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapebias.measures.errors import NoScoreError
from shapebias.measures.score import BiasScore, Outcomes, interval, ratio, score
from synthgen.importing.cue_table import plain_label
from synthgen.stimuli.cues import Cues
from synthgen.support.files import read_toml

IMAGENET_CLASSES = 1000


@cache
def categories() -> dict[str, dict[str, list[int]]]:
    """The 16 categories, each with its `imagenet` indices and the `human` counts of shape and texture answers."""
    return read_toml(Path(__file__).with_name("categories.toml"))


def human_bias(category: str | None = None) -> float:
    shape, texture = np.sum([row["human"] for name, row in categories().items() if category in (None, name)], axis=0)
    return float(shape / (shape + texture))


def asked_labels(labels: Sequence[str]) -> list[str]:
    """What a model chooses among. People chose among all 16 categories, also where a set shows only some."""
    plain = set(map(plain_label, labels))
    return sorted(categories() if plain <= categories().keys() else plain)


class Choices(NamedTuple):
    columns: dict[str, np.ndarray]  # of the outputs that stand for each label that the model can answer with
    whole: bool  # whether it has every label, and all the ImageNet classes of each category


def choices_among(labels: Sequence[str], classes: Sequence[str] = (), imagenet_indices: Sequence[int] = ()) -> Choices:
    """For outputs with these names, which may also be these ImageNet classes. A category stands for its classes."""
    names, columns, whole = np.array([plain_label(name) for name in classes], str), {}, True
    for label in labels:
        members = categories().get(label, {}).get("imagenet", [])
        found = np.flatnonzero(np.isin(imagenet_indices, members))
        whole &= len(found) in (0, len(members))
        if len(found := found if len(found) else np.flatnonzero(names == label)):
            columns[label] = found
    return Choices(columns, whole and len(columns) == len(labels))


def decide(probabilities: np.ndarray, choices: Choices, aggregate: str = "mean") -> np.ndarray:
    """Each row's label: the one whose outputs have the largest mean, or sum, of probability."""
    if not np.isfinite(probabilities).all():
        raise NoScoreError("the probabilities hold NaN or infinity")
    pool: Any = {"mean": np.mean, "sum": np.sum}[aggregate]
    pooled = np.stack([pool(probabilities[:, columns], axis=1) for columns in choices.columns.values()])
    return np.array(list(choices.columns))[pooled.argmax(0)]


@dataclass(frozen=True, kw_only=True)
class CategoryScore:
    shape_bias: float | None
    shape_correct: int
    texture_correct: int
    human_shape_bias: float | None
    interval: list[float] | None = None


@dataclass(frozen=True, kw_only=True)
class DecisionScore(BiasScore):
    shape_match: float
    texture_match: float
    human_shape_bias: float | None  # None for other labels than the 16 categories
    categories: dict[str, CategoryScore]  # by the stimulus's shape


@dataclass(frozen=True, kw_only=True)
class PartialDecisionScore(DecisionScore):
    """Of a choice among the categories that a classifier covers, on the stimuli made of two of them."""

    covered: list[str]


def plain_labels(cues: Cues) -> np.ndarray:
    """(2, N): each image's shape and texture, spelt as decisions are."""
    shapes, textures = ([plain_label(name) for name in names] for names in (cues.shape_classes, cues.texture_classes))
    return np.stack([np.array(shapes)[cues.shapes], np.array(textures)[cues.textures]])


def answerable(cues: Cues, choices: Choices) -> np.ndarray:
    """Which images have only labels that the model can answer with."""
    is_covered = np.isin(plain_labels(cues), list(choices.columns))
    has_choice = len(choices.columns) > 1
    return np.logical_and(is_covered.all(0) if cues.conflict else is_covered[0], has_choice)


def decision_score(decisions: np.ndarray, cues: Cues) -> DecisionScore:
    """The score of labels, one for each stimulus."""
    outcomes = Outcomes.of(decisions == plain_labels(cues), cues)
    overall, by_category = score(outcomes), {}
    people_had_them = set(cues.labels) <= categories().keys()
    for label in np.unique(cues.shapes):
        name = cues.shape_classes[label]
        own = cues.shapes == label
        shape, texture = outcomes.right[:, own].sum(1).tolist()
        by_category[name] = CategoryScore(
            shape_bias=ratio(shape, shape + texture),
            shape_correct=shape,
            texture_correct=texture,
            human_shape_bias=human_bias(name) if people_had_them else None,
            interval=interval(Outcomes.of(outcomes.right[:, own], cues.select(own))),
        )
    return DecisionScore(
        **vars(overall),
        shape_match=overall.shape_accuracy,
        texture_match=overall.texture_accuracy,
        human_shape_bias=human_bias() if people_had_them else None,
        categories=by_category,
    )


class Decisions(NamedTuple):
    categories: np.ndarray  # the label that was chosen for each image
    choices: Choices

    def bias(self, cues: Cues) -> DecisionScore:
        """A model that lacks some labels gets a partial score."""
        chosen = answerable(cues, self.choices)
        found = decision_score(self.categories[: len(cues)][chosen], cues.select(chosen))
        return found if self.choices.whole else PartialDecisionScore(**vars(found), covered=list(self.choices.columns))
