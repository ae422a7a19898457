"""Statistics of a dataset that need no model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft

from synthgen.importing.resolve import DatasetLike, as_dataset
from synthgen.source import MIN_SIZE
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike
from synthgen.support.looks import Look, looks_of
from synthgen.support.outputs import write_plot
from synthgen.support.parallel import available_cores, ordered_map
from synthgen.support.pixels import as_rgb, resize_batch
from synthgen.support.text import aligned, number

DEFAULT_IMAGES, MAX_IMAGES = 5000, 100_000
BLANK_DEVIATION = 2 / 255
THUMBNAIL_SIDE, DUPLICATE_CORRELATION = 16, 0.99
ROWS_AT_ONCE = 512
COLUMNS = {
    "spectrum_slope": "slope",
    "gradient_kurtosis": "kurtosis",
    "mean": "mean",
    "deviation": "deviation",
    "colourfulness": "colourfulness",
    "blank_share": "blank",
    "duplicate_share": "near-duplicate",
}


def radial_power(grey: np.ndarray) -> np.ndarray:
    """(N, side // 2) mean power at 1, 2, ... cycles per image. A Hann window hides the borders."""
    side = grey.shape[1]
    window = np.hanning(side + 2)[1:-1].astype(np.float32)
    windowed = (grey - grey.mean((1, 2), keepdims=True)) * np.outer(window, window)
    power = np.abs(scipy.fft.rfft2(windowed, norm="forward")) ** 2
    rings = np.rint(np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) * side).ravel()
    return np.stack([power.reshape(len(grey), -1)[:, rings == ring].mean(1) for ring in range(1, side // 2 + 1)], 1)


def per_image(images: np.ndarray) -> dict[str, np.ndarray]:
    """For (N, side, side, C) uint8 images."""
    planes = np.ascontiguousarray(as_rgb(images).transpose(3, 0, 1, 2), np.float32) / 255
    grey = planes.mean(0)
    log_power = np.log(radial_power(grey) + 1e-20)
    cycles = np.arange(1, log_power.shape[1] + 1)
    fitted = cycles >= min(4, len(cycles) - 1)  # the window smears the lowest frequencies
    squares = np.square(np.concatenate([np.diff(grey, axis=axis).reshape(len(grey), -1) for axis in (1, 2)], 1))
    thumbnails = resize_batch(images, min(THUMBNAIL_SIDE, images.shape[1])).astype(np.float32)
    thumbnails = (thumbnails - thumbnails.mean((1, 2), keepdims=True)).reshape(len(images), -1)
    return {
        "log_power": log_power,
        "spectrum_slope": np.polyfit(np.log(cycles[fitted]), log_power[:, fitted].T, 1, w=cycles[fitted] ** -0.5)[0],
        "gradient_kurtosis": np.square(squares).mean(1) / (squares.mean(1) ** 2 + 1e-30),
        "mean": grey.mean((1, 2)),
        "deviation": planes.std((2, 3)).mean(0),
        "colourfulness": (planes - grey).std((2, 3)).mean(0),
        "thumbnails": thumbnails / (np.linalg.norm(thumbnails, axis=1, keepdims=True) + 1e-12),
    }


def _repeats(thumbnails: np.ndarray) -> int:
    """How many are nearly the same as an earlier one."""
    count = 0
    for start in range(0, len(thumbnails), ROWS_AT_ONCE):
        stop = start + ROWS_AT_ONCE
        is_alike = thumbnails[start:stop] @ thumbnails[:stop].T > DUPLICATE_CORRELATION
        count += int(np.tril(is_alike, start - 1).any(1).sum())
    return count


def stats(source: DatasetLike, count: int = DEFAULT_IMAGES) -> dict[str, Any]:
    """Medians and shares over a fixed random sample of `count` images. Blank images count only in their share."""
    if not 2 <= count <= MAX_IMAGES:
        raise InputError(f"count must be from 2 to {MAX_IMAGES:,}, not {count}")
    dataset = as_dataset(source).sample(count)
    if dataset.layout.size < MIN_SIZE:
        raise InputError(f"{dataset.folder} has images of {dataset.layout.size} px, and stats needs {MIN_SIZE} or more")
    step = max(1, 2**19 // dataset.layout.size**2)
    jobs = ((slice(start, start + step),) for start in range(0, len(dataset), step))
    parts = list(ordered_map(lambda rows: per_image(dataset.images(rows)), jobs, available_cores()))
    values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    filled = values["deviation"] >= BLANK_DEVIATION
    medians = {
        name: np.median(column[filled], 0).tolist() if filled.any() else None
        for name, column in values.items()
        if name != "thumbnails"
    }
    return {
        "dataset": str(getattr(source, "folder", source)),
        "images": len(dataset),
        "size": dataset.layout.size,
        "blank_share": float(1 - filled.mean()),
        "duplicate_share": _repeats(values["thumbnails"][filled]) / len(dataset),
        **medians,
    }


def stats_table(results: Sequence[dict[str, Any]]) -> str:
    rows = []
    for result in results:
        values = [number(result[key], ".1%" if "share" in key else ".2f") for key in COLUMNS]
        rows.append([result["dataset"], f"{result['images']:,}", *values])
    return aligned([["dataset", "sample", *COLUMNS.values()], *rows])


def save_plot(results: Sequence[dict[str, Any]], out: PathLike | None = None) -> Path:
    job = ["stats", *([result["dataset"], result["images"]] for result in results)]
    return write_plot(out, "stats.png", job, partial(_draw, results))


def _draw_spectra(axes: Any, results: Sequence[dict[str, Any]], looks: dict[str, Look]) -> list[tuple[str, Any]]:
    entries = []
    for result in results:
        power, name = np.exp(result["log_power"] or []), result["dataset"]
        (line,) = axes.plot(np.arange(len(power)) + 1, power, **looks[name].bare_line)
        entries.append((name, line))
    if any(result["log_power"] for result in results):
        axes.set(xscale="log", yscale="log")
    axes.set(xlabel="cycles per image", ylabel="median power")
    for axis in (axes.xaxis, axes.yaxis):  # the default labels need maths text
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    return entries


def _draw(results: Sequence[dict[str, Any]], path: PathLike) -> None:
    from synthgen.support.figures import canvas_at

    keys, looks = [key for key in COLUMNS if key != "mean"], looks_of(result["dataset"] for result in results)
    with canvas_at(path, width=11, height=max(4.5, 0.4 * len(results)), print_height=3.6 + len(results) / 4) as canvas:
        wide = [["spectra", "spectra", *keys[:3]], ["spectra", "spectra", *keys[3:]]]
        tall = [["spectra"] * 3, ["spectra"] * 3, keys[:3], keys[3:]]
        mosaic: Any = tall if canvas.for_print else wide
        panels = canvas.figure.subplot_mosaic(mosaic)
        colours = [looks[result["dataset"]].colour for result in results]
        for key in keys:
            panels[key].barh(-np.arange(len(results)), [result[key] or 0 for result in results], color=colours)
            panels[key].set(xlabel=COLUMNS[key], yticks=[])
        for key in ("blank_share", "duplicate_share"):
            panels[key].set_xlim(0, max(0.01, panels[key].get_xlim()[1]))
            panels[key].xaxis.set_major_formatter("{x:.1%}")
            panels[key].locator_params("x", nbins=2)
        canvas.legend(_draw_spectra(panels["spectra"], results, looks))
