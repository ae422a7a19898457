"""Reliance as a table and as curves."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shapebias.data.suppressed import HEADLINES, PUBLISHED_SIZE
from shapebias.evaluation.reliance import Reliance
from synthgen.support.figures import canvas_at
from synthgen.support.files import PathLike
from synthgen.support.looks import Look
from synthgen.support.outputs import write_plot
from synthgen.support.text import aligned, with_interval

AXES = {
    "shape": "cells along a side, shuffled",
    "texture": f"bilateral filter's diameter at {PUBLISHED_SIZE} px",
    "colour": "share of grey",
}
UNSUPPRESSED = {"shape": 1, "texture": 0, "colour": 0}
DECIDES = {"classifier": "by its classifier", "zero-shot": "zero-shot"}


def _notes(result: Reliance) -> Iterator[str]:
    facts = result.protocol
    enlarged = ", enlarged" if facts["enlarged"] else ""
    yield (
        f"Scored on {facts['images']:,} images of {facts['dataset']} at {facts['size']} px{enlarged}, "
        f"among {facts['classes']} classes. Chance is {result.chance:.3f}."
    )
    if facts["size"] != PUBLISHED_SIZE:
        yield f"At {facts['size']} px the texture filter is scaled to a radius of {facts['filter_radius']} px."
    if facts["decided_by"] in DECIDES:
        yield f"{result.model} decides {DECIDES[facts['decided_by']]}."
    else:
        folds = f", in {facts['folds']} folds" if facts["folds"] > 1 else ""
        fitted = f"fitted on {facts['probe_images']:,} originals{folds}"
        yield f"{result.model} decides by a probe of the frozen encoder, {fitted}."
    if result.interval[0] <= result.chance:
        yield f"{result.model} is not clearly above chance, so its shares say nothing."


def reliance_table(results: Sequence[Reliance]) -> str:
    rows = [["model", "accuracy [95%]", *(f"without {name.replace('_', ' ')}" for name in HEADLINES)]]
    for result in results:
        kept = [with_interval(found.kept, found.interval, ".2f") for found in result.features.values()]
        rows.append([result.model, with_interval(result.accuracy, result.interval), *kept])
    legend = (
        "Each column gives the share of the accuracy that is kept. The lower it is, the more the model relies on it."
    )
    notes = dict.fromkeys(note for result in results for note in _notes(result))
    return "\n".join([aligned(rows), "", legend, *notes])


def _draw(results: Sequence[Reliance], path: PathLike) -> None:
    with canvas_at(path, width=8.5, height=3, print_height=4.4) as canvas:
        panels = canvas.panels(len(AXES), sharey=True)
        for axes, (feature, label) in zip(panels, AXES.items(), strict=True):
            axes.axhline(0, color="0.8", lw=1)
            entries = []
            for place, result in enumerate(results):
                levels = [UNSUPPRESSED[feature], *(point.level for point in result.curves[feature])]
                values = np.array([1, *(point.rescaled for point in result.curves[feature])], float)
                (line,) = axes.plot(levels, values, **Look.numbered(place).line)
                entries.append((result.model, line))
            axes.set(xlabel=f"without {feature}:\n{label}", xticks=levels)
        canvas.figure.supylabel("accuracy (chance 0, originals 1)", fontsize="medium")
        canvas.legend(entries)


def save_curves(results: Sequence[Reliance], out: PathLike | None) -> Path:
    job = ["reliance", [(result.model, result.protocol) for result in results]]
    return write_plot(out, "reliance.png", job, partial(_draw, results))
