"""Read a dataset. No file stays open, so a `Dataset` is safe to fork, pickle and share among threads."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from synthgen.shards.manifest import MANIFEST_NAME, PLAN_NAME, Manifest
from synthgen.support.errors import InputError, unknown
from synthgen.support.files import PathLike, digest_of, sha256_of
from synthgen.support.outputs import DATASET
from synthgen.support.parallel import available_cores, ordered_map
from synthgen.support.settings import MAX_SEED
from synthgen.support.text import first_few

Indices = Sequence[int] | np.ndarray | slice
UNLABELLED = -1


def is_dataset(path: PathLike) -> bool:
    """Also where it is unfinished or damaged, so that its preview is never taken for a folder of images."""
    return DATASET.is_at(Path(path)) or any(Path(path).glob("shard-*.h5"))


def load_manifest(folder: Path) -> Manifest:
    if (folder / MANIFEST_NAME).is_file():
        return Manifest.load(folder / MANIFEST_NAME)
    if (folder / PLAN_NAME).is_file():
        raise InputError(f"{folder} is unfinished: run the command that makes it again")
    if not folder.exists():
        raise InputError(f"{folder} does not exist")
    raise InputError(f"{folder} is not a dataset (it has no {MANIFEST_NAME}): for images, use `synthgen import`")


def check_shards(folder: Path, manifest: Manifest, sha256: Callable[[Path], str] | None = None) -> None:
    jobs = ((shard,) for shard in manifest.shards)
    faults = list(filter(None, ordered_map(lambda shard: shard.fault(folder, sha256), jobs, available_cores())))
    if faults:
        listed = first_few(faults, 10, "; ")
        raise InputError(f"in {folder}, {listed}: run the command that made the dataset again to repair it")


def verify(folder: PathLike) -> Manifest:
    """Check every shard against its checksum. Raises InputError, naming the shards that differ."""
    manifest = load_manifest(Path(folder))
    check_shards(Path(folder), manifest, sha256_of)
    return manifest


class Dataset:
    """Some or all rows of a dataset. `dataset[i]` is an (H, W, C) uint8 image and its label, or -1 without one."""

    def __init__(self, folder: PathLike, transform: Callable[[np.ndarray], Any] | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.manifest = load_manifest(Path(folder))
        self.layout = self.manifest.layout
        self.transform = transform
        self.rows = np.arange(self.layout.count)
        self.is_default_split = False  # chosen by `open_dataset`, and not by the user
        self._gives_pictures = False
        check_shards(Path(folder), self.manifest)
        self._columns: dict[str, np.ndarray] = {}
        self._offsets: dict[int, int] = {}
        with self._open_shard(0) as shard:
            self.column_names: list[str] = [name for name in shard if name != "images"]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, int]]:
        """A whole batch in one read. torch's DataLoader calls this where it exists."""
        rows = self.rows[indices]
        labels = self._whole_column("labels")[rows] if "labels" in self.column_names else [UNLABELLED] * len(rows)
        images: Any = self.images(indices)
        if self._gives_pictures:
            from synthgen.support.pixels import as_picture

            images = map(as_picture, images)
        if self.transform:
            images = map(self.transform, images)
        return [(image, int(label)) for image, label in zip(images, labels, strict=True)]

    def as_pil(self, transform: Callable[[Any], Any] | None = None) -> Self:
        """A view whose items are RGB images of Pillow's, as other libraries' transforms take them."""
        view = copy.copy(self)
        view.transform, view._gives_pictures = transform, True
        return view

    @property
    def classes(self) -> list[str]:
        return list(self.layout.classes)

    @property
    def labels(self) -> np.ndarray | None:
        """Each image's class, or None unless all have one."""
        if "labels" not in self.column_names or (self.column("labels") == UNLABELLED).any():
            return None
        return self.column("labels")

    @property
    def checksum(self) -> str:
        """Identifies these rows of this data, wherever it is stored."""
        return digest_of([self.manifest.checksum, hashlib.sha256(self.rows.astype("<i8").tobytes()).hexdigest()])[:32]

    def images(self, indices: Indices = slice(None)) -> np.ndarray:
        """(N, H, W, C) uint8, in the order asked for. Indices may repeat."""
        rows = self.rows[indices]
        layout, shard_size = self.layout, self.manifest.shard_size
        images = np.empty((len(rows), layout.size, layout.size, layout.channels), np.uint8)
        order = np.argsort(rows, kind="stable")
        numbers, firsts = np.unique(rows[order] // shard_size, return_index=True)
        for number, places in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False):
            # Neighbours both in the file and in the result are one read.
            breaks = np.flatnonzero((np.diff(places) != 1) | (np.diff(rows[places]) != 1)) + 1
            starts = places[np.r_[0, breaks]]
            lengths = np.diff(np.r_[0, breaks, len(places)])
            offsets = self._images_offset(number) + rows[starts] % shard_size * layout.image_bytes
            path = self.folder / self.manifest.shards[number].file
            with path.open("rb") as file:
                for start, length, offset in zip(starts.tolist(), lengths.tolist(), offsets.tolist(), strict=True):
                    file.seek(offset)
                    if file.readinto(images[start : start + length].data) != length * layout.image_bytes:
                        raise InputError(f"{path} is cut: run the command that made the dataset again to repair it")
        return images

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """All images in order, `size` at a time."""
        return (self.images(slice(start, start + size)) for start in range(0, len(self), size))

    def column(self, name: str) -> np.ndarray:
        """A value for each image, such as `labels` or `names`."""
        if name not in self.column_names:
            raise unknown("column", name, self.column_names)
        return self._whole_column(name)[self.rows]

    def select(self, indices: Indices) -> Self:
        """A view of some of these images."""
        return self._view(self.rows[indices])

    def _view(self, rows: np.ndarray) -> Self:
        view = copy.copy(self)
        view.rows, view.is_default_split = rows, False
        return view

    def everything(self) -> Self:
        """Every split, unless the user chose these images."""
        return self._view(np.arange(self.layout.count)) if self.is_default_split else self

    def without(self, others: "Dataset") -> Self:
        """These images, but for those that `others` has too."""
        if others.manifest.checksum != self.manifest.checksum:
            return self
        return self.select(~np.isin(self.rows, others.rows))

    def sample(self, count: int | None, seed: int = 0) -> Self:
        """At most `count` images, with each class in proportion. A smaller sample lies within a larger one."""
        if count is None or count >= len(self):
            return self
        labels = self.labels
        return self.select(stratified_sample(np.zeros(len(self)) if labels is None else labels, count, seed))

    def stored_validation(self) -> Self | None:
        """The `val` split, or else a labelled `test` split."""
        splits = (self.split(name) for name in ("val", "test") if name in self.layout.splits)
        return next((split for split in splits if split.labels is not None), None)

    def train_and_val(self, *, keep_val_unseen: bool = False) -> tuple[Self, Self]:
        """These images and the stored validation split, or else a holdout of a tenth of these."""
        if (val := self.stored_validation()) is None:
            return self.holdout()
        return self.without(val).holdout() if keep_val_unseen else (self.without(val), val)

    def split(self, name: str) -> Self:
        """One of the stored splits, such as `train` or `val`."""
        if name not in self.layout.splits:
            if not self.layout.splits:
                raise InputError(f"{self.folder} has no stored splits: use holdout() to make one")
            raise unknown("split", name, self.layout.splits)
        return self._view(np.arange(*self.layout.splits[name]))

    def holdout(self, share: float = 0.1, seed: int = 0) -> tuple[Self, Self]:
        """(kept, held out), with `share` of each class held out. Near-copies, such as an orbit's, stay together."""
        if not 0 < share < 1 or not 0 <= seed <= MAX_SEED:
            raise InputError(f"a holdout needs a share between 0 and 1 and a seed from 0 to {MAX_SEED}")
        groups = self.column(self.layout.group_column) if self.layout.group_column else self.rows
        _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
        labels = self.labels
        ranks = stratified_ranks(np.zeros(len(firsts)) if labels is None else labels[firsts], seed)
        held = (ranks >= len(ranks) - max(1, round(share * len(ranks))))[group_of]
        return self.select(~held), self.select(held)

    @contextmanager
    def _open_shard(self, number: int) -> Iterator[Any]:
        """Through a Python file, HDF5 takes no lock, and ignores that the user may have the shard open too."""
        import h5py

        path = self.folder / self.manifest.shards[number].file
        try:
            with path.open("rb") as file, h5py.File(file, "r") as shard:
                yield shard
        except OSError as error:
            raise InputError(f"{path} can't be read ({error}): check it with `synthgen verify`") from error

    def _images_offset(self, number: int) -> int:
        """Images are stored contiguously, so plain reads reach them without h5py's global lock."""
        if number not in self._offsets:
            with self._open_shard(number) as shard:
                self._offsets[number] = shard["images"].id.get_offset()
        return self._offsets[number]

    def _whole_column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            parts = []
            for number in range(len(self.manifest.shards)):
                with self._open_shard(number) as shard:
                    parts.append(shard[name][:])
            values = np.concatenate(parts)
            self._columns[name] = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
        return self._columns[name]


def stratified_ranks(strata: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order in which every prefix holds each stratum in proportion, and one of each comes first.

    Taking the items of rank below k gives subsets that are nested and stratified.
    """
    rng = np.random.default_rng(seed)
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    order = np.lexsort((rng.random(len(strata)), stratum))
    place = np.empty(len(strata))
    place[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.argsort(np.lexsort((rng.random(len(strata)), place / sizes[stratum])))


def stratified_sample(strata: np.ndarray, count: int | None, seed: int = 0) -> np.ndarray:
    """A mask of at most `count` items, or of all."""
    return np.ones(len(strata), bool) if count is None else stratified_ranks(strata, seed) < count


def open_dataset(
    folder: PathLike, split: str | None = None, transform: Callable[[np.ndarray], Any] | None = None
) -> Dataset:
    """Open a dataset. Where it has a `train` split, that is the default, so nothing held out leaks into training.

    `split="all"` gives every image. `transform` is applied to each (H, W, C) uint8 image that `dataset[i]` returns.
    """
    dataset = Dataset(folder, transform)
    if split is None and "train" in dataset.layout.splits:
        dataset = dataset.split("train")
        dataset.is_default_split = True
    return dataset if split in (None, "all") else dataset.split(str(split))
