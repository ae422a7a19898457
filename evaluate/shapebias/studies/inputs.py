"""What a study's inputs hold now, found without making, importing or downloading any."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shapebias.data.labelling import is_table
from shapebias.models.names import checkpoint_and_key, folder_checksum
from shapebias.runs.folder import Run
from shapebias.studies.study import PATH_KEYS, Cell, Study
from shapebias.training.config import TrainConfig
from synthgen.importing.tree import FileTree, is_archive
from synthgen.registry import source_from
from synthgen.shards.reader import is_dataset, load_manifest
from synthgen.support.errors import InputError
from synthgen.support.files import digest_of, sha256_once
from synthgen.support.outputs import RUN

MEASURED_BY = ("probe_images", "probe_holdout", "aggregate")


def _checksum_of(path: Path, *, holds_images: bool) -> str:
    try:
        if is_dataset(path):
            return load_manifest(path).checksum
        if RUN.is_at(path):
            return Run(path).weights_checksum()
        if is_table(path):
            return digest_of([sha256_once(path), _checksum_of(path.parent, holds_images=True)])
        if not path.is_dir() and not is_archive(path):
            return sha256_once(path)
        from synthgen.importing.listing import checksum_of_data

        return checksum_of_data(FileTree(path)) if holds_images else FileTree(path).checksum
    except (InputError, OSError):
        return "unreadable"  # the cells that need it will say why


class Stamp(NamedTuple):
    checksum: str
    absent: frozenset[str] = frozenset()  # files that are gone, and are taken to be as they last were


class Inputs:
    """`remembered` stands in for files that are gone, as where a study's folder was copied without its data."""

    def __init__(self, study: Study, remembered: Mapping[str, str]) -> None:
        self.study, self.remembered = study, remembered
        self.checksums: dict[str, str | None] = {}  # of each path that was looked for; None where nothing is there
        self._of_paths: dict[str, str | None] = {}
        self._of_datasets: dict[str, Stamp] = {}

    def _or_remembered(self, place: str, text: str, checksum: str | None) -> Stamp:
        self.checksums[place] = checksum
        if checksum:
            return Stamp(checksum)
        return Stamp(self.remembered[place], frozenset([text])) if place in self.remembered else Stamp(text)

    def _of_path(self, text: str, owner: str = "", *, holds_images: bool = True) -> Stamp:
        """Or of a name, such as a catalogue's."""
        path, key = checkpoint_and_key(text)
        if text not in self._of_paths:
            self._of_paths[text] = _checksum_of(path, holds_images=holds_images) + key if path.exists() else None
        return self._or_remembered(digest_of([owner, path.name])[:16], text, self._of_paths[text])

    def _of_dataset(self, name: str, within: frozenset[str]) -> Stamp:
        spec = self.study.datasets[name]
        table, absent = dict(spec.table), frozenset[str]()
        for key in table.keys() & PATH_KEYS:
            if key == "source" and table[key] in self.study.datasets.keys() - within:
                found = self._of_dataset(table[key], within | {table[key]})
            else:
                found = self._of_path(table[key], spec.key, holds_images=key == "source")
            table[key], absent = found.checksum, absent | found.absent
        if "generator" in table:
            with suppress(InputError):  # as from a recipe that is gone
                source = source_from(spec.table)
                table |= {"generator": source.name, "revision": source.revision, "code": source.code()}
        return Stamp(digest_of(table)[:12], absent)

    def stamp(self, name: str) -> Stamp:
        """Of a dataset of the manifest, or of any other name or path."""
        if name not in self.study.datasets:
            return self._of_path(name)
        if name not in self._of_datasets:
            self._of_datasets[name] = self._of_dataset(name, frozenset([name]))
        return self._of_datasets[name]

    def _of_model(self, config: TrainConfig) -> Stamp:
        model = config.model or ""
        place = digest_of(["model", model, config.pretrained])[:16]
        return self._or_remembered(place, model, folder_checksum(model, with_weights=config.pretrained))

    def _stamps_of(self, cell: Cell) -> list[Stamp]:
        names = (cell.data, cell.monitoring.stimuli, cell.monitoring.downstream, cell.config.init)
        stamps = [*(self.stamp(name) if name else Stamp("") for name in names), self._of_model(cell.config)]
        return [*stamps, self.stamp(cell.monitoring.head_data)] if cell.monitoring.head_data else stamps

    def key(self, cell: Cell) -> str:
        """It changes with anything that could change the cell's results."""
        config = {name: value for name, value in cell.config.changed().items() if name != "init"}
        measuring = {name: value for name, value in cell.monitoring.changed().items() if name in MEASURED_BY}
        checksums = [stamp.checksum for stamp in self._stamps_of(cell)]
        return digest_of([checksums, config, measuring, cell.inspection])[:16]

    def absent(self, cell: Cell) -> list[str]:
        return sorted({path for stamp in self._stamps_of(cell) for path in stamp.absent})
