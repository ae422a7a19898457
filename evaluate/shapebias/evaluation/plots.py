"""The field's per-category plot, and a sheet of stimuli with their neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Patch, Rectangle

from shapebias.data.stimuli import Stimuli
from shapebias.evaluation.result import Result
from shapebias.measures.decision import CategoryScore, DecisionScore
from shapebias.measures.knn import Neighbours
from synthgen.support.figures import canvas_at
from synthgen.support.files import PathLike
from synthgen.support.looks import Look
from synthgen.support.pixels import resize_batch

QUERIES, SHOWN, PRINTED = 8, 5, 3
TILE, GAP, LABEL_HEIGHT, LONGEST_LABEL = 96, 10, 48, 10
MATCHES = {
    (True, False): ("same shape", "tab:blue"),
    (False, True): ("same texture", "tab:orange"),
    (True, True): ("both", "tab:green"),
}
PEOPLE = "firebrick"
ROW_SPREAD = 0.6  # the share of a category's row over which the models are spread


def _draw_category_scores(axes: Any, rows: dict[float, CategoryScore], look: Look) -> Any:
    for height, found in rows.items():
        if found.interval:
            axes.hlines(height, *found.interval, color=look.colour, lw=0.8, alpha=0.6)
    biases = np.array([found.shape_bias for found in rows.values()], float)
    return axes.plot(biases, list(rows), clip_on=False, **look.points)[0]


def draw_categories(results: Sequence[Result], path: PathLike) -> None:
    """Each shape category's decision bias and its interval, with people's. Vertical lines are the overall values."""
    decisions: list[DecisionScore] = [result.scores["decision"] for result in results]
    people = {name: category.human_shape_bias for name, category in decisions[0].categories.items()}
    names = sorted(people, key=lambda name: people[name] or 0)
    height = 0.8 + len(names) * (0.18 + 0.05 * len(results))
    with canvas_at(path, width=6, height=height, print_height=0.65 * height) as canvas:
        (axes,), entries = canvas.panels(), []
        if decisions[0].human_shape_bias is not None:
            theirs = np.array([people[name] for name in names], float)
            (points,) = axes.plot(theirs, range(len(names)), "D", color=PEOPLE, clip_on=False)
            entries.append(("people (Geirhos et al. 2019)", points))
            axes.axvline(decisions[0].human_shape_bias, color=PEOPLE, lw=0.8)
        for place, (result, decision) in enumerate(zip(results, decisions, strict=True)):
            look, shift = Look.numbered(place), ROW_SPREAD * (0.5 - (place + 0.5) / len(results))
            found = decision.categories
            rows = {row + shift: found[name] for row, name in enumerate(names) if name in found}
            entries.append((f"{result.model}, {result.protocol['size']} px", _draw_category_scores(axes, rows, look)))
            if decision.shape_bias is not None:
                axes.axvline(decision.shape_bias, lw=0.8, **look.bare_line)
        for row in range(0, len(names), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.96", lw=0, zorder=0)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlim=(0, 1), ylim=(-0.5, len(names) - 0.5), xlabel="share of shape decisions, with 95% intervals")
        canvas.title(f"Decision shape bias on {results[0].protocol['stimuli']}")
        canvas.legend(entries)


def _draw_tile(axes: Any, stimuli: Stimuli, query: int, index: int, corner: tuple[float, float], size: float) -> None:
    cues, (left, top) = stimuli.cues, corner
    (tile,) = resize_batch(stimuli.images.read([index]), TILE)
    axes.imshow(np.broadcast_to(tile, (TILE, TILE, 3)), extent=(left, left + TILE, top + TILE, top))
    names = (cues.shape_classes[cues.shapes[index]], cues.texture_classes[cues.textures[index]])
    label = "\n".join(name[:LONGEST_LABEL] for name in names)
    axes.text(left + TILE / 2, top + TILE + GAP / 2, label, ha="center", va="top", size=size, linespacing=1)
    match = (cues.shapes[index] == cues.shapes[query], cues.textures[index] == cues.textures[query])
    if index != query and match in MATCHES:
        axes.add_patch(Rectangle((left, top), TILE, TILE, fill=False, lw=size / 3.5, color=MATCHES[match][1]))


def draw_neighbours(stimuli: Stimuli, neighbours: dict[str, Neighbours], path: PathLike) -> None:
    count, pitch, row_pitch = len(stimuli.cues), TILE + GAP, TILE + LABEL_HEIGHT
    queries = np.random.default_rng(0).choice(count, min(QUERIES, count), replace=False)
    with canvas_at(path, width=9, height=9.4, print_height=4.6) as canvas:
        (axes,) = canvas.panels()
        shown, size = (PRINTED, 5.5) if canvas.for_print else (SHOWN, 8)
        starts = [1.3 + group * (shown + 0.3) for group in range(len(neighbours))]
        for row, query in enumerate(queries):
            places = {0.0: query}
            for start, found in zip(starts, neighbours.values(), strict=True):
                places |= {start + rank: index for rank, index in enumerate(found.voters[query, :shown]) if index >= 0}
            for column, index in places.items():
                _draw_tile(axes, stimuli, query, index, (column * pitch, row * row_pitch), size)
        for column, heading in zip([0, *starts], ("query", "nearest", "nearest that share no source"), strict=True):
            axes.text(column * pitch, -GAP, heading, size=size + 1)
        axes.set(xlim=(-GAP, (starts[-1] + shown) * pitch), ylim=(len(queries) * row_pitch, -3 * GAP))
        axes.set_axis_off()
        entries = [(name, Patch(fill=False, lw=1.5, color=colour)) for name, colour in MATCHES.values()]
        canvas.legend(entries, "Labels: shape above texture")
