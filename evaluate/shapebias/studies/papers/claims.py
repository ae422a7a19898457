"""The rule that judges a paper's claims from comparisons between runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

from shapebias.measures.score import wilson
from shapebias.measures.trends import Estimate, mean_of
from shapebias.studies.state import Record

PROBE = "probe.converged_top1"
SUPPORTED, CONTRADICTED, UNDECIDED, NO_VERDICT = "supported", "contradicted", "undecided", "no verdict"
RULE = (
    "Each claim is a list of comparisons. A comparison is computed once for each seed, and gets a 95% t-interval over "
    "the seeds; that interval takes the stimuli as fixed. A claim is supported if every interval lies inside the range "
    "that the paper predicts, and contradicted if some interval lies wholly outside it. "
    "For a K-NN bias, that must hold under both formulas. "
    "Otherwise it is undecided, as it always is with fewer than three seeds or with stand-ins. "
    "A comparison counts only if each of its networks probes clearly above its untrained start, and a claim without "
    "such a comparison gets no verdict. Comparisons whose runs this scale doesn't have are left out."
)

Range = tuple[float, float]


def has_learnt(record: Record) -> bool:
    """Whether the 95% interval of its last probe lies above the probe of its start."""
    first, last = record.series(PROBE).get(0), record.final(PROBE)
    if first is None or last is None:
        return False
    images = record.rows[-1]["probe"]["val_images"]
    return wilson(last, images, images)[0] > first


@dataclass(frozen=True)
class Value:
    """A number from one seed's runs."""

    number: float  # NaN where a run has not ended
    runs: Sequence[Record]  # none where the study lacks one that it needs

    @classmethod
    def combining(cls, number: float, parts: Sequence["Value"]) -> "Value":
        is_planned = all(part.runs for part in parts)
        return cls(number, [run for part in parts for run in part.runs] if is_planned else [])

    def __sub__(self, other: "Value") -> "Value":
        return Value.combining(self.number - other.number, [self, other])


class Comparison(NamedTuple):
    name: str
    predicted: Range
    value: Value


@dataclass(frozen=True)
class Evidence:
    """One comparison over the seeds, under each formula. An estimate of None stands for runs that have not ended."""

    name: str
    predicted: Range
    estimates: Sequence[Estimate | None]
    is_planned: bool
    has_learnt: bool

    @classmethod
    def of(cls, by_formula: Sequence[Sequence[Comparison]]) -> "Evidence":
        ended = [[found.value for found in seeds if isfinite(found.value.number)] for seeds in by_formula]
        estimates = [mean_of([value.number for value in values]) if values else None for values in ended]
        first, runs = by_formula[0][0], [run for value in ended[0] for run in value.runs]
        is_planned = any(found.value.runs for found in by_formula[0])
        return cls(first.name, first.predicted, estimates, is_planned, bool(runs) and all(map(has_learnt, runs)))

    def _every_interval(self, test: Callable[[float, float], bool]) -> bool:
        return self.has_learnt and all(found and found.interval and test(*found.interval) for found in self.estimates)

    @property
    def holds(self) -> bool:
        return self._every_interval(lambda low, high: self.predicted[0] < low and high < self.predicted[1])

    @property
    def fails(self) -> bool:
        return self._every_interval(lambda low, high: high < self.predicted[0] or self.predicted[1] < low)

    @property
    def state(self) -> str:
        if not self.is_planned:
            return "not at this scale"
        if not self.estimates[0]:
            return "not measured"
        if not self.has_learnt:
            return "not shown to learn"
        return "as predicted" if self.holds else "against" if self.fails else "unclear"


@dataclass(frozen=True)
class Judgement:
    claim: str
    evidence: list[Evidence]
    stand_ins: bool

    @property
    def verdict(self) -> str:
        planned = [item for item in self.evidence if item.is_planned]
        if not any(item.has_learnt for item in planned):
            return NO_VERDICT
        if self.stand_ins:
            return UNDECIDED
        if any(item.fails for item in planned):
            return CONTRADICTED
        return SUPPORTED if all(item.holds for item in planned) else UNDECIDED

    @property
    def tally(self) -> str:
        states = [item.state for item in self.evidence]
        return ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))


def gathered(by_formula: Iterable[Iterable[Iterable[Comparison]]]) -> list[Evidence]:
    """From each formula's comparisons at each seed."""
    by_name: dict[str, dict[int, list[Comparison]]] = {}
    for formula, seeds in enumerate(by_formula):
        for comparisons in seeds:
            for found in comparisons:
                by_name.setdefault(found.name, {}).setdefault(formula, []).append(found)
    return [Evidence.of(list(found.values())) for found in by_name.values()]
