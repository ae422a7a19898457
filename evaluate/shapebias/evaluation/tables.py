"""Results as text."""

from collections.abc import Iterator, Sequence

from shapebias.evaluation.notes import notes_on
from shapebias.evaluation.result import Result
from shapebias.measures.people import AccuracyScore, PeopleScore
from shapebias.measures.score import BiasScore
from shapebias.measures.table import MEASURES, Prominence, Scores
from shapebias.models.encoder import PIXELS
from synthgen.support.text import aligned, number

BIAS_HEADER = ["model", "measure", "shape bias [95%]", "union", "shape / texture", "corrected", "same source"]


def with_interval(value: float | None, interval: Sequence[float] | None, style: str = ".3f") -> str:
    return number(value, style) + (f" [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else "")


def _named_scores(results: Sequence[Result]) -> list[tuple[str, Scores]]:
    """Each model with its untrained twin, and then once each baseline that they share."""
    named, shared = [], {}
    for result in results:
        named.append((result.model, result.scores))
        for name, scores in result.baselines.items():
            if name == "untrained":
                named.append(("  the same, untrained", scores))
            elif name == PIXELS.name and name != result.model and result.stimuli and result.stimuli.size:
                shared[f"baseline: {name}, {result.stimuli.size} px"] = scores
            elif name != result.model:
                shared[f"baseline: {name}"] = scores
    return [*named, *shared.items()]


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


def _bias_table(named: Sequence[tuple[str, Scores]]) -> str:
    rows = [row for title, scores in named for row in _bias_rows(title, scores)]
    return aligned([BIAS_HEADER, *rows]) if rows else ""


def _other_table(named: Sequence[tuple[str, Scores]]) -> str:
    """Of every measure that the other two lack."""
    others = [
        measure
        for measure in MEASURES.values()
        if not issubclass(measure.returns, BiasScore | PeopleScore | AccuracyScore)
    ]
    columns = [metric for measure in others for metric in measure.metrics if metric.prominence >= Prominence.TABLE]
    columns = [metric for metric in columns if any(metric.value(scores) is not None for _, scores in named)]
    rows = []
    for title, scores in named:
        cells = ["" if (value := metric.value(scores)) is None else format(value, metric.format) for metric in columns]
        if any(cells):
            rows.append([title, *cells])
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
    return aligned([header, *rows, *theirs]) if rows else ""


def _table_of_one_set(results: Sequence[Result]) -> str:
    named = _named_scores(results)
    notes = dict.fromkeys(note for result in results for note in notes_on(result))
    return "\n\n".join(
        filter(None, [_bias_table(named), _people_table(results), _other_table(named), "\n".join(notes)])
    )


def evaluation_table(results: Sequence[Result], sets: int = 1) -> str:
    """Each model has a result on each of `sets` sets of stimuli, one after another."""
    if sets == 1:
        return _table_of_one_set(results)
    parts = (results[first::sets] for first in range(sets))
    return "\n\n".join(f"== {part[0].protocol.get('stimuli', 'probe')} ==\n{_table_of_one_set(part)}" for part in parts)
