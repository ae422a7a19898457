"""A linear head on labelled photographs, by which any encoder decides like a classifier."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from xxhash import xxh3_64_intdigest

from shapebias.data.downstream import Downstream, load_downstream
from shapebias.data.images import SizedImages
from shapebias.data.selection import Examples
from shapebias.data.shelf import Shelf
from shapebias.data.stimuli import Stimuli
from shapebias.evaluation.config import EvalConfig, Measuring
from shapebias.evaluation.deciders import Decider, by_head, choices_of
from shapebias.evaluation.instruments import ProbeInstrument, StimuliInstrument, labelled_features
from shapebias.measures.decision import Choices, answerable, asked_labels
from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.measures.values import to_json
from shapebias.models.encoder import Encoder
from synthgen.support.errors import InputError
from synthgen.support.pixels import as_rgb
from synthgen.support.text import first_few

if TYPE_CHECKING:
    from shapebias.measures.probe import LinearHead

READ_AT_ONCE = 256


def _digests(images: SizedImages) -> set[int]:
    batches = (images.read(slice(start, start + READ_AT_ONCE)) for start in range(0, len(images), READ_AT_ONCE))
    return {xxh3_64_intdigest(image.tobytes()) for batch in batches for image in as_rgb(batch)}


def _head_data(stimuli: Stimuli, settings: Measuring, shelf: Shelf) -> tuple[Downstream, Choices]:
    assert settings.head_data
    size, labels = stimuli.images.size, asked_labels(stimuli.cues.labels)
    data = shelf.get(
        load_downstream, settings.head_data, size, size, images=settings.probe_images, holdout=settings.probe_holdout
    )
    choices = choices_of(labels, data.train.classes)
    if not answerable(stimuli.cues, choices).any():
        raise InputError(
            f"the classes of {data.name} ({first_few(data.train.classes, 3)}) don't cover the stimuli's labels "
            f"({first_few(labels, 3)}): name its folders as those, or by WordNet ids"
        )
    if shared := _digests(stimuli.images) & _digests(SizedImages(data.train, size)):
        raise InputError(f"{data.name} holds {len(shared):,} of the stimuli: fit the head on other images")
    return data, choices


class Heads:
    """Of one encoder, so that sets of stimuli of one size share a fit."""

    def __init__(self, encoder: Encoder, shelf: Shelf) -> None:
        self.encoder, self.shelf = encoder, shelf
        self._fitted: dict[int, tuple[LinearHead, dict[str, Any]]] = {}

    def _fit(self, data: Downstream, device: str) -> tuple["LinearHead", dict[str, Any]]:
        from shapebias.measures.probe import fit_head

        splits = ProbeInstrument(data).embed(self.encoder, device)
        head = fit_head(splits.train, splits.classes)
        return head, to_json(data.facts) | {"accuracy": float(head.answers(splits.val).mean())}

    def decider(self, stimuli: Stimuli, config: EvalConfig) -> Decider:
        data, choices = _head_data(stimuli, config, self.shelf)
        if data.size not in self._fitted:
            self._fitted[data.size] = self._fit(
                data.unseen_in(*self.encoder.learnt) if self.encoder.learnt else data, config.device
            )
        head, facts = self._fitted[data.size]
        return by_head(head, choices, facts)


@dataclass(frozen=True, kw_only=True)
class HeadInstrument(StimuliInstrument):
    """For a network in training, which gets a new head at each measurement."""

    data: Downstream
    choices: Choices

    @classmethod
    def of(cls, plain: StimuliInstrument, settings: Measuring, shelf: Shelf) -> Self:
        data, choices = _head_data(plain.stimuli, settings, shelf)
        return cls(plain.stimuli, plain.k, plain.aggregate, data=data, choices=choices)

    def key(self, *, decides: bool) -> str:
        return f"{super().key(decides=True)}-{self.data.train.checksum[:8]}"

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"head": {"dataset": self.data.name, "images": len(self.data.train)}}

    def embed(self, encoder: Encoder, device: str) -> EmbeddedStimuli:
        from shapebias.measures.probe import fit_head

        photographs = labelled_features(encoder, Examples.of(self.data.train), self.data.size, device)
        head = fit_head(photographs, len(self.data.train.classes))
        return self.decided(encoder, by_head(head, self.choices, {}), device)
