"""A CSV that gives each image's shape and texture, as a spreadsheet saves it."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from synthgen.importing.tree import FileTree
from synthgen.support.errors import InputError
from synthgen.support.text import first_few

TABLE_ENDINGS = (".csv", ".tsv")
DELIMITERS = ",;\t"
MOST_ROWS_ABOVE_HEADER = 20
HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagename"),
    "shape": ("shape", "shapelabel", "shapeclass", "shapecategory"),
    "texture": ("texture", "texturelabel", "textureclass", "texturecategory"),
    "shape_source": ("shapesource",),
    "texture_source": ("texturesource",),
}
REQUIRED = ("file", "shape", "texture")


class CueRow(NamedTuple):
    line: int
    file: str
    shape: str
    texture: str
    shape_source: str = ""
    texture_source: str = ""

    @property
    def labels(self) -> tuple[str, str, str, str]:
        return self.shape, self.texture, self.shape_source, self.texture_source


def plain_label(text: str) -> str:
    """`Sports car.` and `sports_car ` are one label."""
    return "_".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _headers(text: str) -> Iterator[tuple[str, int, list[str]]]:
    """The delimiter, place and words of each early row that has a shape or a texture column."""
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for place, cells in enumerate(islice(rows, MOST_ROWS_ABOVE_HEADER + 1)):
            words = list(map(_word, cells))
            if sum(not set(words).isdisjoint(HEADINGS[column]) for column in REQUIRED) >= 2:
                yield delimiter, place, words


def _columns(words: list[str]) -> dict[str, int]:
    columns = {}
    for column, spellings in HEADINGS.items():
        spelling = next((spelling for spelling in spellings if spelling in words), None)
        if spelling is None and column in REQUIRED:
            raise InputError(f"it has no column {column!r}: name its columns file, shape and texture")
        if spelling and words.count(spelling) > 1:
            raise InputError(f"it has two columns {column!r}: keep one")
        if spelling:
            columns[column] = words.index(spelling)
    return columns


def _rows(text: str) -> Iterator[CueRow]:
    header = next(_headers(text), None)
    if header is None:
        raise InputError("it has no header: name its columns file, shape and texture")
    delimiter, place, words = header
    columns = _columns(words)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in islice(reader, place + 1, None):
        values = {column: "".join(cells[index : index + 1]).strip() for column, index in columns.items()}
        if not any(values.values()) or list(map(_word, cells)) == words:
            continue
        if empty := [column for column, value in values.items() if not value]:
            raise InputError(f"line {reader.line_num} has no {empty[0].replace('_', ' ')}: fill it in, or remove it")
        if any(cell.strip() for cell in cells[len(words) :]):
            raise InputError(
                f"line {reader.line_num} has more cells than the header: quote any that hold {delimiter!r}"
            )
        file = values.pop("file")
        yield CueRow(reader.line_num, file, **{column: plain_label(value) for column, value in values.items()})


def cue_tables(tree: FileTree) -> list[str]:
    """The tables that have such columns. Others, such as a log, are not ours to read."""
    found = []
    for name in tree.names:
        if name.lower().endswith(TABLE_ENDINGS):
            with tree.open(name) as file:
                start = file.read(2**16).replace(b"\0", b"").decode("ascii", "ignore")
            if any(_headers(start)):
                found.append(name)
    return found


def _endings(path: str) -> list[str]:
    """`a/b/c.png`, `b/c.png` and `c.png`."""
    parts = posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/")).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class _Finder:
    """A cell may have a path from the table's folder, from another machine's root, or a name without its ending."""

    def __init__(self, names: Sequence[str], folder: str) -> None:
        self.names, self.folder = names, folder
        self.exact = {_endings(name)[0]: place for place, name in enumerate(names)}
        self.by_ending: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            for ending in _endings(name.casefold()):
                for spelling in {ending, posixpath.splitext(ending)[0]}:
                    self.by_ending[spelling].append(place)

    def place_of(self, row: CueRow) -> int:
        if (path := _endings(posixpath.join(self.folder, row.file))[0]) in self.exact:
            return self.exact[path]
        endings = [ending for ending in _endings(row.file.casefold()) if ending in self.by_ending]
        if not endings:
            raise InputError(f"line {row.line} names {row.file!r}, which is not among the images")
        places = self.by_ending[endings[0]]
        if len(places) > 1:
            found = first_few([self.names[place] for place in places], 2, " or ")
            raise InputError(f"line {row.line} names {row.file!r}, which could be {found}: give its whole path")
        return places[0]


def read_cue_table(tree: FileTree, table: str, names: Sequence[str]) -> dict[int, CueRow]:
    """The row of each image that has one, by its place in `names`, which are the tree's."""
    text, finder, rows = tree.read_text(table), _Finder(names, posixpath.dirname(table)), dict[int, CueRow]()
    try:
        if "\0" in text:
            raise InputError("it is not UTF-8 text: save it as UTF-8")
        for row in _rows(text):
            earlier = rows.setdefault(finder.place_of(row), row)
            if earlier.labels != row.labels:
                raise InputError(f"lines {earlier.line} and {row.line} label {row.file!r} differently: keep one")
        if not rows:
            raise InputError("it has no rows")
    except (InputError, csv.Error) as error:
        raise InputError(f"{table} in {tree.path}: {error}") from None
    return dict(sorted(rows.items()))
