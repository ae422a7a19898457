"""The one path from an encoder to scores: an instrument embeds its images, and the table's measures score them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from shapebias.data.downstream import Downstream, load_downstream
from shapebias.data.images import SizedImages
from shapebias.data.selection import Examples
from shapebias.data.settings import CUE_CONFLICT, NO_STIMULI
from shapebias.data.shelf import Shelf
from shapebias.data.stimuli import Stimuli, load_stimuli
from shapebias.evaluation.config import Measuring
from shapebias.evaluation.deciders import Decider, by_classifier
from shapebias.measures.decision import answerable, asked_labels
from shapebias.measures.embedded import (
    Embedded,
    EmbeddedSplits,
    EmbeddedStimuli,
    EmbeddedValidation,
    Labelled,
)
from shapebias.measures.errors import NoScoreError
from shapebias.measures.knn import K
from shapebias.measures.values import to_json
from shapebias.models.encoder import Encoder, InputSize
from shapebias.runs.measurements import probe_key, stimuli_key
from synthgen.support.errors import InputError
from synthgen.support.text import first_few


class Instrument(Protocol):
    kind: ClassVar[str]

    def key(self, *, decides: bool) -> str:
        """Of its protocol, for a network that does or doesn't decide among ImageNet's classes."""

    def facts(self) -> dict[str, Any]:
        """For a run's rows."""

    def embed(self, encoder: Encoder, device: str) -> Embedded: ...


@dataclass(frozen=True)
class StimuliInstrument:
    kind: ClassVar[str] = EmbeddedStimuli.kind

    stimuli: Stimuli
    k: int = K
    aggregate: str = "mean"

    def key(self, *, decides: bool) -> str:
        facts = self.stimuli.facts
        return stimuli_key(
            str(facts.pixels_checksum), facts.names_checksum, self.k, self.aggregate if decides else None
        )

    def facts(self) -> dict[str, Any]:
        facts = self.stimuli.facts
        return {
            "name": facts.stimuli,
            "size": facts.size,
            "standard": facts.standard,
            "found": facts.found,
            "checksum": facts.pixels_checksum,
        }

    def embed(self, encoder: Encoder, device: str) -> EmbeddedStimuli:
        return self.decided(encoder, by_classifier(encoder, asked_labels(self.stimuli.cues.labels)), device)

    def decided(self, encoder: Encoder, decider: Decider | None, device: str) -> EmbeddedStimuli:
        """Without a decider, or with one that lacks the labels, there are only embeddings."""
        images, cues = self.stimuli.images, self.stimuli.cues
        if not decider or not answerable(cues, decider.choices).any():
            if not cues.conflict:
                raise InputError(
                    f"{self.stimuli.facts.stimuli} has one label for each image ({first_few(cues.labels, 3)}), and "
                    f"{encoder.name} can't answer with those: evaluate it with --head-data or --classes"
                )
            return EmbeddedStimuli(encoder.encode(images, device).embeddings, cues, self.k)
        people = self.stimuli.people if decider.choices.whole else None
        if people and self.stimuli.shown:
            images = self.stimuli.shown[0]
        features = encoder.encode(images, device, classify=decider.reads_outputs)
        decisions = decider.decisions(features, self.aggregate)
        return EmbeddedStimuli(features.embeddings[: len(cues)], cues, self.k, decisions, people)


def labelled_features(encoder: Encoder, examples: Examples, size: int, device: str) -> Labelled:
    import torch

    from synthgen.support.devices import choose_device

    embeddings = encoder.encode(SizedImages(examples.images, size), device).embeddings
    features = torch.from_numpy(embeddings).to(choose_device(device), torch.float32)
    if not features.isfinite().all():
        raise NoScoreError(f"{encoder.name} gives features that hold NaN or infinity")
    if encoder.model is None:
        features /= 255
    return Labelled(features, torch.from_numpy(examples.labels.astype(np.int64)).to(features.device))


@dataclass(frozen=True)
class ProbeInstrument:
    """The frozen encoder runs once, and every probe shares its features."""

    kind: ClassVar[str] = EmbeddedSplits.kind

    downstream: Downstream

    def key(self, *, decides: bool) -> str:
        return probe_key(self.downstream.facts.checksum, self.downstream.size)

    def facts(self) -> dict[str, Any]:
        return to_json(self.downstream.facts)

    def embed(self, encoder: Encoder, device: str) -> EmbeddedSplits:
        found = self.downstream
        train = labelled_features(encoder, Examples.of(found.train), found.size, device)
        val = labelled_features(encoder, Examples.of(found.val), found.size, device)
        return EmbeddedSplits(train, val, len(found.train.classes))


@dataclass(frozen=True)
class ValidationInstrument:
    kind: ClassVar[str] = EmbeddedValidation.kind

    val: Examples
    novel: tuple[Examples, Examples] | None
    size: int

    def key(self, *, decides: bool) -> str:
        return self.kind  # the run's own settings choose these images

    def facts(self) -> dict[str, Any]:
        return {}

    def embed(self, encoder: Encoder, device: str) -> EmbeddedValidation:
        logits = encoder.encode(SizedImages(self.val.images, self.size), device, classify=True).outputs
        assert logits is not None
        novel = None
        if self.novel:
            few, scored = (labelled_features(encoder, examples, self.size, device) for examples in self.novel)
            novel = EmbeddedSplits(few, scored, len(np.unique(self.novel[0].labels)))
        return EmbeddedValidation(logits.argmax(1), self.val.labels, novel)


def stimuli_instrument(settings: Measuring, size: InputSize, shelf: Shelf, k: int = K) -> StimuliInstrument | None:
    if settings.stimuli == NO_STIMULI:
        return None
    return StimuliInstrument(shelf.get(load_stimuli, settings.stimuli or CUE_CONFLICT, *size), k, settings.aggregate)


def probe_instrument(
    settings: Measuring, size: InputSize, shelf: Shelf, learnt: tuple[str, np.ndarray] | None
) -> ProbeInstrument | None:
    """`learnt` is the checksum of a dataset, and those of its rows whose labels the network has learnt."""
    if not settings.downstream:
        return None
    downstream = shelf.get(
        load_downstream, settings.downstream, *size, images=settings.probe_images, holdout=settings.probe_holdout
    )
    return ProbeInstrument(downstream.unseen_in(*learnt) if learnt else downstream)
