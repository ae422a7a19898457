"""An experiment's figures: a line for each group of runs, with a band from its lowest to its highest member."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from textwrap import fill
from typing import Any, NamedTuple

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shapebias.measures.table import metric
from shapebias.models.names import family_of
from shapebias.studies.state import DONE, Record
from shapebias.studies.study import Experiment
from synthgen.support.figures import Canvas, canvas_at
from synthgen.support.looks import Look

BIAS, PROBE, CONVERGED_PROBE = "knn.shape_bias", "probe.top1", "probe.converged_top1"
MOST_MARKERS = 12
BASELINE_REACH = 0.5  # how far a baseline may stretch the axis, as a share of the curves' range

Points = Callable[[Record], dict[Any, Any]]


class Variant(NamedTuple):
    ending: str  # of the file's name
    title: str
    bias: str
    probe: str | None = None  # drawn beside it


VARIANTS = (
    Variant("", "The paper's K-NN bias", BIAS, CONVERGED_PROBE),
    Variant("-source-disjoint", "Source-disjoint bias", "knn_source_disjoint.shape_bias", CONVERGED_PROBE),
    Variant("-decision", "Decision bias", "decision.shape_bias"),
    Variant("-partial-decision", "Decision bias, on some categories", "decision_partial.shape_bias"),
    Variant("-union", "The union formula, and the paper's 2-epoch probe", "knn.shape_bias_union", PROBE),
)


class Picture(NamedTuple):
    title: str
    path: Path  # of the PNG. The PDF lies beside it


class Group(NamedTuple):
    data: str
    settings: str  # those that tell it from others on the same data


Groups = dict[Group, list[Record]]


def _members(group: Sequence[Record], points: Points) -> dict[float, list[float]]:
    """At each x, a value for each member. Members are models, each the mean of its seeds, or one model's seeds."""
    group = [record for record in group if record.state == DONE] or group
    several_models = len({record.cell.config.model for record in group}) > 1
    values: dict[float, dict[Any, list[float]]] = {}
    for record in group:
        config = record.cell.config
        member = config.model if several_models else (config.seed, config.fold)
        for x, y in points(record).items():
            if y is not None:
                values.setdefault(x, {}).setdefault(member, []).append(y)
    return {x: [fmean(ys) for ys in values[x].values()] for x in sorted(values)}


def _draw_bands(axes: Any, groups: Groups, looks: Mapping[Group, Look], points: Points) -> dict[Group, Any]:
    lines = {}
    for group, records in groups.items():
        members, look = _members(records, points), looks[group]
        xs, ys = list(members), list(members.values())
        (lines[group],) = axes.plot(xs, list(map(fmean, ys)), markevery=1 + len(xs) // MOST_MARKERS, **look.line)
        axes.fill_between(xs, list(map(min, ys)), list(map(max, ys)), color=look.colour, alpha=0.12, lw=0)
    if not any(len(line.get_xdata()) for line in lines.values()):
        axes.text(0.5, 0.5, "no results yet", ha="center", transform=axes.transAxes)
    return lines


def draw_baselines(axes: Any, levels: Mapping[str, float]) -> Iterator[tuple[str, Any]]:
    """Yield their legend entries. One that lies far from the curves would squash them, so only the legend has it."""
    low, high = axes.get_ylim()
    reach = BASELINE_REACH * (high - low)
    for (name, level), style in zip(levels.items(), (":", "--"), strict=False):
        label = f"{name} baseline: {level:.2f}"
        if low - reach <= level <= high + reach:
            yield label, axes.axhline(level, color="0.55", lw=0.8, ls=style, zorder=1)
        else:
            yield f"{label} {'↑' if level > high else '↓'}", Line2D([], [], ls="")


def _by_share(axes: Any, ylabel: str) -> None:
    axes.set(xlabel="share of the training data", ylabel=fill(ylabel, 28), xlim=(0, 1.03))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


@dataclass(frozen=True)
class Figures:
    experiment: Experiment
    records: list[Record]
    labels: dict[str, str]  # of the datasets
    looks: dict[str, Look]  # of the datasets
    baselines: dict[str, Any]
    caption: str
    stand_ins: list[str]

    def _settings(self, record: Record, besides: Sequence[str]) -> str:
        axes = [axis for axis in self.experiment.axes if axis not in ("seed", "fold", "data", *besides)]
        return ", ".join(f"{axis} {record.cell.value(axis)}" for axis in axes)

    def _family(self, record: Record) -> str:
        config, others = record.cell.config, self._settings(record, ["model", "objective"])
        return ", ".join(filter(None, [family_of(str(config.model)), config.objective, others]))

    def _grouped(self, settings_of: Callable[[Record], str]) -> Groups:
        groups: Groups = {}
        for record in self.records:
            groups.setdefault(Group(record.cell.data, settings_of(record)), []).append(record)
        return groups

    def _looks_of(self, groups: Groups, *, by_data: bool) -> dict[Group, Look]:
        """Colours tell datasets apart. Where a panel has only one, they are free for its settings."""
        settings = list(dict.fromkeys(group.settings for group in groups))
        if len(settings) == 1:
            return {group: self.looks[group.data] for group in groups}
        if by_data:
            return {group: self.looks[group.data]._replace(pattern=settings.index(group.settings)) for group in groups}
        return {group: Look.numbered(-1 - settings.index(group.settings)) for group in groups}

    def _baseline_levels(self, key: str) -> dict[str, float]:
        levels = {name: metric(key).value(scores) for name, scores in self.baselines.items()}
        return {name: level for name, level in levels.items() if level is not None}

    def _finish(self, canvas: Canvas, entries: Sequence[tuple[str, Any]], heading: str = "") -> None:
        if canvas.for_print and self.stand_ins:  # it has no footer to name them
            heading = f"{heading} (stand-ins: {'; '.join(self.stand_ins)})".strip()
        canvas.legend(entries, heading)
        canvas.title(self.experiment.heading.title)
        canvas.footer(self.caption)

    def _finish_with_datasets(self, canvas: Canvas, lines: Mapping[Group, Any], more: list[tuple[str, Any]]) -> None:
        if len({group.data for group in lines}) == 1 < len(lines):
            entries = [(group.settings, line) for group, line in lines.items()]
            self._finish(canvas, entries + more, self.labels[next(iter(lines)).data])
        else:
            names = (", ".join(filter(None, [self.labels[group.data], group.settings])) for group in lines)
            self._finish(canvas, [*zip(names, lines.values(), strict=True), *more])

    def _bias_groups(self) -> Groups:
        kind = self.experiment.heading.figure
        if kind == "families":
            return self._grouped(self._family)
        return self._grouped(
            partial(self._settings, besides=["model", "fraction"] if kind == "fractions" else ["model"])
        )

    def _has(self, key: str | None) -> bool:
        return bool(key) and any(record.series(str(key)) for record in self.records)

    def _bias_figure(self, variant: Variant, path: Path) -> None:
        kind, groups, bias = self.experiment.heading.figure, self._bias_groups(), variant.bias
        looks = self._looks_of(groups, by_data=len({group.data for group in groups}) > 1)
        keys = [bias, str(variant.probe)] if kind != "fractions" and self._has(variant.probe) else [bias]
        with canvas_at(path, width=0.6 + 4.2 * len(keys), height=3.5, print_height=1.9 * len(keys)) as canvas:
            panels = canvas.panels(len(keys))
            for axes, key in zip(panels, keys, strict=True):
                if kind == "fractions":
                    lines = _draw_bands(
                        axes, groups, looks, lambda run: {run.cell.config.fraction: run.converged(bias)}
                    )
                    _by_share(axes, f"converged {metric(key).label}")
                else:
                    lines = _draw_bands(axes, groups, looks, partial(Record.series, key=key))
                    axes.set(xlabel="epoch (0 is untrained)", ylabel=metric(key).label)
                    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            self._finish_with_datasets(canvas, lines, list(draw_baselines(panels[0], self._baseline_levels(bias))))

    def _learnability(self, path: Path) -> None:
        groups = self._grouped(partial(self._settings, besides=["fraction"]))
        datasets, looks = list(dict.fromkeys(group.data for group in groups)), self._looks_of(groups, by_data=False)
        with canvas_at(path, width=0.6 + 3.4 * len(datasets), height=3.3, print_height=1.7 * len(datasets)) as canvas:
            entries: dict[str, Any] = {}
            for axes, data in zip(canvas.panels(len(datasets)), datasets, strict=True):
                own = {group: records for group, records in groups.items() if group.data == data}
                lines = _draw_bands(axes, own, looks, lambda run: {run.cell.config.fraction: run.final("val_accuracy")})
                entries |= {group.settings or self.labels[data]: line for group, line in lines.items()}
                axes.set(title=fill(self.labels[data], 40), ylim=(0, 1.02))
                _by_share(axes, "validation accuracy")
            self._finish(canvas, list(entries.items()))

    def correlated(self) -> dict[str, list[tuple[float, float]]]:
        """Each dataset's runs, as their converged bias and probe. It takes curves of two datasets or more."""
        points: dict[str, list[tuple[float, float]]] = {}
        for record in self.records:
            bias, probe = record.converged(BIAS), record.final(CONVERGED_PROBE)
            if bias is not None and probe is not None:
                points.setdefault(record.cell.data, []).append((bias, probe))
        return points if len(points) > 1 and self.experiment.heading.figure == "curves" else {}

    def _correlation(self, path: Path) -> None:
        with canvas_at(path, width=4.8, height=3.5, print_height=2.1) as canvas:
            (axes,), entries = canvas.panels(), []
            for data, pairs in self.correlated().items():
                (points,) = axes.plot(*zip(*pairs, strict=True), **self.looks[data].points)
                entries.append((self.labels[data], points))
            axes.set(xlabel=f"converged {metric(BIAS).label}", ylabel=metric(CONVERGED_PROBE).label)
            self._finish(canvas, entries)

    def _drawings(self) -> Iterator[tuple[str, str, Callable[[Path], None]]]:
        kind = self.experiment.heading.figure
        if kind == "learnability":
            yield "", "Validation accuracy", self._learnability
        elif kind != "table":
            for variant in [variant for variant in VARIANTS if self._has(variant.bias)] or VARIANTS[:1]:
                yield variant.ending, variant.title, partial(self._bias_figure, variant)
        if self.correlated():
            yield "-correlation", "Bias against the probe, with a point for each run", self._correlation

    def draw(self, folder: Path, stem: str) -> Iterator[Picture]:
        """The main one comes first."""
        for ending, title, draw in self._drawings():
            draw(folder / f"{stem}{ending}.pdf")
            draw(path := folder / f"{stem}{ending}.png")
            yield Picture(title, path)
