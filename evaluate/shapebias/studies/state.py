"""What has become of a study's cells. Reading it needs no lock, so it works while the study runs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

from shapebias.measures.table import metric
from shapebias.runs.folder import Run
from shapebias.runs.measurements import Measurements, Row
from shapebias.runs.released import decays_every_parameter
from shapebias.studies.index import Entry, Index
from shapebias.studies.inputs import Inputs
from shapebias.studies.released import UNCHECKED, released_entry, released_samples, with_released_stand_ins
from shapebias.studies.study import Cell, Experiment, Study, distinct_cells
from synthgen.support.errors import InputError
from synthgen.support.text import aligned, first_few

DONE, STARTED, PENDING, FAILED = STATES = ("done", "started", "pending", "failed")
MEASURED_LATE = "Some runs were measured after training, and so only at their start and where they kept weights."
DECAYED = "Some runs were begun by shapebias 0.1.0, whose weight decay reached norms and biases too."


@dataclass(frozen=True)
class Record:
    """A cell's results: only the measurements that it asked for, at the epochs that it asked for."""

    cell: Cell
    state: str
    folder: str = ""
    error: str = ""
    rows: Sequence[Row] = ()
    caveats: tuple[str, ...] = ()
    measurements: Sequence[str] = ()  # their keys

    def series(self, key: str) -> dict[int, float]:
        return metric(key).series(self.rows)

    def final(self, key: str) -> float | None:
        return self.series(key).get(self.cell.config.epochs) if self.state == DONE else None

    def converged(self, key: str) -> float | None:
        """The mean over the second half of a finished run."""
        late = [value for epoch, value in self.series(key).items() if 2 * epoch >= self.cell.config.epochs]
        return fmean(late) if late and self.state == DONE else None


class _Stored(NamedTuple):
    rows: list[Row]
    measurements: Measurements
    saved_epoch: int | None
    decays_everything: bool


def _read_run(run: Run) -> _Stored:
    saved_epoch, rows = run.saved_epoch(), run.metrics()  # in the reverse of the order that training writes them
    decays_everything = bool(rows) and decays_every_parameter(run.config["identity"])
    return _Stored(rows, run.measurements(rows), saved_epoch, decays_everything)


def _record_of_run(cell: Cell, entry: Entry, stored: _Stored) -> Record:
    last, measurements = cell.config.epochs, stored.measurements
    keys = measurements.latest_keys() if entry.measurements is None else entry.measurements
    due = {row["epoch"] for row in stored.rows if cell.monitoring.is_due(row["epoch"], last)}
    rows = [measurements.added_to([row], keys if row["epoch"] in due else ())[0] for row in stored.rows]
    measured = [measurements.by_key[key].epochs.keys() if key in measurements.by_key else set() for key in keys]
    is_done = bool(rows) and stored.saved_epoch == last and all(last in epochs for epochs in measured)
    state = FAILED if entry.error else DONE if is_done else STARTED if rows else PENDING
    caveats = [DECAYED] if stored.decays_everything else []
    if is_done and not all(due <= epochs for epochs in measured):
        caveats.append(MEASURED_LATE)
    return Record(cell, state, entry.folder, entry.error, rows, tuple(caveats), keys)


class Snapshot:
    """A study as it stands, for its manifest and its inputs as they are now. Each run is read once."""

    def __init__(
        self, study: Study, experiments: dict[str, Experiment] | None = None, *, keeps_copies: bool = True
    ) -> None:
        """Without `experiments`: the main ones, and the controls that have been asked for.

        With `keeps_copies`, a study that was given no local copies has those of its last run.
        """
        self.index, self._released = Index.load(study.folder)
        if keeps_copies and not study.copies:
            study = study.using({name: path for name, path in self.index.copies.items() if name in study.datasets})
        self.study = with_released_stand_ins(self._released, study)
        self.inputs = Inputs(self.study, self.index.checksums)
        self.samples = self.index.datasets | released_samples(self._released)
        self.experiments = experiments or self._begun()
        self._stored = cache(lambda folder: _read_run(Run(study.folder / folder)))
        found = {cell: self._record(cell) for cell in distinct_cells(self.experiments.values())}
        self.records = {name: [found[cell] for cell in wanted.cells] for name, wanted in self.experiments.items()}

    def sample_key(self, name: str) -> str:
        return self.study.datasets[name].key if self._released else self.inputs.stamp(name).checksum

    def _entry(self, cell: Cell) -> Entry | None:
        if self._released:
            return released_entry(self._released, self.study, cell)
        return self.index.runs.get(self.inputs.key(cell))

    def _begun(self) -> dict[str, Experiment]:
        return {
            name: experiment
            for name, experiment in self.study.experiments.items()
            if not experiment.heading.control or all(map(self._entry, experiment.cells))
        }

    def _record(self, cell: Cell) -> Record:
        entry = self._entry(cell)
        if entry is None:
            return Record(cell, PENDING)
        if not entry.folder:
            return Record(cell, FAILED, error=entry.error)
        if entry.values is not None:
            record = Record(cell, DONE, entry.folder, rows=[entry.values])
        else:
            try:
                record = _record_of_run(cell, entry, self._stored(entry.folder))
            except InputError as damage:
                return Record(cell, FAILED, entry.folder, str(damage))
        if self._released:
            return replace(record, caveats=(*record.caveats, UNCHECKED))
        absent = [
            f"{path} is not here, so these results are of what it last held." for path in self.inputs.absent(cell)
        ]
        return replace(record, caveats=(*record.caveats, *absent))

    def distinct_runs(self) -> list[Record]:
        """A run that experiments share counts once, in the state of the cell that is furthest behind."""
        records = [record for group in self.records.values() for record in group]
        by_run: dict[str, list[Record]] = {}
        for record in records:
            by_run.setdefault(record.cell.run_key, []).append(record)
        return [max(cells, key=lambda record: STATES.index(record.state)) for cells in by_run.values()]

    def status(self) -> dict[str, Any]:
        runs = self.distinct_runs()
        return {
            "folder": str(self.study.folder),
            "runs": _counts(runs),
            "experiments": {name: _counts(group) for name, group in self.records.items()},
            "failures": [{"run": run.cell.describe(), "error": run.error} for run in runs if run.state == FAILED],
            "caveats": caveats_of(record for group in self.records.values() for record in group),
        }


def _counts(records: Iterable[Record]) -> dict[str, int]:
    return dict.fromkeys(STATES, 0) | Counter(record.state for record in records)


def caveats_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(caveat for record in records for caveat in record.caveats))


def study_status(study: Study) -> dict[str, Any]:
    """How many runs are in each state, and what went wrong."""
    return Snapshot(study).status()


def failure_lines(status: dict[str, Any]) -> Iterator[str]:
    """One line for each cause."""
    by_cause: dict[str, list[str]] = {}
    for failure in status["failures"]:
        by_cause.setdefault(failure["error"], []).append(failure["run"])
    for cause, runs in by_cause.items():
        yield f"{first_few(runs, 1)} failed: {cause}"


def status_table(status: dict[str, Any]) -> str:
    counted = [*status["experiments"].items(), ("distinct runs", status["runs"])]
    rows = [[name, *map(str, counts.values())] for name, counts in counted]
    return "\n".join([aligned([[status["folder"], *STATES], *rows]), *status["caveats"], *failure_lines(status)])
