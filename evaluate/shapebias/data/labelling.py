"""Where stimuli get their labels: from a table, from their names, from their folders, or from a dataset's columns."""

import posixpath
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from synthgen.importing.cue_table import TABLE_ENDINGS, cue_tables, plain_label, read_cue_table
from synthgen.importing.importer import ImageImport
from synthgen.importing.resolve import DatasetLike
from synthgen.shards.reader import Dataset, is_dataset
from synthgen.stimuli.cues import Cues, is_stimulus_name, with_cues
from synthgen.support.errors import InputError
from synthgen.support.progress import log
from synthgen.support.text import first_few


class Labelling(NamedTuple):
    images: Dataset
    cues: Cues
    listed: list | None = None  # the labels of a table, which the names don't tell
    sources_known: bool = True


def is_table(source: DatasetLike) -> bool:
    return str(source).lower().endswith(TABLE_ENDINGS) and Path(str(source)).is_file()


def images_beside(source: DatasetLike) -> DatasetLike:
    """A table stands for its folder."""
    return Path(str(source)).parent if is_table(source) else source


def _from_table(dataset: Dataset, importer: ImageImport, table: str) -> Labelling:
    names = dataset.column("names")
    rows = read_cue_table(importer.tree, table, [importer.listing.root + name for name in names.tolist()])
    if unlisted := np.delete(names, list(rows)).tolist():
        log.warning(f"{table} has no row for {first_few(unlisted, 3)}, so they are left out")
    counts = Counter(label for row in rows.values() for label in {row.shape, row.texture})
    if lone := [repr(label) for label, count in counts.items() if count == 1]:
        log.warning(f"{table} has {first_few(lone, 3)} on one image only: check the spelling")
    conflicting = {place: row for place, row in rows.items() if row.shape != row.texture}
    if len(conflicting) < len(rows):
        log.info(f"{len(rows) - len(conflicting):,} images of {table} are left out: their shape and texture agree")
    places, chosen = np.array(list(conflicting), int), list(conflicting.values())
    # A source counts within its label, so that it may be just a number. An image without one is its own.
    shape_sources = [repr((row.shape, row.shape_source or row.line)) for row in chosen]
    texture_sources = [repr((row.texture, row.texture_source or row.line)) for row in chosen]
    shapes, textures = np.array([row.labels[:2] for row in chosen], str).reshape(-1, 2).T
    cues = Cues.from_labels(names[places], shapes, textures, shape_sources, texture_sources)
    listed = [row.labels for row in chosen]
    return Labelling(dataset.select(places), cues, listed, all(map(all, listed)))


def _table_of(source: DatasetLike, importer: ImageImport) -> str | None:
    if is_table(source):
        return Path(str(source)).name
    tables = cue_tables(importer.tree)
    if len(tables) > 1:
        raise InputError(f"{source} has several tables of labels ({first_few(tables, 3)}): give one as the stimuli")
    return next(iter(tables), None)


def _from_folders(dataset: Dataset, source: DatasetLike) -> Labelling:
    names = dataset.column("names")
    if dataset.labels is not None:
        folders = np.array(dataset.classes)[dataset.labels].tolist()
    else:
        folders = [posixpath.basename(posixpath.dirname(name)) for name in names.tolist()]
    if "" in folders or len(set(folders)) < 2:
        raise InputError(
            f"{names[folders.index(min(folders))]} of {getattr(source, 'folder', source)} has no label: add a CSV with "
            "the columns file, shape and texture, name images like cat1-clock3.png, or give each category a folder"
        )
    return Labelling(dataset, Cues.from_categories(names, np.array(list(map(plain_label, folders)))))


def labelled(source: DatasetLike, dataset: Dataset) -> Labelling:
    """`dataset` has every image of `source`. Those whose shape and texture agree are left out."""
    if not isinstance(source, Dataset) and Path(source).exists() and not is_dataset(source):
        importer = ImageImport(source=str(images_beside(source)), labels=False)
        if table := _table_of(source, importer):
            return _from_table(dataset, importer, table)
    if "names" in dataset.column_names and "texture_labels" not in dataset.column_names:
        are_named = [is_stimulus_name(name) for name in dataset.column("names").tolist()]
        if np.mean(are_named) < 0.5:
            return _from_folders(dataset, source)
    return Labelling(*with_cues(dataset))
