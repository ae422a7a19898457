"""The curves of one run, and an epoch in words."""

from collections.abc import Sequence
from typing import Any

from shapebias.measures.table import BIAS, LOSS, Metric, Prominence, metrics
from shapebias.runs.measurements import Row
from synthgen.support.files import PathLike
from synthgen.support.looks import Look


def headlines(row: Row) -> dict[Metric, float]:
    return {metric: value for metric in metrics(Prominence.HEADLINE) if (value := metric.value(row)) is not None}


def in_words(row: Row) -> str:
    values = [f"{metric.label} {value:{metric.format}}" for metric, value in headlines(row).items()]
    return ", ".join([f"epoch {row['epoch']}", *values])


def _draw_metric(axes: Any, metric: Metric, rows: Sequence[Row], look: Look) -> None:
    values = metric.series(rows)
    axes.plot(list(values), list(values.values()), label=metric.label, markevery=1 + len(values) // 25, **look.line)
    if bands := {row["epoch"]: band for row in rows if (band := metric.interval(row))}:
        axes.fill_between(list(bands), *zip(*bands.values(), strict=True), color=look.colour, alpha=0.15, lw=0)


def draw_curves(rows: Sequence[Row], title: str, path: PathLike) -> None:
    from matplotlib.ticker import MaxNLocator

    from synthgen.support.figures import canvas_at

    stimuli = next((row["stimuli"]["name"] for row in rows if "stimuli" in row), "")
    panels: dict[str, list[Metric]] = {}
    for metric in metrics(Prominence.HEADLINE):
        if metric is LOSS or metric.series(rows):
            panels.setdefault(metric.panel or metric.label, []).append(metric)
    with canvas_at(path, width=3.8 * len(panels), height=3.1, print_height=1.7 * len(panels)) as canvas:
        canvas.title(title)
        for axes, (heading, shown) in zip(canvas.panels(len(panels)), panels.items(), strict=True):
            for place, metric in enumerate(shown):
                _draw_metric(axes, metric, rows, Look.numbered(place))
            if shown[0].panel:
                axes.legend()
            axes.set(ylabel=f"{heading}\non {stimuli}" if heading == BIAS else heading, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
