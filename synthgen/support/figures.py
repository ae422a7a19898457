"""Matplotlib, set up once: no screen, no global state, and users' names drawn as they are spelt.

A PDF is for print. It is one column wide, its panels are stacked, and it has no title or footer.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from synthgen.support.files import PathLike, whole_file
from synthgen.support.outputs import plot_format
from synthgen.support.text import printable

COLUMN_INCHES = 3.25
POINTS_PER_INCH = 72
LETTER_WIDTH, LINE_HEIGHT, LEGEND_HANDLE = 0.56, 1.5, 5  # in font sizes
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
}
PRINT_STYLE: Any = STYLE | {"font.size": 7, "lines.markersize": 3.5, "lines.linewidth": 1, "lines.markeredgewidth": 0.7}

LegendEntries = Sequence[tuple[str, Any]]  # labels, each with its artist


@dataclass(frozen=True)
class Canvas:
    """A title, a footer and a legend each make it taller, so the panels keep their size."""

    figure: Figure
    for_print: bool

    def _letters_across(self, points: float) -> int:
        return int(self.figure.get_figwidth() * POINTS_PER_INCH / (LETTER_WIDTH * points))

    def _add_lines(self, count: int, points: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + count * LINE_HEIGHT * points / POINTS_PER_INCH)

    def _wrapped_with_room(self, text: str, points: float) -> str:
        text = fill(text, self._letters_across(points))
        self._add_lines(len(text.splitlines()), points)
        return text

    def panels(self, count: int = 1, **sharing: Any) -> list[Any]:
        rows, columns = (count, 1) if self.for_print else (1, count)
        return list(self.figure.subplots(rows, columns, squeeze=False, **sharing).flat)

    def title(self, text: str) -> None:
        if not self.for_print:
            self.figure.suptitle(self._wrapped_with_room(text, 11), fontsize=11)

    def footer(self, text: str) -> None:
        if not self.for_print:
            self.figure.supxlabel(self._wrapped_with_room(text, 7), fontsize=7, color="0.3")

    def legend(self, entries: LegendEntries, heading: str = "") -> None:
        """Above the panels in print, and to their right on a screen."""
        if not entries:
            return
        points = matplotlib.rcParams["font.size"]
        handle = math.ceil(LEGEND_HANDLE / LETTER_WIDTH)
        room = self._letters_across(points) if self.for_print else 40 + handle
        labels = [fill(label, room - handle) for label, _ in entries]
        longest = max(len(line) for label in labels for line in label.split("\n"))
        columns = min(len(labels), room // (longest + handle)) if self.for_print else 1
        heading = fill(heading, room - handle)
        lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + len(heading.splitlines())
        if self.for_print:
            self._add_lines(lines, points)
        else:
            self._make_room_at_the_side(max([longest, *map(len, heading.splitlines())]) + handle, lines, points)
        # Matplotlib drops a label that starts with an underscore, so the real ones are set afterwards.
        legend = self.figure.legend(
            [artist for _, artist in entries],
            ["label"] * len(labels),
            loc="outside upper center" if self.for_print else "outside right center",
            ncols=columns,
            columnspacing=1,
            title=heading or None,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)

    def _make_room_at_the_side(self, letters: int, lines: int, points: float) -> None:
        width, height = self.figure.get_size_inches()
        inches = points / POINTS_PER_INCH
        self.figure.set_size_inches(
            width + letters * LETTER_WIDTH * inches, max(height, (lines + 6) * LINE_HEIGHT * inches)
        )


@contextmanager
def canvas_at(path: PathLike, *, width: float, height: float, print_height: float) -> Iterator[Canvas]:
    """Yield a canvas, sized in inches, and save it when the block ends."""
    ending = plot_format(path)
    for_print = ending == "pdf"
    with matplotlib.rc_context(PRINT_STYLE if for_print else STYLE):
        size = (COLUMN_INCHES, print_height) if for_print else (width, height)
        figure = Figure(size, dpi=400 if for_print else 130, layout="constrained")
        yield Canvas(figure, for_print)
        for text in figure.findobj(Text):
            text.set_text(printable(text.get_text()))
        with whole_file(path) as partial:
            figure.savefig(partial, format=ending, metadata={"CreationDate": None} if for_print else None)
