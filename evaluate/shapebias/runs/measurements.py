"""What has been measured on a run. A run holds any number of measurements, each under the key of its protocol."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from shapebias.measures.embedded import EmbeddedSplits, EmbeddedStimuli
from shapebias.measures.values import from_json, to_json
from synthgen.support.errors import InputError
from synthgen.support.files import digest_of, read_json, write_json

Row = dict[str, Any]  # a line of metrics.jsonl
TRAINING_KEYS = ("epoch", "loss", "images_per_second", "not_measured")  # those of a row that no measurement owns


def stimuli_key(pixels_checksum: str, names_checksum: str | None, k: int, aggregate: str | None) -> str:
    """`aggregate` is None for a network that makes no decisions."""
    return f"{EmbeddedStimuli.kind}-{digest_of([pixels_checksum, names_checksum, k, aggregate])[:12]}"


def probe_key(checksum: str, size: int) -> str:
    return f"{EmbeddedSplits.kind}-{digest_of([checksum, size])[:12]}"


@dataclass
class Reading:
    """One protocol at one epoch."""

    scores: dict[str, Any] = field(default_factory=dict)  # as JSON; None where a measure doesn't apply
    embeddings: str | None = None  # the file that holds them
    not_measured: str | None = None  # why there are no scores
    answers: str | None = None  # which validation images the converged probe got right, packed


@dataclass
class Measurement:
    key: str
    kind: str  # of what was embedded
    facts: dict[str, Any]  # what a reader should know of the protocol
    epochs: dict[int, Reading] = field(default_factory=dict)

    def in_row(self, epoch: int) -> Row:
        reading = self.epochs[epoch]
        if reading.not_measured:
            return {"not_measured": reading.not_measured}
        row = {name: score for name, score in reading.scores.items() if score is not None}
        if self.facts:
            row[self.kind] = row.get(self.kind, {}) | self.facts
        return row


@dataclass
class Measurements:
    """In the order in which they were last asked for."""

    by_key: dict[str, Measurement] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Measurement]:
        return iter(self.by_key.values())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            by_key = from_json(dict[str, Measurement], read_json(path))
            for measurement in by_key.values():
                measurement.epochs = {int(epoch): reading for epoch, reading in measurement.epochs.items()}
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is damaged: restore it, or delete it to keep what metrics.jsonl shows") from error
        return cls(by_key)

    def save(self, path: Path) -> None:
        write_json(path, to_json(self.by_key))

    def ask(self, key: str, kind: str, facts: dict[str, Any]) -> Measurement:
        """The measurement under this key, which may be empty. It becomes the latest."""
        self.by_key[key] = self.by_key.pop(key, Measurement(key, kind, facts))
        return self.by_key[key]

    def discard_after(self, epoch: int) -> None:
        """Later epochs are about to be trained again, and on a GPU not to the same bits."""
        for measurement in self:
            measurement.epochs = {number: found for number, found in measurement.epochs.items() if number <= epoch}

    def latest_keys(self) -> list[str]:
        return list({measurement.kind: measurement.key for measurement in self if measurement.epochs}.values())

    def at(self, epoch: int, keys: Collection[str] | None = None) -> dict[str, Measurement]:
        """Of each kind, the latest that has this epoch."""
        chosen = [measurement for measurement in self if keys is None or measurement.key in keys]
        return {measurement.kind: measurement for measurement in chosen if epoch in measurement.epochs}

    def added_to(self, rows: Sequence[Row], keys: Collection[str] | None = None) -> list[Row]:
        """The rows of training, with these measurements and no others."""
        shown = []
        for row in rows:
            shown.append({key: row[key] for key in TRAINING_KEYS if key in row})
            for measurement in self.at(row["epoch"], keys).values():
                shown[-1] |= measurement.in_row(row["epoch"])
        return shown
