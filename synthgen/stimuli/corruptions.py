"""Photographs under ImageNet-C's corruptions. The class is the shape, and the corruption is the texture."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from synthgen.importing.resolve import as_dataset, importer_of
from synthgen.shards.reader import is_dataset
from synthgen.source import MAX_SIZE, Columns, Layout, Source
from synthgen.stimuli.frost import frosted
from synthgen.support.errors import InputError, require_extra
from synthgen.support.pixels import as_rgb, resize_batch, resized
from synthgen.support.settings import MAX_SEED, option

CORRUPTIONS = (
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "snow",
    "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression", "speckle_noise",
    "gaussian_blur", "spatter", "saturate",
)  # fmt: skip
TAKE_A_SEED = ("impulse_noise", "glass_blur")  # the others draw from NumPy's global generator
SEVERITIES = 5
VERSIONS_PER_PHOTO = len(CORRUPTIONS) * SEVERITIES
PAPER_SIZE, SMALLEST_SIZE = 224, 32


@cache
def _librarys_function() -> Callable[..., np.ndarray]:
    """With its Numba kernels cached. Each worker would spend 4 s on compiling glass blur."""
    from imagecorruptions import corrupt, corruptions
    from numba.extending import is_jitted

    for kernel in filter(is_jitted, vars(corruptions).values()):
        with suppress(RuntimeError):  # no folder is writable
            kernel.enable_caching()
    return corrupt


def corrupted(image: np.ndarray, name: str, severity: int, seed: int) -> np.ndarray:
    corrupt = _librarys_function()
    np.random.seed(seed)
    if name == "frost":
        return frosted(image, severity)
    return corrupt(image, severity, name, seed=seed) if name in TAKE_A_SEED else corrupt(image, severity, name)


class Photos(NamedTuple):
    images: np.ndarray
    classes: list[str]
    original_size: int


@dataclass(frozen=True, kw_only=True)
class Corruptions(Source):
    """Apply all 19 ImageNet-C corruptions, at 5 severities, to some classes of labelled images.

    SOURCE is a folder, archive, dataset or name. Where it has a validation split, that is used.
    """

    name: ClassVar[str] = "corrupt"

    source: str = option(help="Labelled images.", identity=False, positional=True)
    seed: int = option(0, "Random seed.", 0, MAX_SEED)
    size: int | None = option(
        None, "Side in pixels.  [default: 224, or less if the images are smaller]", SMALLEST_SIZE, MAX_SIZE
    )
    classes: int = option(19, "Number of classes.", 2, 1000)
    per_class: int = option(50, "Photographs of each class.", 1, 1000)
    version: int = option(0, "Which of five sets of classes. They are disjoint where the source has enough.", 0, 4)

    def _open(self) -> tuple[np.ndarray, Sequence[str], int, Callable[[np.ndarray, int], np.ndarray]]:
        """Each usable image's label or -1, the class names, their size, and a reader. Only chosen images are read."""
        if is_dataset(self.source):
            dataset = as_dataset(self.source).everything()
            labels = dataset.column("labels") if "labels" in dataset.column_names else np.full(len(dataset), -1)
            layout, native = dataset.layout, dataset.layout.size

            def read(rows: np.ndarray, size: int) -> np.ndarray:
                return as_rgb(resize_batch(dataset.images(rows), size))
        else:
            importer = importer_of(self.source)
            labels, layout, native = np.array(importer.listing.labels), importer.layout(), importer.native_size

            def read(rows: np.ndarray, size: int) -> np.ndarray:
                return np.stack([resized(importer.original(row), size, crop=True) for row in rows])

        start, stop = layout.splits.get("val", (0, layout.count))
        rows = np.arange(layout.count)
        return np.where((start <= rows) & (rows < stop), labels, -1), layout.classes, native, read

    @cached_property
    def photos(self) -> Photos:
        require_extra("imagecorruptions", "imagecorruptions-imaug", "synthgen corrupt")
        labels, names, native, read = self._open()
        full = np.flatnonzero(np.bincount(labels[labels >= 0]) >= self.per_class)
        if len(full) < self.classes:
            raise InputError(
                f"{self.source} has {len(full)} classes with {self.per_class} images or more, not {self.classes}: "
                "lower --per-class or --classes"
            )
        size = self.size or min(PAPER_SIZE, native)
        if size < SMALLEST_SIZE:
            raise InputError(f"the corruptions need {SMALLEST_SIZE} px, and these images have {native}: give --size")
        rng = self.random_stream(0)
        chosen = np.sort(np.roll(rng.permutation(full), -self.version * self.classes)[: self.classes])
        rows = np.concatenate(
            [np.sort(rng.choice(np.flatnonzero(labels == label), self.per_class, replace=False)) for label in chosen]
        )
        return Photos(read(rows, size), [names[label] for label in chosen], native)

    def layout(self) -> Layout:
        images, classes, _ = self.photos
        return Layout(
            count=len(images) * VERSIONS_PER_PHOTO, size=images.shape[1], kind="photo", classes=classes,
            texture_classes=list(CORRUPTIONS), group_column="shape_sources",
        )  # fmt: skip

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "size": self.layout().size,
            "photos_checksum": xxh3_128_hexdigest(self.photos.images.tobytes()),
        }

    def folder_name(self) -> str:
        return f"corrupt-{Path(self.source).resolve().name.partition('.')[0]}-{self.version}"

    def concurrency(self) -> Literal["threads", "processes"]:
        return "processes"

    def block_edges(self) -> Sequence[int]:
        return self.even_blocks(VERSIONS_PER_PHOTO)

    def render(self, start: int, stop: int) -> Columns:
        photos, versions = np.divmod(np.arange(start, stop), VERSIONS_PER_PHOTO)
        kinds, severities = np.divmod(versions, SEVERITIES)
        images = []
        for index, photo, kind, severity in zip(range(start, stop), photos, kinds, severities.tolist(), strict=True):
            seed = int(self.random_stream(1, index).integers(MAX_SEED))
            images.append(corrupted(self.photos.images[photo], CORRUPTIONS[kind], severity + 1, seed))
        return {
            "images": np.stack(images),
            "labels": photos // self.per_class,
            "texture_labels": kinds,
            "severity": (severities + 1).astype(np.uint8),
            "shape_sources": photos,
            "original_size": np.full(stop - start, self.photos.original_size, np.int32),
        }
