"""What a measure is given: images as a model has embedded them, and their labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from shapebias.measures.decision import Decisions, DecisionScore
from shapebias.measures.knn import K, Neighbours, find_neighbours
from shapebias.measures.people import People
from synthgen.stimuli.cues import Cues

if TYPE_CHECKING:
    from torch import Tensor


class Labelled(NamedTuple):
    features: "Tensor"  # (N, D) float32
    labels: "Tensor"  # (N,) int64


@dataclass(frozen=True)
class EmbeddedStimuli:
    """Images with a shape and a texture, or with one category. What several measures need is worked out once."""

    kind: ClassVar[str] = "stimuli"

    embeddings: np.ndarray  # (N, D)
    cues: Cues
    k: int = K
    decisions: Decisions | None = None  # where the model can answer with the images' labels
    people: People | None = None  # where it has decided on all that they saw

    @cached_property
    def neighbours(self) -> dict[str, Neighbours]:
        return find_neighbours(self.embeddings, self.cues, self.k) if self.cues.conflict else {}

    @cached_property
    def decision_bias(self) -> DecisionScore | None:
        return self.decisions.bias(self.cues) if self.decisions and self.cues.conflict else None


@dataclass(frozen=True)
class EmbeddedSplits:
    """A downstream dataset, on the model's device."""

    kind: ClassVar[str] = "probe"

    train: Labelled
    val: Labelled
    classes: int


@dataclass(frozen=True)
class EmbeddedValidation:
    """A supervised run's own validation images."""

    kind: ClassVar[str] = "validation"

    predictions: np.ndarray
    labels: np.ndarray
    novel: EmbeddedSplits | None = None  # a few examples of the classes that the run never saw, and their validation

    @property
    def accuracy(self) -> float:
        return float((self.predictions == self.labels).mean())

    @cached_property
    def novel_accuracy(self) -> float | None:
        from shapebias.measures.probe import class_mean_accuracy

        return class_mean_accuracy(self.novel.train, self.novel.val) if self.novel else None


Embedded = EmbeddedStimuli | EmbeddedSplits | EmbeddedValidation
