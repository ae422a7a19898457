"""How a dataset or a model is drawn. Markers are hollow and dashes differ, so that no line hides another."""

import zlib
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

COLOURS = (
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf", "#a8a915", "#222222",
    "#1b9e77", "#d95f02", "#393b79", "#e7298a", "#637939", "#e6ab02", "#7b4173", "#6baed6", "#843c39", "#00585e",
)  # fmt: skip
MARKERS = "os^Dv<>"
DASHES = ((), (5, 1.5), (1.2, 1.2), (5, 1.5, 1.2, 1.5), (2.5, 2.5), (8, 2))
PHOTOGRAPHS = "tiny-imagenet"
# These own the first colours.
WELL_KNOWN = (
    "oriented", "sparse", "high-freq", "random", "fractals", "shaders", "programs", "dead-leaves", "spectrum",
    PHOTOGRAPHS,
)  # fmt: skip


class Look(NamedTuple):
    colour: str
    pattern: int  # chooses the marker and the dashes

    @classmethod
    def numbered(cls, place: int) -> "Look":
        return cls(COLOURS[place % len(COLOURS)], place)

    @property
    def points(self) -> dict[str, Any]:
        """Keywords for `plot` and `errorbar`."""
        return {"color": self.colour, "marker": MARKERS[self.pattern % len(MARKERS)], "mfc": "none", "ls": "none"}

    @property
    def line(self) -> dict[str, Any]:
        dashes = DASHES[self.pattern % len(DASHES)]
        return self.points | {"ls": (0, dashes) if dashes else "-"}

    @property
    def bare_line(self) -> dict[str, Any]:
        return self.line | {"marker": ""}


def _plain(name: str) -> str:
    return PurePath(name).name.removeprefix("stylegan-")


def looks_of(datasets: Iterable[str]) -> dict[str, Look]:
    """A look follows from the name alone, unless another of these datasets has taken it."""
    places: dict[str, int] = {}
    spare = len(COLOURS) - len(WELL_KNOWN)
    for name in sorted(set(datasets), key=lambda name: (_plain(name) not in WELL_KNOWN, name)):
        plain, taken = _plain(name), set(places.values())
        first = zlib.crc32(plain.encode(errors="replace"))
        own = [WELL_KNOWN.index(plain)] if plain in WELL_KNOWN else []
        others = [len(WELL_KNOWN) + (first + step) % spare for step in range(spare)]
        places[name] = next(place for place in [*own, *others, *range(len(taken) + 1)] if place not in taken)
    return {name: Look.numbered(place) for name, place in places.items()}
