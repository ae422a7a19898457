"""Attention maps beside their stimuli."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from shapebias.evaluation.attention import AttentionMaps
from synthgen.support.figures import canvas_at
from synthgen.support.files import PathLike
from synthgen.support.outputs import plot_format, write_plot
from synthgen.support.pixels import as_rgb

MOST_SHOWN, MOST_PRINTED = 8, 4


def save_attention(maps: AttentionMaps, out: PathLike | None = None, *, heads: bool = False) -> Path:
    job = ["attention", maps.model, maps.layer, xxh3_64_hexdigest(maps.images.tobytes()), heads]
    return write_plot(out, "attention.png", job, partial(draw_attention, maps, heads=heads))


def _title(measures: dict[str, Any]) -> str:
    entropy = f"entropy {measures['entropy']:.2f}"
    if measures["figure_area"] is None:
        return entropy
    return f"{entropy}\n{measures['figure_attention']:.0%} on\n{measures['figure_area']:.0%} of area"


def draw_attention(maps: AttentionMaps, path: PathLike, *, heads: bool = False) -> None:
    """A column for each image: the stimulus, the mean of the heads, and with `heads` each of them."""
    most = MOST_PRINTED if plot_format(path) == "pdf" else MOST_SHOWN
    shown = np.linspace(0, len(maps.images) - 1, min(most, len(maps.images))).round().astype(int)
    layers, names = maps.heads[shown].mean(1, keepdims=True), ["stimulus", "all heads"]
    if heads:
        layers = np.concatenate([layers, maps.heads[shown]], 1)
        names += [f"head {head}" for head in range(maps.heads.shape[1])]
    layers = layers / layers.mean((2, 3), keepdims=True)
    measures, brightest = maps.per_image(), max(2, np.percentile(layers, 99))
    width, height = max(5.5, 1.35 * len(shown) + 1.2), 1.35 * len(names) + 0.7
    with canvas_at(path, width=width, height=height, print_height=0.68 * len(names) + 0.35) as canvas:
        bare = {"xticks": [], "yticks": [], "frame_on": False}
        grid = canvas.figure.subplots(len(names), len(shown), squeeze=False, subplot_kw=bare)
        for column, index in enumerate(shown):
            grid[0, column].imshow(as_rgb(maps.images[index]))
            grid[0, column].set_title(_title(measures[index]), fontsize="x-small" if canvas.for_print else "small")
            for row, weights in enumerate(layers[column], 1):
                picture = grid[row, column].imshow(weights, cmap="magma", vmin=0, vmax=brightest)
        for axes, name in zip(grid[:, 0], names, strict=True):
            axes.set_ylabel(name)
        shrink = min(1, 3 / len(names))
        canvas.figure.colorbar(
            picture, ax=grid, label="attention / uniform", extend="max", fraction=0.03, pad=0.01, shrink=shrink
        )
        title = f"{maps.model}, block {maps.layer}, {maps.images.shape[1]} px"
        canvas.title(f"{title}, enlarged" if maps.enlarged else title)
