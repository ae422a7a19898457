"""Matplotlib, set up once: no screen, no global state, and users' names drawn as they are spelt."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, whole_file
from synthgen.support.text import printable

FORMATS = ("png", "pdf", "svg")
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
}


def colour_of(place: int) -> Any:
    """Ten strong colours, then ten pale ones."""
    return matplotlib.colormaps["tab20"](2 * place % 20 + place // 10 % 2)


def require_format(path: PathLike) -> str:
    if (ending := Path(path).suffix[1:].lower()) not in FORMATS:
        raise InputError(f"{Path(path).name} must end in .png, .pdf or .svg")
    return ending


@contextmanager
def figure_at(*paths: PathLike, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure, sized in inches, and save it to each path when the block ends."""
    endings = list(map(require_format, paths))
    with matplotlib.rc_context(STYLE):
        figure = Figure((width, height), dpi=130, layout="constrained")
        yield figure
        for text in figure.findobj(Text):
            text.set_text(printable(text.get_text()))
        for path, ending in zip(paths, endings, strict=True):
            with whole_file(path) as partial:
                figure.savefig(partial, format=ending)
            figure.set_layout_engine("none")  # laying it out again is half the cost
