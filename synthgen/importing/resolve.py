"""Turn whatever a user gives as a dataset into shards: a dataset folder, images, an archive, or a name."""

from dataclasses import replace
from pathlib import Path

from synthgen.generation import generate, identity_of
from synthgen.importing.catalogue import catalogue, download
from synthgen.importing.importer import ImageImport
from synthgen.shards.reader import Dataset, check_shards, is_dataset, open_dataset
from synthgen.source import Source
from synthgen.support.errors import InputError, unknown
from synthgen.support.files import PathLike, cache_folder, digest_of, sha256_once

DatasetLike = PathLike | Dataset


def whole_dataset(source: PathLike) -> Dataset:
    """Every split of a dataset, an image folder or an archive, without reading all of it first."""
    return (open_dataset(source) if is_dataset(source) else as_dataset(source)).everything()


def require_findable(source: PathLike) -> None:
    """It is a path that exists, or a name of the catalogue."""
    name, names = str(source), [key for key, entry in catalogue().items() if entry.holds_images]
    if Path(source).exists() or name in names:
        return
    if Path(name).name != name or Path(name).suffix:
        raise InputError(f"{source} does not exist")
    raise InputError(f"{name} is not a file or folder, and is an {unknown('dataset', name, names)}")


def importer_of(source: PathLike, fit: str = "crop", *, labels: bool = True) -> ImageImport:
    """For a path, or else a name of the catalogue, which is downloaded if need be."""
    require_findable(source)
    name = str(source)
    if Path(source).exists():
        return ImageImport(source=name, fit=fit, labels=labels)
    kind = catalogue()[name].kind
    return ImageImport(source=str(download(name)), fit=fit, kind=kind, labels=labels and kind == "photo")


def generate_to_cache(source: Source) -> Dataset:
    return generate(source, cache_folder("datasets") / digest_of(identity_of(source))[:20], wait=True)


def import_to_cache(importer: ImageImport, size: int | None) -> Dataset:
    """Import once for each content and size."""
    sized = replace(importer, size=size)
    vars(sized).update(tree=importer.tree, listing=importer.listing)  # a tar is unpacked once
    return generate_to_cache(sized)


def as_dataset(source: DatasetLike, size: int | None = None, fit: str = "crop") -> Dataset:
    """Open a dataset. Images, archives and names are imported into the cache first, from the originals at `size`.

    A dataset that is already in shards keeps its size, and is checked against its checksums.
    """
    if isinstance(source, Dataset):
        return source
    if not is_dataset(source):
        return import_to_cache(importer_of(source, fit), size)
    dataset = open_dataset(source)
    check_shards(dataset.folder, dataset.manifest, sha256_once)
    return dataset


def fetch(name: str, out: PathLike | None = None, size: int | None = None, local_copy: PathLike | None = None) -> Path:
    """Download an entry of the catalogue once, check it, and import images to `out`. Others are only downloaded."""
    path = download(name, local_copy)
    entry = catalogue()[name]
    if not entry.holds_images:
        return path
    importer = ImageImport(source=str(path), size=size, kind=entry.kind, labels=entry.kind == "photo")
    if entry.folder and size is None:  # stimuli keep their own size
        importer = replace(importer, size=importer.native_size)
    folder = Path(out or Path("data", name))
    generate(importer, folder)
    return folder
