"""Read a study's manifest, and expand it to runs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from shapebias.data.settings import CUE_CONFLICT
from shapebias.models.names import DEFAULT_MODEL, checkpoint_and_key
from shapebias.studies.study import (
    PATH_KEYS,
    Cell,
    DataSpec,
    Experiment,
    ExperimentHeading,
    Heading,
    Study,
    StudyHeading,
    Table,
)
from shapebias.training.config import Execution, Job, Monitoring, TrainConfig
from synthgen.importing.catalogue import catalogue
from synthgen.registry import generator_class, source_from
from synthgen.source import Generator
from synthgen.support.errors import InputError, require_keys, unknown
from synthgen.support.files import PathLike, digest_of, named_toml, read_toml
from synthgen.support.user_code import beside

MAX_RUNS = 10_000
SECTIONS = ("datasets", "generated", "defaults", "experiments", "scale")


def _table(value: Any, where: str) -> Table:
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a table, not {value!r}")
    return dict(value)


def _split(table: Table, kind: type[Heading], name: str) -> tuple[Any, Table]:
    """A table's heading, and its other keys."""
    values = {key.replace("-", "_"): value for key, value in table.items()}
    own = {key: values.pop(key) for key in kind.names() if key in values}
    return kind(**({"title": name} | own)), values


def _overlaid(base: Table, overlay: Table) -> Table:
    """Tables merge. A dataset that names a new generator or source keeps only its title."""
    merged = dict(base)
    if "generator" in overlay or "source" in overlay:
        merged = {"title": base["title"]} if "title" in base else {}
    for key, value in overlay.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _overlaid(merged[key], value) if both else value
    return merged


class _Expander:
    def __init__(self, manifest: Table, base: Path, seeds: int | None) -> None:
        self.base, self.seeds = base, seeds
        self.tables = {section: _table(manifest.get(section, {}), section) for section in SECTIONS}
        self.datasets: dict[str, DataSpec] = {}

    def _located(self, values: Table) -> Table:
        """Paths are looked for beside the manifest first."""

        def located(key: str, value: Any) -> Any:
            is_path = key in PATH_KEYS and isinstance(value, str) and value not in ("", *self.tables["datasets"])
            return (
                str(self.base / value)
                if is_path and checkpoint_and_key(str(self.base / value))[0].exists()
                else beside(value, self.base)
            )

        return {key: located(key, value) for key, value in values.items()}

    def dataset(self, name: str, table: Any) -> None:
        heading, written = _split(_table(table, "it"), Heading, name)
        if "generator" in written:
            if issubclass(generator_class(beside(written["generator"], self.base)), Generator):
                written = self.tables["generated"] | written
            source_from(self._located(written))
        else:
            require_keys(written, ["generator", "source", *Heading.names()])
            if not isinstance(written.get("source"), str):
                raise InputError("it needs a `generator`, or a `source` that is a path or a name")
        self.datasets[name] = DataSpec(heading, self._located(written), digest_of([name, written])[:12])

    def _cell(self, written: Table, inspection: str | None) -> Cell:
        data = written.pop("data")
        if not isinstance(data, str):
            raise InputError(f"data must be a name or a path, not {data!r}")
        if data not in self.datasets:
            if data not in catalogue() and "/" not in data and not (self.base / data).exists():
                raise unknown("dataset", data, [*self.datasets, *catalogue()])
            self.dataset(data, {"source": data})
        job = Job.of(None, **self._located({"stimuli": CUE_CONFLICT} | written))
        config = job.config if job.config.init else replace(job.config, model=job.config.model or DEFAULT_MODEL)
        return Cell(data, config, job.monitoring, inspection, written.get("recipe"))

    def experiment(self, name: str, table: Any) -> Experiment:
        heading, values = _split(self.tables["defaults"] | _table(table, "it"), ExperimentHeading, name)
        if given := values.keys() & Execution.names():
            raise InputError(f"{min(given)} belongs to the machine, not the study: give it on the command line")
        require_keys(values, ["data", "recipe", *TrainConfig.names(), *Monitoring.names(), *heading.names()])
        if "data" not in values:
            raise InputError("the key 'data' is missing")
        if self.seeds and not heading.inspection:
            values["seed"] = list(range(self.seeds))
        lists = {key: value if isinstance(value, list) else [value] for key, value in values.items()}
        axes = [key for key, value in lists.items() if len(value) > 1]
        if measured := set(axes).intersection(Monitoring.names()):
            raise InputError(f"{min(measured)} takes one value, not a list")
        if prod(map(len, lists.values())) > MAX_RUNS:
            raise InputError(f"it has more than the limit of {MAX_RUNS:,} runs")
        cells = [
            self._cell(dict(zip(lists, choice, strict=True)), heading.inspection) for choice in product(*lists.values())
        ]
        return Experiment(heading, axes, list(dict.fromkeys(cells)))


def expand(
    manifest: Table,
    name: str,
    out: PathLike | None = None,
    *,
    base: Path = Path(),
    scale: str | None = None,
    seeds: int | None = None,
) -> Study:
    """The study that a parsed manifest describes."""
    scales = _table(manifest.get("scale", {}), "scale")
    if scale is not None and not scales:
        raise InputError("it has no [scale.NAME] tables: leave out --scale")
    if scale is not None and scale not in scales:
        raise unknown("scale", scale, scales)
    if seeds is not None and not 1 <= seeds <= MAX_RUNS:
        raise InputError(f"seeds must be from 1 to {MAX_RUNS:,}, not {seeds}")
    scale = scale or next(iter(scales), None)
    heading, manifest = _split(_overlaid(manifest, _table(scales.get(scale or "", {}), "a scale")), StudyHeading, name)
    require_keys(manifest, [*SECTIONS, *heading.names()])
    expander, experiments = _Expander(manifest, base, seeds), {}
    for section in ("datasets", "experiments"):
        for key, table in expander.tables[section].items():
            try:
                if section == "datasets":
                    expander.dataset(key, table)
                else:
                    experiments[key] = expander.experiment(key, table)
            except InputError as error:
                raise InputError(f"in [{section}.{key}], {error}") from None
    experiments = {key: experiment for key, experiment in experiments.items() if experiment.cells}
    if not 0 < sum(len(experiment.cells) for experiment in experiments.values()) <= MAX_RUNS:
        raise InputError(f"it needs [experiments.NAME] tables that have 1 to {MAX_RUNS:,} runs in all")
    folder = Path(out or Path("studies", "-".join(filter(None, (name, scale))).replace("/", "-")))
    return Study(heading, scale, folder, expander.datasets, experiments)


def load_study(
    manifest: PathLike,
    out: PathLike | None = None,
    *,
    scale: str | None = None,
    seeds: int | None = None,
    use: Mapping[str, PathLike] | None = None,
) -> Study:
    """From a TOML file or a packaged manifest's name. `use` gives local copies of datasets, by their names.

    The default scale is the manifest's first, and `seeds` replaces every experiment's with 0, 1, ...
    """
    path = named_toml(manifest, "studies")
    table = read_toml(path)
    try:
        study = expand(table, path.stem, out, base=path.parent, scale=scale, seeds=seeds)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    return study.using(use or {})
