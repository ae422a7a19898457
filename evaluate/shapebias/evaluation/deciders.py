"""The three ways in which a model answers with a label: by its classifier, zero-shot, or by a head that we fit."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shapebias.evaluation.config import IMAGENET, NAMES, NONE
from shapebias.measures.decision import Choices, Decisions, categories, choices_among, decide
from shapebias.models.encoder import Encoder, Features
from synthgen.support.errors import InputError
from synthgen.support.text import first_few

if TYPE_CHECKING:
    from shapebias.measures.probe import LinearHead

LOGIT_SCALE = 100  # CLIP's
WORDNET_ID = re.compile(r"n\d{8}")


class Decider(NamedTuple):
    choices: Choices
    logits: Callable[[Features], np.ndarray]
    facts: dict[str, Any]  # for the protocol
    reads_outputs: bool = True

    def decisions(self, features: Features, aggregate: str) -> Decisions:
        from scipy.special import softmax

        probabilities = softmax(self.logits(features).astype(np.float64), axis=1)
        return Decisions(decide(probabilities, self.choices, aggregate), self.choices)


def choices_of(labels: Sequence[str], classes: Sequence[str], indices: Sequence[int] = ()) -> Choices:
    """An ImageNet class is known by its place and by its WordNet id, whichever was given."""
    if any(map(WORDNET_ID.fullmatch, (*labels, *classes))):
        from shapebias.models.imagenet import imagenet_indices, wordnet_ids

        classes = classes or [wordnet_ids()[index] for index in indices]
        indices = indices or imagenet_indices(classes) or ()
    return choices_among(labels, classes, indices)


def by_classifier(encoder: Encoder, labels: Sequence[str]) -> Decider | None:
    classes, indices = (
        list(encoder.classes or ()),
        list(() if encoder.imagenet_indices is None else encoder.imagenet_indices),
    )
    if not (count := len(indices or classes)):
        return None

    def logits(features: Features) -> np.ndarray:
        assert features.outputs is not None
        if features.outputs.shape[1] != count:
            raise InputError(
                f"{encoder.name} has {features.outputs.shape[1]:,} outputs for {count:,} classes: see --classes"
            )
        return features.outputs

    return Decider(choices_of(labels, classes, indices), logits, {"decided_by": "classifier"})


def zero_shot(encoder: Encoder, labels: Sequence[str], prompts: str | None, device: str) -> Decider:
    """Only the classes of the categories can change a decision, since the softmax has one denominator."""
    from shapebias.evaluation.zero_shot import class_vectors, spoken, templates_in, usual_templates
    from shapebias.measures.neighbours import unit_rows
    from shapebias.models.imagenet import wordnet_ids

    others = sorted(set(labels) - categories().keys())
    prompts = prompts or (NAMES if others else IMAGENET)
    if prompts == IMAGENET and others:
        raise InputError(f"--prompts imagenet knows the 16 categories, and not {first_few(others, 3)}: give names")
    templates = usual_templates() if prompts in (IMAGENET, NAMES) else templates_in(Path(prompts))
    classes = list(labels)
    if prompts == IMAGENET:
        classes = [wordnet_ids()[index] for label in labels for index in categories()[label]["imagenet"]]
    vectors = class_vectors(encoder, spoken(classes), templates, device)

    def logits(features: Features) -> np.ndarray:
        assert features.outputs is not None
        return LOGIT_SCALE * unit_rows(features.outputs) @ vectors.T

    facts = {"decided_by": "zero-shot", "prompts": prompts, "templates": len(templates)}
    return Decider(choices_of(labels, classes), logits, facts)


def by_itself(encoder: Encoder, labels: Sequence[str], prompts: str | None, device: str) -> Decider | None:
    if encoder.text and prompts != NONE:
        return zero_shot(encoder, labels, prompts, device)
    return by_classifier(encoder, labels)


def by_head(head: "LinearHead", choices: Choices, facts: dict[str, Any]) -> Decider:
    import torch

    def logits(features: Features) -> np.ndarray:
        rows = features.embeddings
        return head(torch.from_numpy(rows / np.float32(255) if rows.dtype == np.uint8 else rows)).cpu().numpy()

    return Decider(choices, logits, {"decided_by": "head", "head": facts}, reads_outputs=False)
