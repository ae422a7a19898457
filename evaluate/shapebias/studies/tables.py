"""An experiment's numbers: a summary for each setting, and every epoch of every run for the CSV."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from shapebias.evaluation.table_files import Line, Quantity
from shapebias.measures.table import Metric, Prominence, metrics
from shapebias.studies.inspections import INSPECTIONS
from shapebias.studies.state import DONE, Record
from shapebias.studies.study import Experiment

START = "before training"
REPEATS = ("seed", "fold")  # the only axes that are averaged over
# The settings that decide what is measured before training.
OF_THE_START = ("stem", "size", "normalise", "pretrained", "init", "label", "shots")

Heading = dict[str, str]


def _metrics_of(experiment: Experiment, least: Prominence) -> Sequence[Metric]:
    if experiment.heading.inspection:
        return INSPECTIONS[experiment.heading.inspection].metrics
    if any(cell.config.shots for cell in experiment.cells):
        return [replace(m, label="base accuracy") if m.key == "val_accuracy" else m for m in metrics(least)]
    return metrics(least)


def _spread(metric: Metric, rows: Sequence[dict[str, Any]]) -> Quantity | str:
    values = [value for row in rows if (value := metric.value(row)) is not None]
    if not values:
        return ""
    style = metric.format.replace("d", ".0f")
    if len(values) == 1:
        return Quantity(values[0], style, metric.interval(rows[0]))
    return Quantity(fmean(values), style, deviation=stdev(values))


def _grouped(records: Sequence[Record], heading_of: Callable[[Record], Heading]) -> list[tuple[Heading, list[Record]]]:
    groups: dict[tuple[tuple[str, str], ...], list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(heading_of(record).items()), []).append(record)
    return [(dict(heading), group) for heading, group in groups.items()]


def summary(experiment: Experiment, records: list[Record], labels: dict[str, str]) -> list[Line]:
    """The last epoch's mean and deviation over seeds and folds, and then each model before training."""
    axes = ["model", *(axis for axis in experiment.axes if axis not in ("data", "model", *REPEATS))]
    shown, done = _metrics_of(experiment, Prominence.TABLE), [record for record in records if record.state == DONE]

    def at_the_end(record: Record) -> Heading:
        return {"data": labels[record.cell.data]} | {axis: str(record.cell.value(axis)) for axis in axes}

    def at_the_start(record: Record) -> Heading:
        config = record.cell.config
        depends_on_data = config.label or config.normalise == "data"
        data = f"{labels[record.cell.data]} {START}" if depends_on_data else START
        kept = ("model", *OF_THE_START)
        return {"data": data} | {axis: str(record.cell.value(axis)) if axis in kept else "" for axis in axes}

    def line(heading: Heading, rows: Sequence[dict[str, Any]]) -> Line:
        return {
            **heading,
            "runs": Quantity(len(rows), "d"),
            **{metric.label: _spread(metric, rows) for metric in shown},
        }

    lines = [line(heading, [record.rows[-1] for record in group]) for heading, group in _grouped(done, at_the_end)]
    for heading, group in [] if experiment.heading.inspection else _grouped(done, at_the_start):
        starts = {(record.cell.config.seed, record.cell.config.fold): record.rows[0] for record in reversed(group)}
        lines.append(line(heading, list(starts.values())))
    return lines


def every_epoch(experiment: Experiment, records: list[Record], labels: dict[str, str]) -> Iterator[dict[str, Any]]:
    columns = _metrics_of(experiment, Prominence.CSV)
    for record in records:
        about = {
            "data": labels[record.cell.data],
            **record.cell.config.to_dict(),
            "run": record.folder,
            "state": record.state,
            "error": record.error,
        }
        for row in record.rows or [{}]:
            measured = {metric.key: value for metric in columns if (value := metric.value(row)) is not None}
            yield about | {"stimuli": row.get("stimuli", {}).get("name"), "epoch": row.get("epoch")} | measured
