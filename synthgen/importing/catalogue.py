"""Real data by name: downloaded once into the cache, and checked."""

import hashlib
import os
import posixpath
import shutil
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from synthgen.importing.tree import FileTree
from synthgen.support.errors import InputError, unknown
from synthgen.support.files import (
    PathLike,
    cache_folder,
    packaged,
    read_toml,
    scratch_path,
    sha256_of,
    sole_writer,
    whole_file,
)
from synthgen.support.progress import log, progress_bar
from synthgen.support.settings import Settings, option

TIMEOUT_SECONDS = 30
IMAGE_KINDS = ("photo", "generated")


class UnavailableError(InputError):
    """An entry could not be downloaded."""


@dataclass(frozen=True, kw_only=True)
class Entry(Settings):
    about: str = ""
    url: str
    terms: str
    kind: str = option("photo", choices=(*IMAGE_KINDS, "network", "trials"))  # generated images have no classes
    sha256: str | None = None
    folder: str | None = None  # the only part of the archive that is kept
    files: str = "*.png"  # those of that folder that are kept
    content_sha256: str | None = None  # of their `sha256sum` listing

    @property
    def holds_images(self) -> bool:
        return self.kind in IMAGE_KINDS


def catalogue() -> dict[str, Entry]:
    """The packaged entries, and those of the TOML file that $SHAPEBIAS_CATALOGUE names, such as a mirror's."""
    entries = read_toml(packaged("real.toml"))
    if extra := os.environ.get("SHAPEBIAS_CATALOGUE"):
        entries |= read_toml(Path(extra))
    return {name: Entry.from_dict(values) for name, values in entries.items()}


def cached_path(name: str) -> Path:
    """Where an entry's checked copy is, or will be."""
    entries = catalogue()
    if name not in entries:
        raise unknown("dataset", name, entries)
    entry = entries[name]
    version = hashlib.sha256((entry.sha256 or entry.content_sha256 or entry.url).encode()).hexdigest()[:12]
    return cache_folder("downloads") / name / f"{name}-{version}"


def _wanted_files(entry: Entry, tree: FileTree) -> list[str]:
    return [name for name in tree.names if fnmatchcase(posixpath.basename(name), entry.files)]


def _in_its_folder(entry: Entry, tree: FileTree) -> dict[str, str]:
    """Each of the entry's files in a copy of the archive, with its name below the entry's folder."""
    parts = {name: f"/{name}".rpartition(f"/{entry.folder}/") for name in _wanted_files(entry, tree)}
    return {name: below for name, (_, folder, below) in parts.items() if folder}


def _in_any_folder(entry: Entry, tree: FileTree) -> dict[str, str]:
    """The same in a copy of that folder alone, under whatever name."""
    names = _wanted_files(entry, tree)
    if not names:
        raise InputError(f"{tree.path} holds no {entry.folder}")
    root = posixpath.commonpath(list(map(posixpath.dirname, names)))
    return {name: name.removeprefix(f"{root}/") for name in names}


def _keep(entry: Entry, tree: FileTree, below: dict[str, str], kept: Path) -> None:
    """Pack the entry's files into a zip of their own, checking them by content."""
    listing = hashlib.sha256()
    with zipfile.ZipFile(kept, "w") as archive:
        for name in sorted(below, key=below.__getitem__):
            content = tree.read(name)
            listing.update(f"{hashlib.sha256(content).hexdigest()}  {below[name]}\n".encode())
            archive.writestr(zipfile.ZipInfo(below[name]), content)
    _require_checksum(listing.hexdigest(), entry.content_sha256)


def _keep_others_of_the_archive(name: str, tree: FileTree) -> None:
    """So that one download serves them all. One that fails here will say why when it is asked for."""
    entries = catalogue()
    for other, entry in entries.items():
        is_beside = other != name and entry.url == entries[name].url and entry.folder
        if is_beside and not cached_path(other).exists() and (below := _in_its_folder(entry, tree)):
            path = cached_path(other)
            with suppress(InputError), sole_writer(path.parent), whole_file(path) as kept:
                _keep(entry, tree, below, kept)


def _require_checksum(found: str, expected: str | None) -> None:
    if expected and found != expected:
        raise InputError(f"its SHA-256 is {found[:16]}..., not the published {expected[:16]}...")


def _retrieve(name: str, entry: Entry, path: Path) -> None:
    import pooch

    log.info(f"Downloading {name} from {entry.url} (terms: {entry.terms})")
    # pooch sets the total. It takes a bar whose total is 0 as no bar.
    bar = progress_bar(1, name, unit="B", unit_scale=True)
    try:
        pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=TIMEOUT_SECONDS)(entry.url, str(path), None)
    except OSError as error:
        cause = error.strerror or getattr(getattr(error, "response", None), "status_code", None) or type(error).__name__
        raise InputError(f"{entry.url} could not be downloaded ({cause})") from error
    finally:
        bar.close()


def _obtain(name: str, entry: Entry, local_copy: PathLike | None, kept: Path) -> None:
    with scratch_path(kept) as scratch:
        source = Path(local_copy or scratch)
        if local_copy is None:
            _retrieve(name, entry, source)
        if entry.folder:
            tree = FileTree(source)
            _keep(entry, tree, _in_its_folder(entry, tree) or _in_any_folder(entry, tree), kept)
            _keep_others_of_the_archive(name, tree)
            return
        if not source.is_file():
            raise InputError(
                f"--from takes the published file, {posixpath.basename(entry.url)}, and {source} is no file"
            )
        _require_checksum(sha256_of(source), entry.sha256)
        if entry.holds_images and not FileTree(source).names:  # listing refuses a damaged or unsafe archive
            raise InputError("the archive is empty")
        (shutil.copyfile if local_copy else shutil.move)(source, kept)


def download(name: str, local_copy: PathLike | None = None) -> Path:
    """The checked file of a catalogue entry. It comes from the cache, from `local_copy`, or from its address."""
    path = cached_path(name)
    if path.exists():
        return path
    with sole_writer(path.parent, wait=True):
        try:
            if not path.exists():
                with whole_file(path) as kept:
                    _obtain(name, catalogue()[name], local_copy, kept)
        except InputError as error:
            raise UnavailableError(
                f"{name} is not available: {error}. Give the path of a local copy in place of the name, "
                f"or add one with `synthgen fetch {name} --from PATH`"
            ) from error
    return path
