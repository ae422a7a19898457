"""The field's per-category plot, and a sheet of stimuli with their neighbours."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.patches import Patch, Rectangle

from shapebias.data.stimuli import Stimuli
from shapebias.evaluation.result import Result
from shapebias.measures.decision import DecisionScore
from shapebias.measures.knn import Neighbours
from synthgen.support.figures import figure_at
from synthgen.support.files import PathLike
from synthgen.support.pixels import resize_batch

QUERIES, SHOWN, TILE, GAP = 8, 5, 96, 10
MATCHES = {
    (True, False): ("same shape", "tab:blue"),
    (False, True): ("same texture", "tab:orange"),
    (True, True): ("both", "tab:green"),
}


def draw_categories(results: Sequence[Result], path: PathLike) -> None:
    """Each shape category's decision bias, with people's. Vertical lines are the overall values."""
    decisions: list[DecisionScore] = [result.scores["decision"] for result in results]
    people = {name: category.human_shape_bias for name, category in decisions[0].categories.items()}
    names = sorted(people, key=lambda name: people[name] or 0)
    with figure_at(path, width=8, height=max(3, 1.6 + len(names) / 4 + len(results) / 12)) as figure:
        axes = figure.subplots()
        if decisions[0].human_shape_bias is not None:
            label, theirs = "people (Geirhos et al. 2019)", np.array([people[name] for name in names], float)
            axes.plot(theirs, names, "D", color="firebrick", ms=6, label=label, clip_on=False)
            axes.axvline(decisions[0].human_shape_bias, color="firebrick", lw=1)
        for result, decision, marker in zip(results, decisions, cycle("os^vPX")):
            biases = {name: category.shape_bias for name, category in decision.categories.items()}
            values = np.array([biases.get(name) for name in names], float)
            label = f"{result.model}, {result.protocol['size']} px"
            (points,) = axes.plot(values, names, marker, ms=6, label=label, clip_on=False)
            if decision.shape_bias is not None:
                axes.axvline(decision.shape_bias, color=points.get_color(), lw=1)
        axes.grid(axis="y", color="0.92")
        axes.set(xlim=(0, 1), xlabel="share of shape decisions, S / (S + T)", ylabel="shape category")
        axes.set_title(f"Decision shape bias on {results[0].protocol['stimuli']}")
        figure.legend(loc="outside lower center", ncols=2, fontsize="small")


def draw_neighbours(stimuli: Stimuli, neighbours: dict[str, Neighbours], path: PathLike) -> None:
    cues, pitch = stimuli.cues, TILE + GAP
    queries = np.random.default_rng(0).choice(len(cues), min(QUERIES, len(cues)), replace=False)
    with figure_at(path, width=10, height=7.6) as figure:
        axes = figure.subplots()
        for row, query in enumerate(queries):
            places = {0.0: query}
            for group, found in enumerate(neighbours.values()):
                start = 1.3 + group * (SHOWN + 0.3)
                places |= {start + rank: index for rank, index in enumerate(found.voters[query, :SHOWN]) if index >= 0}
            tiles = resize_batch(stimuli.images.read(list(places.values())), TILE)
            for (column, index), tile in zip(places.items(), tiles, strict=True):
                left, top = column * pitch, row * pitch
                axes.imshow(np.broadcast_to(tile, (TILE, TILE, 3)), extent=(left, left + TILE, top + TILE, top))
                match = (cues.shapes[index] == cues.shapes[query], cues.textures[index] == cues.textures[query])
                if column and match in MATCHES:
                    axes.add_patch(Rectangle((left, top), TILE, TILE, fill=False, lw=2.5, color=MATCHES[match][1]))
        for column, title in ((0, "query"), (1.3, "nearest neighbours"), (SHOWN + 1.6, "nearest that share no source")):
            axes.text(column * pitch, -GAP, title)
        axes.set(xlim=(-GAP, (2 * SHOWN + 1.6) * pitch), ylim=(len(queries) * pitch, -3 * GAP))
        axes.set_axis_off()
        figure.legend(
            handles=[Patch(fill=False, lw=2, color=colour, label=name) for name, colour in MATCHES.values()],
            loc="outside lower center",
            ncols=3,
        )
