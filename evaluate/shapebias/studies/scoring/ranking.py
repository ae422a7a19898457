"""The result of `score`, read from its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from shapebias.data.downstream import Downstream, DownstreamFacts
from shapebias.measures.accuracy import accuracy_interval, difference_interval, unpacked
from shapebias.measures.embedded import EmbeddedSplits, EmbeddedStimuli
from shapebias.measures.values import to_json
from shapebias.runs.folder import Run
from shapebias.studies.state import Record, Snapshot
from synthgen.support.errors import InputError
from synthgen.support.version import VERSION

UNTRAINED = "untrained network"


@dataclass(frozen=True, kw_only=True)
class Bias:
    """Means over seeds. The stimuli are the same for each, so the interval is not narrowed."""

    shape_bias: float
    interval: list[float]
    shape_correct: float
    texture_correct: float
    n: int


@dataclass(frozen=True, kw_only=True)
class Scored:
    name: str
    right: np.ndarray  # (seeds, validation images)
    bias: Bias | None
    images: int | None = None  # that were trained on
    runs: Sequence[str] = ()
    saw_probe: bool = False  # it was trained on the probe's own dataset

    @property
    def top1(self) -> float:
        return float(self.right.mean())

    @property
    def interval(self) -> list[float]:
        return accuracy_interval(self.right)

    def is_above(self, other: "Scored") -> bool:
        return difference_interval(self.right, other.right)[0] > 0


@dataclass(frozen=True, kw_only=True)
class Protocol:
    recipe: str
    model: str
    objective: str
    steps: int
    augment: str
    seeds: list[int]
    probe: DownstreamFacts
    probe_holdout: bool
    stimuli: dict[str, Any] | None
    training: dict[str, Any]  # every setting
    program_version: str = VERSION


@dataclass(kw_only=True)
class Ranking:
    given: list[str]  # in the user's order
    datasets: dict[str, Scored]
    untrained: Scored
    photographs: Scored | None
    protocol: Protocol
    plot: Path | None = None

    @property
    def best_first(self) -> list[Scored]:
        return sorted(self.datasets.values(), key=lambda found: -found.top1)

    def beaten_by(self, scored: Scored) -> list[Scored] | None:
        """The datasets that are clearly below it. One seed can't say."""
        if len(self.protocol.seeds) < 2:
            return None
        return [other for other in self.best_first if scored.is_above(other)]

    def _line(self, scored: Scored) -> dict[str, Any]:
        beaten = self.beaten_by(scored)
        return {
            "data": scored.name,
            "rank": [found.name for found in self.best_first].index(scored.name) + 1,
            "top1": scored.top1,
            "interval": scored.interval,
            "top1_by_seed": scored.right.mean(1),
            "clearly_above": None if beaten is None else [other.name for other in beaten],
            "untrained_top1": self.untrained.top1,
            "photographs_top1": self.photographs.top1 if self.photographs else None,
            "knn_source_disjoint": scored.bias,
            "images": scored.images,
            "saw_probe": scored.saw_probe,
            "runs": scored.runs,
            "plot": str(self.plot),
            "protocol": self.protocol,
        }

    def to_json(self) -> list[dict[str, Any]]:
        return [to_json(self._line(self.datasets[name])) for name in self.given]


def _bias_of(rows: Sequence[Mapping[str, Any]]) -> Bias | None:
    scores = [row["knn_source_disjoint"] for row in rows if "knn_source_disjoint" in row]
    scores = [found for found in scores if found["shape_bias"] is not None]
    if not scores:
        return None
    means = {key: fmean(found[key] for found in scores) for key in ("shape_bias", "shape_correct", "texture_correct")}
    interval = np.mean([found["interval"] for found in scores], 0).tolist()
    return Bias(**means, interval=interval, n=scores[0]["n"])


def _answers(run: Run, record: Record, epoch: int) -> np.ndarray:
    probe = run.measurements().at(epoch, record.measurements)[EmbeddedSplits.kind]
    reading = probe.epochs[epoch]
    if reading.answers is None:
        cause = reading.not_measured or "its probe's answers are gone: delete that folder, and score again"
        raise InputError(f"{run.folder}, which was trained on {record.cell.data}, has no score: {cause}")
    return unpacked(reading.answers, probe.facts["val_images"])


def ranking_of(
    snapshot: Snapshot, given: list[str], photographs: str | None, recipe: str, downstream: Downstream
) -> Ranking:
    (records,) = snapshot.records.values()

    def runs_of(name: str) -> list[tuple[Run, Record]]:
        return [(Run(snapshot.study.folder / record.folder), record) for record in records if record.cell.data == name]

    def scored(name: str, runs: list[tuple[Run, Record]], epoch: int, /, **more: Any) -> Scored:
        right = np.stack([_answers(run, record, epoch) for run, record in runs])
        return Scored(name=name, right=right, bias=_bias_of([record.rows[epoch] for _, record in runs]), **more)

    def trained(name: str) -> Scored:
        runs = runs_of(name)
        data, folders = runs[0][0].config["data"], [str(run.folder) for run, _ in runs]
        saw_probe = data["dataset"] == downstream.train.manifest.checksum
        return scored(name, runs, config.epochs, images=data["images"], runs=folders, saw_probe=saw_probe)

    first, config = runs_of(given[0]), records[0].cell.config
    protocol = Protocol(
        recipe=recipe,
        model=first[0][0].config["train"]["model"],
        objective=config.objective_name,
        steps=config.steps or 0,
        augment=str(config.augment),
        seeds=[record.cell.config.seed for _, record in first],
        probe=downstream.facts,
        probe_holdout=records[0].cell.monitoring.probe_holdout,
        stimuli=records[0].rows[0].get(EmbeddedStimuli.kind),
        training={key: value for key, value in config.to_dict().items() if key != "seed"},
    )
    return Ranking(
        given=given,
        datasets={name: trained(name) for name in given},
        untrained=scored(UNTRAINED, first, 0),
        photographs=trained(photographs) if photographs else None,
        protocol=protocol,
    )
