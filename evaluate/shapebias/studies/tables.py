"""An experiment's numbers: a summary for each setting, and every epoch of every run for the CSV."""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

from shapebias.studies.manifest import Experiment
from shapebias.studies.state import DONE, Record

METRICS = {
    "loss": "loss",
    "val_accuracy": "validation accuracy",
    "novel_accuracy": "novel accuracy (few-shot)",
    "harmonic_mean": "harmonic mean",
    "decision.shape_match": "shape match",
    "decision.texture_match": "texture match",
    "decision.shape_bias": "decision bias",
    "decision_partial.shape_match": "shape match (some categories)",
    "decision_partial.texture_match": "texture match (some categories)",
    "decision_partial.shape_bias": "decision bias (some categories)",
    "knn.shape_bias": "K-NN bias",
    "knn.shape_bias_union": "K-NN bias (union)",
    "knn_source_disjoint.shape_bias": "source-disjoint bias",
    "probe.top1": "2-epoch probe",
    "probe.converged_top1": "converged probe",
    "probe.knn_top1": "K-NN accuracy",
}
ATTENTION = {
    "entropy": "entropy (1 is uniform)",
    "figure_attention": "attention on the figure",
    "figure_area": "area of the figure",
}
CSV_METRICS = (*METRICS, "knn_source_disjoint.shape_bias_union", "knn.shape_correct", "knn.texture_correct", *ATTENTION)


def _spread(values: list[float | None]) -> str:
    found = [value for value in values if value is not None]
    return f"{fmean(found):.3f}" + (f" ± {stdev(found):.3f}" if len(found) > 1 else "") if found else ""


def summary(experiment: Experiment, records: list[Record], labels: dict[str, str]) -> list[dict[str, str]]:
    """The last epoch's mean and deviation over seeds and folds, and then each model before training."""
    axes = ["data", "model", *(axis for axis in experiment.axes if axis not in ("data", "model", "seed", "fold"))]
    groups: dict[tuple[str, ...], list[Record]] = {}
    for record in records:
        if record.state == DONE:
            groups.setdefault(
                (labels[record.cell.data], *(str(record.cell.value(axis)) for axis in axes[1:])), []
            ).append(record)
    if experiment.heading.figure == "attention":
        return [
            dict(zip(axes, key, strict=True)) | {t: _spread([group[0].rows[0][m]]) for m, t in ATTENTION.items()}
            for key, group in groups.items()
        ]
    names = METRICS | ({"val_accuracy": "base accuracy"} if any(record.cell.config.shots for record in records) else {})
    rows = [
        dict(zip(axes, key, strict=True))
        | {"runs": str(len(group))}
        | {title: _spread([r.final(m) for r in group]) for m, title in names.items()}
        for key, group in groups.items()
    ]
    starts: dict[tuple[str, ...], dict[Any, Record]] = {}
    for record in (record for group in groups.values() for record in group):
        config = record.cell.config
        about = (
            [labels[record.cell.data], str(config.model), f"label {config.label}"]
            if config.label
            else ["", str(config.model)]
        )
        starts.setdefault(tuple(about), {}).setdefault((config.seed, config.fold), record)
    for (data, *model), by_seed in starts.items():
        untouched = {title: _spread([r.series(m).get(0) for r in by_seed.values()]) for m, title in names.items()}
        rows.append(
            dict.fromkeys(axes, "")
            | {"data": f"{data} before training".strip(), "model": ", ".join(model), "runs": str(len(by_seed))}
            | untouched
        )
    return [{title: cell for title, cell in row.items() if any(other[title] for other in rows)} for row in rows]


def every_epoch(records: list[Record], labels: dict[str, str]) -> Iterator[dict[str, Any]]:
    for record in records:
        config, values = record.cell.config, {key: record.series(key) for key in CSV_METRICS}
        about = {
            "data": labels[record.cell.data],
            **config.to_dict(),
            "run": record.folder,
            "state": record.state,
            "error": record.error,
        }
        for epoch, row in enumerate(record.rows or [{}]):
            measured = {key: by_epoch[epoch] for key, by_epoch in values.items() if epoch in by_epoch}
            yield about | {"stimuli": row.get("stimuli", {}).get("name"), "epoch": row.get("epoch")} | measured
