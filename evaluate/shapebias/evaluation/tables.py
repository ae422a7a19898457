"""Results as text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shapebias.evaluation.notes import notes_on
from shapebias.evaluation.result import Result
from shapebias.evaluation.table_files import UNTRAINED, Line, Quantity, Table
from shapebias.measures.people import AccuracyScore, PeopleScore
from shapebias.measures.score import BiasScore
from shapebias.measures.table import MEASURES, Metric, Prominence, Scores, metrics
from shapebias.models.encoder import PIXELS
from synthgen.support.text import aligned, number, with_interval

BIAS_HEADER = ["model", "measure", "shape bias [95%]", "union", "shape / texture", "corrected", "same source"]
INTERVALS = "Brackets hold 95% intervals."
KNN, DECISIONS = {"knn"}, {"decision", "decision_partial"}
LEGEND = {  # each term's meaning, and the measures that bring it in
    "shape bias": ("S / (S + T), from S right shapes and T right textures. 1 is all shape, 0 all texture.", KNN),
    "K-NN": ("Each image's nearest neighbours vote. They often show the same photograph, which inflates it.", KNN),
    "source-disjoint": ("The same without such neighbours. Prefer it, and read it beside the baselines.", KNN),
    "decision": ("The model's own answer. People have 0.96.", DECISIONS),
    "union": ("S over the images that are right on either cue.", KNN),
    "corrected": ("The bias, discounted where few shapes are right.", KNN),
    "same source": ("Neighbours with the query's own shape source / texture source.", KNN),
}


class Named(NamedTuple):
    name: str
    scores: Scores
    is_twin: bool = False  # the untrained architecture of the model before it

    @property
    def title(self) -> str:
        return "  the same, untrained" if self.is_twin else self.name


def _named_scores(results: Sequence[Result]) -> list[Named]:
    """Each model with its untrained twin, and then the baselines that they share. None comes twice."""
    named, shared = list[Named](), dict[str, Scores]()
    for result in results:
        if Named(result.model, result.scores) not in named:
            named.append(Named(result.model, result.scores))
        for name, scores in result.baselines.items():
            if name == "untrained":
                if not any(other.is_twin and other.scores == scores for other in named):
                    named.append(Named(UNTRAINED + result.model, scores, is_twin=True))
            elif name == PIXELS.name and result.stimuli and result.stimuli.size:
                shared[f"baseline: {name}, {result.stimuli.size} px"] = scores
            else:
                shared[f"baseline: {name}"] = scores

    def is_a_model(scores: Scores) -> bool:
        return any(all(result.scores.get(name) == score for name, score in scores.items()) for result in results)

    return [*named, *(Named(name, scores) for name, scores in shared.items() if not is_a_model(scores))]


def _legend(results: Sequence[Result]) -> str:
    measures = {name for result in results for name in result.biases}
    terms = [[term, meaning] for term, (meaning, needs) in LEGEND.items() if measures & needs]
    return aligned(terms) if terms else ""


def _bias_rows(title: str, scores: Scores) -> Iterator[list[str]]:
    for name, measure in MEASURES.items():
        score = scores.get(name)
        if isinstance(score, BiasScore):
            knn = scores[name] if name == "knn" else None
            yield [
                title,
                measure.label,
                with_interval(score.shape_bias, score.interval),
                number(score.shape_bias_union),
                f"{score.shape_correct} / {score.texture_correct}",
                number(score.accuracy_corrected),
                f"{knn.same_shape_source:.0%} / {knn.same_texture_source:.0%}" if knn else "",
            ]
            title = ""


def _bias_table(named: Sequence[Named]) -> str:
    rows = [row for found in named for row in _bias_rows(found.title, found.scores)]
    return aligned([BIAS_HEADER, *rows]) if rows else ""


def _quantity(metric: Metric, scores: Scores) -> Quantity | str:
    value = metric.value(scores)
    return "" if value is None else Quantity(value, metric.format, metric.interval(scores))


def _other_table(named: Sequence[Named]) -> str:
    """Of every measure that the other two lack."""
    others = [
        measure
        for measure in MEASURES.values()
        if not issubclass(measure.returns, BiasScore | PeopleScore | AccuracyScore)
    ]
    columns = [metric for measure in others for metric in measure.metrics if metric.prominence >= Prominence.TABLE]
    columns = [metric for metric in columns if any(metric.value(found.scores) is not None for found in named)]
    rows = []
    for found in named:
        cells = [str(_quantity(metric, found.scores)) for metric in columns]
        if any(cells):
            rows.append([found.title, *cells])
    return aligned([["model", *(metric.label for metric in columns)], *rows]) if rows else ""


def _people_rows(model: str, found: PeopleScore) -> tuple[list[str], list[str]]:
    """The model's, and people's own."""
    return [
        model,
        with_interval(found.accuracy, found.accuracy_interval),
        with_interval(found.error_consistency, found.interval),
    ], [
        "people, with each other",
        with_interval(found.human_accuracy, found.human_accuracy_interval),
        with_interval(found.human_error_consistency, found.human_interval),
    ]


def _people_table(results: Sequence[Result]) -> str:
    rows, theirs = [], list[list[str]]()
    for result in results:
        if people := result.scores.get("people"):
            own, *theirs = _people_rows(result.model, people)
            rows.append(own)
        elif accuracy := result.scores.get("accuracy"):
            rows.append([result.model, with_interval(accuracy.accuracy, accuracy.interval), ""])
    header = ["model", "accuracy [95%]", "error consistency [95%]" if theirs else ""]
    distinct = dict.fromkeys(map(tuple, rows))
    return aligned([header, *distinct, *theirs]) if rows else ""


def _table_of_one_set(results: Sequence[Result]) -> str:
    named = _named_scores(results)
    notes = dict.fromkeys(note for result in results for note in notes_on(result))
    return "\n\n".join(
        filter(None, [_bias_table(named), _people_table(results), _other_table(named), "\n".join(notes)])
    )


def _by_set(results: Sequence[Result], sets: int) -> list[Sequence[Result]]:
    """Each model has a result on each of `sets` sets of stimuli, one after another."""
    return [results[first::sets] for first in range(sets)]


def evaluation_table(results: Sequence[Result], sets: int = 1) -> str:
    parts = _by_set(results, sets)
    texts = list(map(_table_of_one_set, parts))
    if sets > 1:
        headings = [f"== {part[0].protocol.get('stimuli', 'probe')} ==" for part in parts]
        texts = [f"{heading}\n{text}" for heading, text in zip(headings, texts, strict=True)]
    return "\n\n".join(filter(None, [*texts, _legend(results)]))


def paper_table(results: Sequence[Result], sets: int = 1) -> Table:
    """A line for each model and baseline on each set, with the headline metrics and all that have an interval."""
    shown = [metric for metric in metrics() if metric.interval_key or metric.prominence == Prominence.HEADLINE]
    lines: list[Line] = []
    for part in _by_set(results, sets):
        stimuli = part[0].protocol.get("stimuli", "") if sets > 1 else ""
        for found in _named_scores(part):
            numbers = {metric.label: _quantity(metric, found.scores) for metric in shown}
            lines.append({"model": found.name, "stimuli": stimuli, **numbers})
    notes = dict.fromkeys(note for result in results for note in notes_on(result))
    return Table(lines, [INTERVALS, *notes])
