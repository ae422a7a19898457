"""The one table of measures and their metrics. `eval`, `train`, `compare`, studies and reports all read it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from statistics import harmonic_mean
from typing import Any, TypeVar

from shapebias.measures.accuracy import packed
from shapebias.measures.decision import DecisionScore, PartialDecisionScore
from shapebias.measures.embedded import Embedded, EmbeddedSplits, EmbeddedStimuli, EmbeddedValidation
from shapebias.measures.knn import KnnScore
from shapebias.measures.people import AccuracyScore, PeopleScore, accuracy_score, people_score
from shapebias.measures.values import NOT_IN_JSON
from synthgen.support.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Scores = dict[str, Any]  # by the measure's name: a number or a dataclass


class Prominence(IntEnum):
    """Each level is also shown wherever those below it are."""

    CSV = 0
    TABLE = 1
    HEADLINE = 2  # in progress lines, curves and TensorBoard


def _found_at(key: str, scores: Any) -> Any:
    for part in key.split("."):
        scores = scores.get(part) if isinstance(scores, Mapping) else getattr(scores, part, None)
    return scores


@dataclass(frozen=True)
class Metric:
    """One number. Its key is its measure's name, and then the field if the measure gives several."""

    key: str
    label: str
    format: str = ".3f"
    prominence: Prominence = Prominence.HEADLINE
    panel: str = ""  # metrics with the same panel share an axis of a run's curves
    interval_key: str = ""

    def value(self, scores: Mapping[str, Any]) -> Any:
        """From typed scores, or from their JSON. None where it was not measured."""
        return _found_at(self.key, scores)

    def interval(self, scores: Mapping[str, Any]) -> Sequence[float] | None:
        return _found_at(self.interval_key, scores)

    def series(self, rows: Sequence[Mapping[str, Any]]) -> dict[int, Any]:
        return {row["epoch"]: value for row in rows if (value := self.value(row)) is not None}


@dataclass(frozen=True)
class Measure:
    name: str
    label: str
    takes: type[Embedded]
    function: Callable[[Any], Any]  # gives None where it doesn't apply
    metrics: Sequence[Metric]
    returns: type = float


@dataclass(frozen=True, kw_only=True)
class ProbeScore:
    top1: float  # the paper's 2-epoch probe
    converged_top1: float
    knn_top1: float
    answers: str | None = field(default=None, compare=False, repr=False, metadata=NOT_IN_JSON)  # the converged probe's


def _probe(splits: EmbeddedSplits) -> ProbeScore:
    from shapebias.measures import probe  # it needs torch

    right = probe.converged_probe(splits.train, splits.val, splits.classes)
    return ProbeScore(
        top1=probe.paper_probe(splits.train, splits.val, splits.classes),
        converged_top1=float(right.mean()),
        knn_top1=probe.knn_accuracy(splits.train, splits.val),
        answers=packed(right),
    )


def _harmonic_mean(found: EmbeddedValidation) -> float | None:
    return None if found.novel_accuracy is None else float(harmonic_mean([found.accuracy, found.novel_accuracy]))


BIAS, DECISION_BIAS, ACCURACY = "shape bias, S / (S + T)", "decision shape bias", "top-1 accuracy"


def _knn(name: str, label: str, short: str) -> Measure:
    def score(found: EmbeddedStimuli) -> KnnScore | None:
        return found.neighbours[name].score() if found.neighbours else None

    metrics = [
        Metric(f"{name}.shape_bias", f"{short} bias", panel=BIAS, interval_key=f"{name}.interval"),
        Metric(f"{name}.shape_bias_union", f"{short} bias (union)", prominence=Prominence.TABLE),
        Metric(f"{name}.shape_correct", f"{short} shape votes", "d", Prominence.CSV),
        Metric(f"{name}.texture_correct", f"{short} texture votes", "d", Prominence.CSV),
    ]
    return Measure(name, label, EmbeddedStimuli, score, metrics, KnnScore)


def _decision(name: str, returns: type, note: str = "") -> Measure:
    def score(found: EmbeddedStimuli) -> DecisionScore | None:
        return found.decision_bias if type(found.decision_bias) is returns else None

    suffix = f" ({note})" if note else ""
    metrics = [
        Metric(f"{name}.shape_match", f"shape match{suffix}", prominence=Prominence.TABLE),
        Metric(f"{name}.texture_match", f"texture match{suffix}", prominence=Prominence.TABLE),
        Metric(f"{name}.shape_bias", f"decision bias{suffix}", panel=DECISION_BIAS, interval_key=f"{name}.interval"),
    ]
    return Measure(name, f"decision, {note}" if note else "decision", EmbeddedStimuli, score, metrics, returns)


def _accuracy(found: EmbeddedStimuli) -> AccuracyScore | None:
    return accuracy_score(found.decisions, found.cues) if found.decisions and not found.cues.conflict else None


def _people(found: EmbeddedStimuli) -> PeopleScore | None:
    return people_score(found.decisions.categories, found.people) if found.decisions and found.people else None


def _validation(name: str, label: str, function: Callable[[EmbeddedValidation], float | None]) -> Measure:
    return Measure(name, label, EmbeddedValidation, function, [Metric(name, label, panel=ACCURACY)])


_PROBE_METRICS = [
    Metric("probe.top1", "2-epoch probe", panel=ACCURACY),
    Metric("probe.converged_top1", "converged probe", panel=ACCURACY),
    Metric("probe.knn_top1", "K-NN accuracy", panel=ACCURACY),
]
_ACCURACY_METRICS = [
    Metric("accuracy.accuracy", "accuracy on the stimuli", panel=ACCURACY, interval_key="accuracy.interval")
]
_PEOPLE_METRICS = [
    Metric(
        "people.error_consistency", "error consistency", prominence=Prominence.TABLE, interval_key="people.interval"
    ),
    Metric(
        "people.accuracy",
        "accuracy on what people saw",
        prominence=Prominence.CSV,
        interval_key="people.accuracy_interval",
    ),
]
_BUILT_IN = [
    _validation("val_accuracy", "validation accuracy", lambda found: found.accuracy),
    _validation("novel_accuracy", "novel accuracy (few-shot)", lambda found: found.novel_accuracy),
    _validation("harmonic_mean", "harmonic mean", _harmonic_mean),
    _knn("knn", "K-NN", "K-NN"),
    _knn("knn_source_disjoint", "K-NN, source-disjoint", "source-disjoint"),
    _decision("decision", DecisionScore),
    _decision("decision_partial", PartialDecisionScore, "some categories"),
    Measure("accuracy", "accuracy", EmbeddedStimuli, _accuracy, _ACCURACY_METRICS, AccuracyScore),
    Measure("people", "error consistency", EmbeddedStimuli, _people, _PEOPLE_METRICS, PeopleScore),
    Measure("probe", "probe", EmbeddedSplits, _probe, _PROBE_METRICS, ProbeScore),
]
MEASURES = {measure.name: measure for measure in _BUILT_IN}

# Metrics that no measure of embeddings gives.
LOSS = Metric("loss", "loss")
ATTENTION = [
    Metric("entropy", "entropy (1 is uniform)"),
    Metric("figure_attention", "attention on the figure"),
    Metric("figure_area", "area of the figure"),
]
SPREAD = [
    Metric("vendi", "Vendi score"),
    Metric("frechet", "Frechet distance"),
    Metric("precision", "precision"),
    Metric("recall", "recall"),
]
# The other keys of a result, and of a row of metrics.
RESERVED = ("model", "protocol", "baselines", "outcomes", "epoch", "loss", "images_per_second", "stimuli")


def metrics(least: Prominence = Prominence.CSV) -> list[Metric]:
    every = [LOSS, *(metric for measure in MEASURES.values() for metric in measure.metrics)]
    return [metric for metric in every if metric.prominence >= least]


def metric(key: str) -> Metric:
    return next(found for found in metrics() if found.key == key)


def measures_of(kind: str) -> list[Measure]:
    return [measure for measure in MEASURES.values() if measure.takes.kind == kind]


def outside_measures() -> list[Measure]:
    return list(MEASURES.values())[len(_BUILT_IN) :]


def apply_measures(embedded: Embedded, only: Collection[str] | None = None) -> Scores:
    """Every measure that takes this kind of input, or just those named. Those that don't apply are left out."""
    chosen = [measure for measure in measures_of(embedded.kind) if only is None or measure.name in only]
    scores = {measure.name: measure.function(embedded) for measure in chosen}
    return {name: score for name, score in scores.items() if score is not None}


def register_measure(
    name: str, label: str, *, takes: type[Embedded] = EmbeddedStimuli, metrics: Sequence[Metric] = ()
) -> Callable[[Function], Function]:
    """A decorator for a function that gives a number. One that gives a dataclass lists its fields as `metrics`."""
    if not name.isidentifier() or name in RESERVED or any(name == measure.name for measure in _BUILT_IN):
        raise InputError(f"{name!r} can't name a measure: choose a new name of letters, digits and underscores")

    def register(function: Function) -> Function:
        MEASURES[name] = Measure(name, label, takes, function, metrics or [Metric(name, label)])
        return function

    return register
