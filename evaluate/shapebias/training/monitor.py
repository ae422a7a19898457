"""Make the measurements that a run lacks. A network is measured through a copy, so this can't change it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from shapebias.data.shelf import Shelf
from shapebias.evaluation.embeddings import load_embeddings, save_embeddings
from shapebias.evaluation.heads import HeadInstrument
from shapebias.evaluation.instruments import (
    Instrument,
    StimuliInstrument,
    ValidationInstrument,
    probe_instrument,
    stimuli_instrument,
)
from shapebias.measures.embedded import Embedded, EmbeddedSplits, EmbeddedStimuli
from shapebias.measures.errors import NoScoreError
from shapebias.measures.table import apply_measures, measures_of
from shapebias.measures.values import to_json
from shapebias.models.encoder import Encoder, RememberingEncoder
from shapebias.runs.measurements import Measurement, Measurements, Reading
from shapebias.training.config import Monitoring
from shapebias.training.plan import Plan
from shapebias.training.task import Task
from synthgen.importing.catalogue import UnavailableError
from synthgen.support.progress import log


def instruments_of(plan: Plan, settings: Monitoring, shelf: Shelf) -> dict[str, Instrument]:
    """By the keys of their protocols."""
    selection = plan.data.selection
    found: list[Instrument | None] = [probe_instrument(settings, plan.input_size, shelf, plan.learnt)]
    if selection.val:
        found.insert(0, ValidationInstrument(selection.val, selection.novel, plan.network.size))
    try:
        bias = stimuli_instrument(settings, plan.input_size, shelf)
    except UnavailableError as error:
        if settings.stimuli:
            raise
        log.warning(f"Shape bias won't be logged. {error}")
    else:
        found.append(HeadInstrument.of(bias, settings, shelf) if bias and settings.head_data else bias)
    return {instrument.key(decides=bool(plan.imagenet_indices)): instrument for instrument in found if instrument}


def _probed_starts(start_key: str) -> dict[str, Reading]:
    """By protocol. Runs that begin as the same network probe it once between them."""
    return {}


def _embedded_starts(start_key: str) -> dict[str, Embedded]:
    """The same for the stimuli, whose embeddings each run keeps in its own folder."""
    return {}


@dataclass
class _Request:
    instrument: Instrument
    askers: list[Monitoring] = field(default_factory=list)


class Monitor:
    def __init__(self, task: Task, shelf: Shelf, device: str) -> None:
        self.run, self.plan, self.device = task.run, task.plan, device
        self.probed_starts = shelf.get(_probed_starts, task.plan.start_key)
        self.embedded_starts = shelf.get(_embedded_starts, task.plan.start_key)
        self.requests: dict[str, _Request] = {}
        for settings in task.monitorings:
            for key, instrument in instruments_of(task.plan, settings, shelf).items():
                self.requests.setdefault(key, _Request(instrument)).askers.append(settings)

    def ask(self, measurements: Measurements) -> Measurements:
        """Make ours the latest, and so those that the run's rows show."""
        for key, request in self.requests.items():
            measurements.ask(key, request.instrument.kind, request.instrument.facts())
        return measurements

    def _lacking(self, measurements: Measurements, epoch: int) -> Iterator[tuple[Measurement, list[str]]]:
        """Each measurement that is due, with the measures that it has not been given."""
        for key, request in self.requests.items():
            measurement = measurements.by_key[key]
            reading = measurement.epochs.get(epoch, Reading())
            names = [measure.name for measure in measures_of(measurement.kind) if measure.name not in reading.scores]
            is_due = any(asker.is_due(epoch, self.plan.epochs) for asker in request.askers)
            if names and is_due and not reading.not_measured:
                yield measurement, names

    def _stored_embeddings(self, measurement: Measurement, epoch: int) -> Path | None:
        name = measurement.epochs.get(epoch, Reading()).embeddings
        return self.run.folder / name if name and (self.run.folder / name).is_file() else None

    def _epochs_with_weights(self) -> set[int]:
        """The start can be built again from its seed."""
        return {0, *self.run.kept_epochs()}

    def _encoder_at(self, epoch: int) -> Encoder:
        encoder = self.run.encoder(epoch) if epoch else self.plan.encoder_of(self.plan.initial_network())
        return RememberingEncoder.of(encoder)

    def _embed(self, measurement: Measurement, epoch: int, encoder: Encoder) -> Embedded:
        shared = self.embedded_starts if not epoch and measurement.kind == EmbeddedStimuli.kind else {}
        if measurement.key not in shared:
            shared[measurement.key] = self.requests[measurement.key].instrument.embed(encoder, self.device)
        return shared[measurement.key]

    def can_add(self, measurements: Measurements, epochs: int) -> Iterator[tuple[int, Measurement, list[str]]]:
        """What is lacking in the first `epochs`, and can be made from kept weights or stored embeddings."""
        kept = self._epochs_with_weights()
        for epoch in range(epochs):
            for measurement, names in self._lacking(measurements, epoch):
                if epoch in kept or self._stored_embeddings(measurement, epoch):
                    yield epoch, measurement, names

    def _embeddings_path(self, measurements: Measurements, key: str, epoch: int) -> Path:
        first = self.run.first_embeddings_path(epoch)
        others = [other.epochs[epoch] for other in measurements if other.key != key and epoch in other.epochs]
        is_taken = any(reading.embeddings == first.name for reading in others)
        return first.with_stem(f"{first.stem}-{key}") if is_taken else first

    def _add(
        self, measurements: Measurements, key: str, epoch: int, names: list[str], embed: Callable[[], Embedded]
    ) -> None:
        measurement, instrument = measurements.by_key[key], self.requests[key].instrument
        reading = measurement.epochs.get(epoch, Reading())
        try:
            embedded = embed()
            scores = apply_measures(embedded, names)
        except NoScoreError as error:
            log.warning(f"Epoch {epoch} can't be measured: {error}")
            reading.not_measured = str(error)
        else:
            reading.scores |= {name: to_json(scores.get(name)) for name in names}
            if "probe" in scores:
                reading.answers = scores["probe"].answers
            if (
                isinstance(instrument, StimuliInstrument)
                and isinstance(embedded, EmbeddedStimuli)
                and not reading.embeddings
            ):
                path = self._embeddings_path(measurements, key, epoch)
                save_embeddings(embedded.embeddings, instrument.stimuli, path)
                reading.embeddings = path.name
        measurement.epochs[epoch] = reading

    def measure(self, measurements: Measurements, epoch: int, encoder: Encoder) -> None:
        """The network in training, at the end of an epoch."""
        encoder = RememberingEncoder.of(encoder)
        for measurement, names in self._lacking(measurements, epoch):
            shared = self.probed_starts if not epoch and measurement.kind == EmbeddedSplits.kind else {}
            if measurement.key not in shared:
                embed = partial(self._embed, measurement, epoch, encoder)
                self._add(measurements, measurement.key, epoch, names, embed)
                shared[measurement.key] = measurement.epochs[epoch]
            measurement.epochs[epoch] = shared[measurement.key]

    def catch_up(self, measurements: Measurements, epochs: int) -> Iterator[int]:
        """Add what `can_add` finds, and yield the epoch after each addition."""
        kept, encoder_at = self._epochs_with_weights(), lru_cache(1)(self._encoder_at)

        def embed(measurement: Measurement, epoch: int) -> Embedded:
            if epoch not in kept and (path := self._stored_embeddings(measurement, epoch)):
                embeddings, cues, _ = load_embeddings(path)
                return EmbeddedStimuli(embeddings, cues)
            return self.requests[measurement.key].instrument.embed(encoder_at(epoch), self.device)

        for epoch, measurement, names in self.can_add(measurements, epochs):
            self._add(measurements, measurement.key, epoch, names, partial(embed, measurement, epoch))
            yield epoch
