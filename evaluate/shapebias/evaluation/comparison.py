"""Compare models on the same stimuli: paired differences, and whether a ranking depends on the choice of measure."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from shapebias.data.shelf import Shelf
from shapebias.data.stimuli import load_stimuli
from shapebias.evaluation.config import EvalConfig
from shapebias.evaluation.evaluate import evaluate_model
from shapebias.evaluation.evaluation import RESULT_NAME, Evaluation
from shapebias.evaluation.loading import name_for_job, require_known
from shapebias.evaluation.result import Result
from shapebias.evaluation.table_files import Line, Quantity, Table, TableFile
from shapebias.evaluation.tables import INTERVALS
from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.measures.knn import RULES
from shapebias.measures.score import FORMULAS, BiasScore, Difference, paired_difference
from shapebias.measures.table import MEASURES, Measure, measures_of, metric
from shapebias.measures.values import to_json
from shapebias.models.encoder import PIXELS
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, read_json
from synthgen.support.settings import differences
from synthgen.support.text import aligned, first_few, with_interval

SHARED_PROTOCOL = ("size", "found", "k", "names_checksum", "pixels_checksum")
RANKED_BY = "knn_source_disjoint"


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    differences: dict[str, Difference]  # by measure
    variants: int
    order_changes_under: list[str]

    def to_json(self) -> dict[str, Any]:
        values = to_json(self)
        return values | values.pop("differences")


@dataclass(frozen=True)
class Comparison:
    results: list[Result]  # from the most shape bias to the least
    pairs: list[Pair]

    @property
    def survives(self) -> bool:
        return not any(pair.order_changes_under for pair in self.pairs)

    @property
    def size_unknown_for(self) -> list[str]:
        return [result.model for result in self.results if result.protocol["size"] is None]

    def to_json(self) -> dict[str, Any]:
        return {
            "ranking": [result.model for result in self.results],
            "survives": self.survives,
            "pairs": [pair.to_json() for pair in self.pairs],
            "protocol": {key: self.results[0].protocol[key] for key in ("stimuli", *SHARED_PROTOCOL)},
            "size_unknown_for": self.size_unknown_for,
        }


def _saved(item: Any) -> Result | None:
    if isinstance(item, Evaluation):
        return item.typed
    if isinstance(item, dict):
        return Result.from_json(item)
    if isinstance(item, str | os.PathLike):
        for path in (Path(item), Path(item, RESULT_NAME)):
            if path.suffix.lower() == ".json" and path.is_file():
                return Result.from_json(read_json(path))
    return None


def _require_settings_hold(result: Result, given: dict[str, Any], shelf: Shelf, *, alone: bool) -> None:
    """A saved result can't be measured again. Where it is `alone`, no model is there for an option to apply to."""
    protocol = result.protocol
    for name, value in given.items():
        if name == "stimuli" and alone:
            holds = shelf.get(load_stimuli, value, PIXELS.size).facts.names_checksum == protocol.get("names_checksum")
        elif name in ("k", "size", "aggregate"):
            holds = protocol.get(name) in (None, value)
        else:
            holds = not alone or name in ("device", "baselines") or protocol.get(name) == value
        if not holds:
            there = f", whose {name} is {protocol[name]}" if name in protocol else ""
            raise InputError(
                f"--{name.replace('_', '-')} {value} can't apply to the saved result of {result.model}{there}: "
                "evaluate the model again, or leave it out"
            )


def _require_one_protocol(first: Result, second: Result) -> None:
    keys = list(SHARED_PROTOCOL)
    if "decision" in first.scores and "decision" in second.scores:
        keys.append("aggregate")
    ours, theirs = first.protocol, second.protocol
    # A user's own embeddings don't say what size they were made at.
    known = [key for key in keys if None not in (ours[key], theirs[key])]
    if difference := differences({key: ours[key] for key in known}, {key: theirs[key] for key in known}):
        raise InputError(
            f"{second.model} was measured under another protocol than {first.model} ({difference}): "
            "measure both with the same --stimuli, --size, --k and --aggregate"
        )


def _difference(measure: Measure, first: Result, second: Result) -> Difference | None:
    """A bias is paired image by image. Any other measure gives its first metric, without an interval."""
    ours, theirs = first.scores.get(measure.name), second.scores.get(measure.name)
    if isinstance(ours, BiasScore) and isinstance(theirs, BiasScore):
        if ours.outcomes and theirs.outcomes and ours.n == theirs.n == first.protocol["found"]:
            return paired_difference(ours.outcomes, theirs.outcomes)
        return None
    one, two = measure.metrics[0].value(first.scores), measure.metrics[0].value(second.scores)
    return None if one is None or two is None else Difference(one - two)


def _variants(result: Result) -> dict[str, float | None]:
    return {
        f"{rule}, K={k}, {formula}": getattr(biases, formula)
        for rule in RULES
        for k, biases in result.scores[rule].by_k.items()
        for formula in FORMULAS
    }


def _compare_pair(first: Result, second: Result) -> Pair:
    _require_one_protocol(first, second)
    found = {measure.name: _difference(measure, first, second) for measure in measures_of(EmbeddedStimuli.kind)}
    gaps = {name: gap for name, gap in found.items() if gap}
    ours, theirs, sign = _variants(first), _variants(second), np.sign(gaps[RANKED_BY].difference or 0)
    changed = []
    for name, one in ours.items():
        two = theirs.get(name)
        if one is None or two is None or np.sign(one - two) != sign:
            changed.append(name)
    return Pair(first.model, second.model, gaps, len(ours), changed)


def typed_comparison(
    models: Sequence[Any], *, table: PathLike | None = None, rename: Mapping[str, str] | None = None, **settings: Any
) -> Comparison:
    if len(models) < 2:
        raise InputError("give two or more models or results to compare")
    config, shelf = EvalConfig.from_dict({"baselines": False} | settings), Shelf()
    file = TableFile(table, rename, ["compare", list(map(name_for_job, models)), config.changed()])
    require_known(models, config)
    saved = list(map(_saved, models))
    given = {key.replace("-", "_"): value for key, value in settings.items() if value is not None}
    for result in filter(None, saved):
        _require_settings_hold(result, given, shelf, alone=all(saved))
    results = [found or evaluate_model(item, config, shelf).typed for item, found in zip(models, saved, strict=True)]
    for result in results:
        if not all(rule in result.biases and result.biases[rule].outcomes for rule in RULES):
            raise InputError(f"the result of {result.model} is not whole, or has no shape bias: evaluate it on stimuli")
    results.sort(key=lambda result: -(result.biases[RANKED_BY].shape_bias or 0))
    comparison = Comparison(results, [_compare_pair(first, second) for first, second in combinations(results, 2)])
    file.write(_paper_table(comparison))
    return comparison


def compare(models: Sequence[Any], **settings: Any) -> dict[str, Any]:
    """Compare two or more evaluations, saved results or models. Models are evaluated first, with `settings`.

    They are ranked by source-disjoint bias. `survives` says whether no other K, formula or rule changes that ranking.
    `table` and `rename` are as for `evaluate_all`.
    """
    return typed_comparison(models, **settings).to_json()


def _verdict(gap: Difference) -> str:
    if gap.interval is None:
        return "no interval"
    return "differs" if gap.interval[0] * gap.interval[1] > 0 else "not shown to differ"


def _paper_table(comparison: Comparison) -> Table:
    lines: list[Line] = []
    for pair in comparison.pairs:
        gaps = {
            MEASURES[name].label: Quantity(gap.difference, "+.3f", gap.interval)
            for name, gap in pair.differences.items()
        }
        lines.append({"first": pair.first, "second": pair.second, **gaps})
    stimuli = comparison.results[0].protocol["stimuli"]
    return Table(lines, [f"The first's value less the second's, paired by image, on {stimuli}.", INTERVALS])


def comparison_table(comparison: Comparison) -> str:
    rows, notes = [["first - second", "measure", "difference [95%]", ""]], []
    for pair in comparison.pairs:
        title = f"{pair.first} - {pair.second}"
        if changed := pair.order_changes_under:
            listed = first_few(changed, 3, "; ")
            notes.append(f"{title}: the order changes under {len(changed)} of {pair.variants} ({listed}).")
        for name, gap in pair.differences.items():
            rows.append(
                [title, MEASURES[name].label, with_interval(gap.difference, gap.interval, "+.3f"), _verdict(gap)]
            )
            title = ""
    notes += [f"{name} doesn't say what size it was measured at." for name in comparison.size_unknown_for]
    ranking = " > ".join(result.model for result in comparison.results)
    verdict = "survives" if comparison.survives else "does not survive"
    lines = [
        f"Ranking by {metric(f'{RANKED_BY}.shape_bias').label}: {ranking}",
        f"It {verdict} other K, the union formula and the plain neighbour rule.",
    ]
    return "\n".join([aligned(rows), "", *lines, *notes])
