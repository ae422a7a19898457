"""A table for a paper, as CSV, LaTeX or Markdown. Users' names stay text in each."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, write_bytes, write_csv
from synthgen.support.outputs import require_free, write_output
from synthgen.support.progress import log
from synthgen.support.text import printable, with_interval

UNTRAINED = "untrained "
TEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # these would join the end of the row before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
TEX_SIGNS = str.maketrans({"%": r"\%", "-": "$-$", "+": "$+$", "±": r"$\pm$"})
# So that the file compiles without booktabs too.
TEX_RULES = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")) + "%"


class Quantity(NamedTuple):
    value: float | None
    style: str = ".3f"
    interval: Sequence[float] | None = None
    deviation: float | None = None

    def __str__(self) -> str:
        text = with_interval(self.value, self.interval, self.style)
        return text if self.deviation is None else f"{text} ± {self.deviation:{self.style}}"


Line = dict[str, str | Quantity]  # by the columns' titles


class Table:
    """Columns that are empty in every line are left out."""

    def __init__(self, lines: Sequence[Line], notes: Iterable[str] = ()) -> None:
        titles = dict.fromkeys(title for line in lines for title in line)
        self.titles = [title for title in titles if any(line.get(title) for line in lines)]
        self.lines = [{title: line.get(title, "") for title in self.titles} for line in lines]
        self.notes = list(notes)

    def is_numeric(self, title: str) -> bool:
        return any(isinstance(line[title], Quantity) for line in self.lines)

    def cells(self, text: Callable[[str], str] = str, number: Callable[[Quantity], str] = str) -> list[list[str]]:
        """The titles, and then the lines."""
        rows = [self.titles, *(line.values() for line in self.lines)]
        return [[number(cell) if isinstance(cell, Quantity) else text(cell) for cell in row] for row in rows]

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """An untrained twin follows its model."""
        names = {UNTRAINED + name: UNTRAINED + new for name, new in names.items()} | dict(names)

        def shown(cell: str | Quantity) -> str | Quantity:
            return names.get(cell, cell) if isinstance(cell, str) else cell

        return Table([{title: shown(cell) for title, cell in line.items()} for line in self.lines], self.notes)


def _one_line(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in printable(text)).strip()


def _as_tex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(TEX_ESCAPES))


def _write_tex(table: Table, path: Path) -> None:
    cells = table.cells(_as_tex, lambda cell: str(cell).translate(TEX_SIGNS))
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    columns = "".join("r" if table.is_numeric(title) else "l" for title in table.titles)
    body = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    comments = [f"% {_one_line(note)}" for note in table.notes]
    write_bytes(path, "\n".join([*comments, TEX_RULES, *body, ""]).encode())


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(text))


def _write_markdown(table: Table, path: Path) -> None:
    header, *rows = table.cells(_as_markdown)
    rule = ["---:" if table.is_numeric(title) else "---" for title in table.titles]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    notes = ["", _as_markdown(" ".join(table.notes))] if table.notes else []
    write_bytes(path, "\n".join([*lines, *notes, ""]).encode())


def _csv_columns(title: str, cells: Sequence[str | Quantity]) -> dict[str, list[Any]]:
    """Unrounded numbers, with a column for each end of an interval."""
    columns: dict[str, list[Any]] = {title: [cell.value if isinstance(cell, Quantity) else cell for cell in cells]}
    numbers = [cell if isinstance(cell, Quantity) else Quantity(None) for cell in cells]
    if any(number.interval for number in numbers):
        for side, name in enumerate(("low", "high")):
            columns[f"{title}, {name}"] = [number.interval and number.interval[side] for number in numbers]
    if any(number.deviation is not None for number in numbers):
        columns[f"{title}, deviation"] = [number.deviation for number in numbers]
    return columns


def _write_csv(table: Table, path: Path) -> None:
    columns: dict[str, list[Any]] = {}
    for title in table.titles:
        columns |= _csv_columns(title, [line[title] for line in table.lines])
    write_csv(path, (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)))


WRITERS = {".csv": _write_csv, ".tex": _write_tex, ".md": _write_markdown}


def write_every_format(table: Table, stem: Path) -> None:
    for ending, write in WRITERS.items():
        write(table, stem.with_name(stem.name + ending))


@dataclass(frozen=True)
class TableFile:
    """What `--table` and `--rename` ask for. It is made before the work, so that a bad path wastes none."""

    path: PathLike | None
    names: Mapping[str, str] | None
    job: Any  # the command, as JSON values

    def __post_init__(self) -> None:
        if self.path is None:
            if self.names:
                raise InputError("--rename is for a table: give --table too")
            return
        if Path(self.path).suffix.lower() not in WRITERS:
            raise InputError(f"the table {Path(self.path).name} must end in .csv, .tex or .md")
        require_free(Path(self.path), self.job, "--table")

    def write(self, table: Table) -> None:
        if self.path is None:
            return
        names, writer = self.names or {}, WRITERS[Path(self.path).suffix.lower()]
        for name in names.keys() - {cell for row in table.cells() for cell in row}:
            log.warning(f"The table has no {name} to rename")
        write_output(self.path, self.path, self.job, lambda path: writer(table.renamed(names), path))
