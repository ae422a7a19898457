"""What a study is: datasets, and experiments that are lists of cells."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from shapebias.data.settings import WITHOUT_A_FRACTION
from shapebias.studies.inspections import INSPECTIONS
from shapebias.training.config import Monitoring, TrainConfig
from synthgen.support.errors import unknown
from synthgen.support.files import PathLike, digest_of
from synthgen.support.settings import Settings, option

FIGURES = ("curves", "families", "fractions", "learnability", "table", *INSPECTIONS)
PATH_KEYS = ("source", "params", "network", "recipe", "stimuli", "downstream", "head_data", "init")

Table = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Heading(Settings):
    title: str = ""
    about: str = ""
    stand_in: str = ""  # what stands in for what; the report repeats it wherever it applies


@dataclass(frozen=True, kw_only=True)
class StudyHeading(Heading):
    claims: bool = False  # judge the first paper's claims


@dataclass(frozen=True, kw_only=True)
class ExperimentHeading(Heading):
    figure: str = option("curves", choices=FIGURES)
    control: bool = False  # run only when asked for

    @property
    def inspection(self) -> str | None:
        return self.figure if self.figure in INSPECTIONS else None


@dataclass(frozen=True)
class DataSpec:
    heading: Heading
    table: Table  # a generator and its options, or just a `source`
    key: str  # of its name, and its table as the manifest spells it

    def standing_in(self, stand_in: str) -> Self:
        return replace(self, heading=replace(self.heading, stand_in=stand_in))


@dataclass(frozen=True)
class Cell:
    """One run of an experiment and what the experiment measures on it, as the manifest has them."""

    data: str
    config: TrainConfig
    monitoring: Monitoring
    inspection: str | None  # what is done in the place of training
    recipe: str | None = None  # `config` holds its settings

    @cached_property
    def run_key(self) -> str:
        """Equal for cells that are plainly one run. Others may turn out to be, once their data is known."""
        idle = WITHOUT_A_FRACTION if self.config.fraction == 1 else {}
        settings = {name: value for name, value in self.config.changed().items() if name not in idle}
        return digest_of([self.data, settings, self.inspection])

    def value(self, name: str) -> Any:
        return getattr(self if name in ("data", "recipe") else self.config, name)

    def changes(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.config.changed().items() if key not in ("model", "objective")]

    def describe(self, besides: Sequence[str] = ()) -> str:
        told = [change for change in self.changes() if change not in besides]
        return " ".join([self.data, str(self.config.model or self.config.init), self.config.objective_name, *told])


@dataclass(frozen=True)
class Experiment:
    heading: ExperimentHeading
    axes: list[str]  # the settings that vary
    cells: list[Cell]


@dataclass(frozen=True)
class Study:
    heading: StudyHeading
    scale: str | None
    folder: Path
    datasets: dict[str, DataSpec]
    experiments: dict[str, Experiment]
    copies: dict[str, str] = field(default_factory=dict)  # local ones, in the place of the manifest's datasets

    def chosen(self, only: Sequence[str] = (), *, controls: bool = False) -> dict[str, Experiment]:
        for name in only:
            if name not in self.experiments:
                raise unknown("experiment", name, self.experiments)
        return {
            name: experiment
            for name, experiment in self.experiments.items()
            if name in only or (controls if experiment.heading.control else not only)
        }

    def using(self, copies: Mapping[str, PathLike]) -> Self:
        datasets = dict(self.datasets)
        for name, copy in copies.items():
            if name not in datasets:
                raise unknown("dataset", name, datasets)
            datasets[name] = replace(datasets[name].standing_in(""), table={"source": str(copy)})
        return replace(self, datasets=datasets, copies={name: str(copy) for name, copy in copies.items()})

    def absolute_copies(self) -> dict[str, str]:
        """A copy may also be a name of the catalogue."""
        return {name: str(Path(copy).absolute()) if Path(copy).exists() else copy for name, copy in self.copies.items()}

    @cached_property
    def labels(self) -> dict[str, str]:
        """Of the datasets. No two are the same, since tables and figures group runs by them."""
        titles, labels = Counter(spec.heading.title for spec in self.datasets.values()), {}
        for name, spec in self.datasets.items():
            title, stand_in = spec.heading.title, spec.heading.stand_in
            labels[name] = f"{title} [{name}]" if titles[title] > 1 else title
            if stand_in:
                labels[name] += f" (stand-in: {stand_in})"
        return labels


def distinct_cells(experiments: Iterable[Experiment]) -> list[Cell]:
    return list(dict.fromkeys(cell for experiment in experiments for cell in experiment.cells))
