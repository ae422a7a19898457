"""A ranking as a picture: each dataset's accuracy, and accuracy against shape bias."""

from pathlib import Path
from typing import Any

import numpy as np

from shapebias.studies.scoring.ranking import Ranking, Scored

LONGEST_LABEL = 40
DATASET, REFERENCE = {"color": "C0", "marker": "o"}, {"color": "0.35", "marker": "s"}


def _bars(value: float, interval: list[float], scale: float = 1) -> np.ndarray:
    return scale * np.abs(np.array(interval)[:, None] - value)


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_LABEL else f"…{name[1 - LONGEST_LABEL :]}"


def _draw_accuracies(axes: Any, marked: list[tuple[str, Scored]]) -> None:
    for row, (mark, scored) in enumerate(marked):
        style = DATASET if mark.isdigit() else REFERENCE
        axes.errorbar(100 * scored.top1, row, xerr=_bars(scored.top1, scored.interval, 100), lw=1, **style)
    axes.set_yticks(range(len(marked)), [f"{_short(scored.name)}  {mark}" for mark, scored in marked])
    axes.set(xlabel="probe top-1, %", ylim=(len(marked) - 0.5, -0.5))
    axes.grid(axis="y", color="0.92")


def _draw_against_bias(axes: Any, marked: list[tuple[str, Scored]], stimuli: str) -> None:
    for mark, scored in marked:
        if bias := scored.bias:
            point, colour = (bias.shape_bias, 100 * scored.top1), (DATASET if mark.isdigit() else REFERENCE)["color"]
            across, up = _bars(bias.shape_bias, bias.interval), _bars(scored.top1, scored.interval, 100)
            axes.errorbar(*point, xerr=across, yerr=up, color=colour, alpha=0.25, lw=0.8)
            disc = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": colour, "lw": 0.8}
            axes.text(*point, mark, ha="center", va="center", size=6.5, bbox=disc)
    axes.set(xlabel=f"source-disjoint shape bias, on {stimuli}", ylabel="probe top-1, %")


def draw_ranking(ranking: Ranking, path: Path) -> None:
    from synthgen.support.figures import figure_at

    protocol = ranking.protocol
    marked = [(str(rank), scored) for rank, scored in enumerate(ranking.best_first, 1)] + [("U", ranking.untrained)]
    if ranking.photographs:
        marked.insert(0, ("P", ranking.photographs))
    has_bias = any(scored.bias for _, scored in marked)
    with figure_at(path, width=10 if has_bias else 6, height=max(3.4, 1.2 + 0.24 * len(marked))) as figure:
        panels = figure.subplots(1, 1 + has_bias, squeeze=False)[0]
        _draw_accuracies(panels[0], marked)
        if has_bias and protocol.stimuli:
            _draw_against_bias(panels[1], marked, protocol.stimuli["name"])
        trained = f"{protocol.model} after {protocol.steps:,} steps"
        figure.suptitle(f"{trained}, probed on {protocol.probe.dataset}, with 95% intervals")
