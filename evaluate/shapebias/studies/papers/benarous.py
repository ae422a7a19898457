"""The six claims of Benarous et al. 2023, as comparisons between runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isfinite, nan
from pathlib import Path
from statistics import fmean
from typing import Any

from shapebias.evaluation.table_files import Line, Quantity, Table, write_every_format
from shapebias.measures.knn import RULES
from shapebias.measures.score import FORMULAS
from shapebias.measures.table import MEASURES
from shapebias.measures.trends import rank_correlation, slope_of
from shapebias.models.names import family_of
from shapebias.studies.captions import stand_ins
from shapebias.studies.papers.claims import PROBE, RULE, Comparison, Judgement, Range, Value, gathered
from shapebias.studies.state import Record, Snapshot

TERMS = (
    "Converged bias is the mean over the second half of training. "
    "A change is that, less the first bias that is measured after the start."
)
EXPERIMENTS = ("figure1", "figure2", "figure3", "equal-steps")
CSV_STEM = "claims"
DECISIONS = ("decision", "decision_partial")
REAL, SHADERS = "tiny-imagenet", "shaders"
BIAS_ORDER = ("random", "fractals", SHADERS, "oriented", "sparse", "high-freq")
CNN, VIT = "CNN", "ViT"
# What the paper predicts of a comparison. It calls a gap of 0.011 "very slim".
ABOVE, BELOW, NO_RISE, FLAT, UNRELATED = (0, inf), (-inf, 0), (-inf, 0.02), (-0.02, 0.02), (-inf, 0.8)

Runs = dict[str, list[Record]]


@dataclass(frozen=True)
class _Seed:
    """One seed's runs, under one measure of bias."""

    runs: Runs
    bias: str
    seed: int

    def _mean(
        self, read: Callable[[Record], float | None], experiment: str, family: str = "", **settings: Any
    ) -> Value:
        records = [
            record
            for record in self.runs.get(experiment, [])
            if all(record.cell.value(key) == value for key, value in (settings | {"seed": self.seed}).items())
            and family in ("", VIT if family_of(str(record.cell.config.model)) == VIT else CNN)
        ]
        numbers = [nan if (number := read(record)) is None else number for record in records]
        return Value(fmean(numbers or [nan]), records)

    def _level(self, experiment: str, family: str = "", **settings: Any) -> Value:
        return self._mean(lambda record: record.converged(self.bias), experiment, family, **settings)

    def _first(self, record: Record) -> float | None:
        return record.series(self.bias).get(record.cell.monitoring.eval_every)

    def _change(self, experiment: str, family: str = "", **settings: Any) -> Value:
        return self._level(experiment, family, **settings) - self._mean(self._first, experiment, family, **settings)

    def _probe(self, data: str) -> Value:
        return self._mean(lambda record: record.final(PROBE), "figure2", data=data)

    def _planned_levels(self) -> dict[str, Value]:
        return {data: level for data in BIAS_ORDER if (level := self._level("figure2", data=data)).runs}

    def rises_on_photographs(self) -> Iterator[Comparison]:
        for family in (CNN, VIT):
            for objective in ("supervised", "simclr"):
                predicted = NO_RISE if (family, objective) == (CNN, "simclr") else ABOVE
                change = self._change("figure1", family, objective=objective)
                yield Comparison(f"change, {objective} {family}", predicted, change)

    def depends_on_the_network(self) -> Iterator[Comparison]:
        yield Comparison("CNN - ViT", ABOVE, self._level("figure1", CNN) - self._level("figure1", VIT))
        coarse, fine = (self._level("figure1", model=model) for model in ("vit-p8", "vit-p16"))
        yield Comparison("vit-p8 - vit-p16", ABOVE, coarse - fine)
        for family, predicted in ((CNN, ABOVE), (VIT, NO_RISE)):
            taught, untaught = (self._level("figure1", family, objective=name) for name in ("supervised", "simclr"))
            yield Comparison(f"supervised - SimCLR, {family}", predicted, taught - untaught)

    def falls_on_synthetic_data(self) -> Iterator[Comparison]:
        for data in BIAS_ORDER:
            yield Comparison(f"change, {data}", BELOW, self._change("figure2", data=data))

    def follows_an_order(self) -> Iterator[Comparison]:
        """A dataset that is missing leaves its neighbours to be compared with each other."""
        ended = [data for data, level in self._planned_levels().items() if isfinite(level.number)]
        for higher, lower in dict.fromkeys([*pairwise(BIAS_ORDER), *pairwise(ended)]):
            gap = self._level("figure2", data=higher) - self._level("figure2", data=lower)
            yield Comparison(f"{higher} - {lower}", ABOVE, gap)

    def does_not_predict_the_probe(self) -> Iterator[Comparison]:
        pairs = [(level, self._probe(data)) for data, level in self._planned_levels().items()]
        ended = [pair for pair in pairs if isfinite(pair[0].number + pair[1].number)]
        correlation = rank_correlation([level.number for level, _ in ended], [probe.number for _, probe in ended])
        value = Value.combining(nan if correlation is None else correlation, [level for level, _ in ended or pairs])
        yield Comparison("rank correlation of bias and probe", UNRELATED, value)
        for data in BIAS_ORDER:
            if data != SHADERS:
                yield Comparison(f"probe, shaders - {data}", ABOVE, self._probe(SHADERS) - self._probe(data))

    def _slopes(self, experiment: str) -> Iterator[Comparison]:
        fractions = sorted({record.cell.config.fraction for record in self.runs.get(experiment, [])})
        for data in (REAL, "random", "sparse", SHADERS, "fractals"):
            levels = [self._level(experiment, data=data, fraction=fraction) for fraction in fractions]
            slope = slope_of(fractions, [level.number for level in levels]).value if len(fractions) > 1 else nan
            predicted: Range = ABOVE if data == REAL else FLAT
            yield Comparison(f"slope, {data}", predicted, Value.combining(slope, levels))

    def rises_with_real_data(self) -> Iterator[Comparison]:
        return self._slopes("figure3")

    def rises_at_equal_steps(self) -> Iterator[Comparison]:
        return self._slopes("equal-steps")


CLAIMS = {
    "1. On Tiny ImageNet, bias rises over training, except for self-supervised CNNs.": _Seed.rises_on_photographs,
    "2. CNNs have more bias than ViTs, and vit-p8 more than vit-p16. Supervision raises it for CNNs only.": (
        _Seed.depends_on_the_network
    ),
    "3. On every synthetic dataset, bias falls over training.": _Seed.falls_on_synthetic_data,
    "4. Converged bias is highest for random, then fractals, then Shaders; the other priors follow by naturalness.": (
        _Seed.follows_an_order
    ),
    "5. That order does not predict probe accuracy, where Shaders is best.": _Seed.does_not_predict_the_probe,
    "6. Bias rises with the amount of data on Tiny ImageNet, and stays flat on synthetic data.": (
        _Seed.rises_with_real_data
    ),
}
CONTROL = {"6b. The same, where every amount gets equal steps.": _Seed.rises_at_equal_steps}


def judge(runs: Runs, measure: str = "knn", *, has_stand_ins: bool = False) -> list[Judgement]:
    seeds = sorted({record.cell.config.seed for group in runs.values() for record in group})
    formulas = FORMULAS if measure in RULES else FORMULAS[:1]
    by_formula = [[_Seed(runs, f"{measure}.{formula}", seed) for seed in seeds] for formula in formulas]
    return [
        Judgement(claim, gathered(map(compare, of_formula) for of_formula in by_formula), has_stand_ins)
        for claim, compare in (CLAIMS | CONTROL if "equal-steps" in runs else CLAIMS).items()
    ]


def _predicted(low: float, high: float) -> str:
    return f"above {low:g}" if high == inf else f"below {high:g}" if low == -inf else f"{low:g} to {high:g}"


def _evidence_lines(measure: str, judgements: list[Judgement]) -> Iterator[Line]:
    for judgement in judgements:
        for item in judgement.evidence:
            line: Line = {
                "measure": measure,
                "claim": judgement.claim.partition(".")[0],
                "verdict": judgement.verdict,
                "comparison": item.name,
                "predicted": _predicted(*item.predicted),
                "found": item.state,
            }
            for title, estimate in zip(("S / (S + T)", "union"), item.estimates, strict=False):
                line[title] = Quantity(estimate.value, "+.3f", estimate.interval) if estimate else ""
            yield line


def section(snapshot: Snapshot, folder: Path) -> dict[str, Any]:
    """Write the table of comparisons, and return what the report needs to show the claims."""
    runs = {name: snapshot.records[name] for name in EXPERIMENTS if name in snapshot.records}
    rows = [row for records in runs.values() for record in records for row in record.rows]
    has_stand_ins = any(stand_ins(snapshot.study, snapshot.experiments[name]) for name in runs)
    has_stand_ins |= any(not row["stimuli"]["standard"] for row in rows if "stimuli" in row)
    measures = [*RULES, *(name for name in DECISIONS if any(name in row for row in rows))]
    by_measure = {MEASURES[name].label: judge(runs, name, has_stand_ins=has_stand_ins) for name in measures}
    scale = f"at the {snapshot.study.scale} scale" if snapshot.study.scale else "for these runs"
    lines = [line for measure, judgements in by_measure.items() for line in _evidence_lines(measure, judgements)]
    evidence = Table([line | {"verdict": f"{line['verdict']} {scale}"} for line in lines], [RULE, TERMS])
    write_every_format(evidence, folder / CSV_STEM)
    return {
        "template": "papers/benarous.html",
        "scale": scale,
        "measures": list(by_measure),
        "claims": list(zip(*by_measure.values(), strict=True)),
        "evidence": evidence,
        "stem": CSV_STEM,
    }
