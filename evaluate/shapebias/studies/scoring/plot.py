"""A ranking as a picture: each dataset's accuracy, and accuracy against shape bias."""

from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from shapebias.studies.scoring.ranking import Ranking, Scored
from synthgen.support.looks import PHOTOGRAPHS, Look, looks_of

LONGEST_LABEL, LINE_LENGTH = 40, 27
UNTRAINED = Look("0.5", 1)

Marked = list[tuple[Scored, Look]]


def _bars(value: float, interval: list[float], scale: float = 1) -> np.ndarray:
    return scale * np.abs(np.array(interval)[:, None] - value)


def _short(name: str) -> str:
    return fill(name if len(name) <= LONGEST_LABEL else f"…{name[1 - LONGEST_LABEL :]}", LINE_LENGTH)


def _draw_accuracies(axes: Any, marked: Marked) -> None:
    """It is the legend of the other panel too."""
    for row, (scored, look) in enumerate(marked):
        axes.errorbar(100 * scored.top1, row, xerr=_bars(scored.top1, scored.interval, 100), lw=1, **look.points)
    axes.set_yticks(range(len(marked)), [_short(scored.name) for scored, _ in marked])
    axes.set(xlabel="probe top-1, %", ylim=(len(marked) - 0.5, -0.5))
    axes.grid(axis="y", color="0.92")


def _draw_against_bias(axes: Any, marked: Marked, stimuli: str) -> None:
    for scored, look in marked:
        if bias := scored.bias:
            point = bias.shape_bias, 100 * scored.top1
            across, up = _bars(bias.shape_bias, bias.interval), _bars(scored.top1, scored.interval, 100)
            axes.errorbar(*point, xerr=across, yerr=up, color=look.colour, alpha=0.25, lw=0.8)
            axes.plot(*point, zorder=3, **look.points)
    axes.set(xlabel=f"source-disjoint shape bias\non {stimuli}", ylabel="probe top-1, %")


def _marked(ranking: Ranking) -> Marked:
    looks = looks_of([*ranking.datasets, PHOTOGRAPHS])
    photographs = [(ranking.photographs, looks[PHOTOGRAPHS]._replace(pattern=0))] if ranking.photographs else []
    datasets = [(scored, looks[scored.name]) for scored in ranking.best_first]
    return [*photographs, *datasets, (ranking.untrained, UNTRAINED)]


def draw_ranking(ranking: Ranking, path: Path) -> None:
    from synthgen.support.figures import canvas_at

    protocol, marked = ranking.protocol, _marked(ranking)
    panels = 2 if any(scored.bias for scored, _ in marked) else 1
    height, in_print = max(3.2, 1 + 0.24 * len(marked)), panels * max(1.5, 0.5 + 0.18 * len(marked))
    with canvas_at(path, width=2 + 4 * panels, height=height, print_height=in_print) as canvas:
        first, *others = canvas.panels(panels)
        _draw_accuracies(first, marked)
        if others and protocol.stimuli:
            _draw_against_bias(others[0], marked, protocol.stimuli["name"])
        trained = f"{protocol.model} after {protocol.steps:,} steps"
        canvas.title(f"{trained}, probed on {protocol.probe.dataset}, with 95% intervals")
