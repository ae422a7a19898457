"""Real images as a source of shards."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from synthgen.generator import MAX_SIZE, Columns, Layout, Source
from synthgen.settings import option

if TYPE_CHECKING:
    from PIL import Image

    from synthgen.sources.listing import Listing
    from synthgen.sources.tree import FileTree

DEFAULT_SIZE = 64
IMAGES_WORTH_PROCESSES = 8000  # decoding small files holds the GIL, but a process takes half a second to start


@dataclass(frozen=True, kw_only=True)
class ImageImport(Source):
    """Import an image folder, zip or tar archive.

    Folders named train, val and test are splits, and the folders below them are classes.
    Both usual layouts of Tiny ImageNet are understood.
    """

    name: ClassVar[str] = "import"

    source: str = option(help="Folder or archive.", identity=False, positional=True)
    size: int | None = option(None, "Side in pixels.  [default: 64, or less if the images are smaller]", 8, MAX_SIZE)
    labels: bool = option(True, "Take folders as classes.")
    fit: str = option("crop", "Keep the central square, or squeeze the whole image.", choices=("crop", "whole"))
    kind: str = option(
        "photo", "What the images are; picks the default augmentation.", choices=("photo", "generated", "fractal")
    )

    @cached_property
    def tree(self) -> "FileTree":
        from synthgen.sources.tree import FileTree

        return FileTree(self.source)

    @cached_property
    def listing(self) -> "Listing":
        from synthgen.sources.listing import list_images

        return list_images(self.tree, labelled=self.labels)

    @cached_property
    def native_size(self) -> int:
        """The median short side of a sample of the images."""
        count = len(self.listing.names)
        sides = sorted(min(self.original(index).size) for index in range(0, count, -(-count // 15)))
        return sides[len(sides) // 2]

    def original(self, index: int) -> "Image.Image":
        from synthgen.pixels import decode

        name = self.listing.root + self.listing.names[index]
        return decode(self.tree.read(name), f"{name} in {self.source}")

    def layout(self) -> Layout:
        kind: Any = self.kind
        return Layout(
            count=len(self.listing.names),
            size=self.size or min(DEFAULT_SIZE, self.native_size),
            kind=kind,
            classes=self.listing.classes,
            splits=self.listing.splits,
        )

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "size": self.layout().size, "source_checksum": self.tree.checksum}

    def folder_name(self) -> str:
        return Path(self.source).resolve().name.partition(".")[0] + f"-{self.layout().size}px"

    def concurrency(self) -> Literal["threads", "processes"]:
        return "processes" if len(self.listing.names) >= IMAGES_WORTH_PROCESSES else "threads"

    def render(self, start: int, stop: int) -> Columns:
        from synthgen.pixels import resized

        size = self.layout().size
        images, sides = [], []
        for index in range(start, stop):
            original = self.original(index)
            images.append(resized(original, size, crop=self.fit == "crop"))
            sides.append(original.size)
        columns = {
            "images": np.stack(images),
            "names": np.array(self.listing.names[start:stop]),
            "original_size": np.array(sides, np.int32).min(1),
            "cropped": np.array([self.fit == "crop" and width != height for width, height in sides], np.uint8),
        }
        if self.listing.classes:
            columns["labels"] = np.array(self.listing.labels[start:stop], np.int64)
        if self.listing.splits:
            names, stops = zip(*((name, span[1]) for name, span in self.listing.splits.items()), strict=True)
            columns["split"] = np.array(names)[np.searchsorted(stops, np.arange(start, stop), "right")]
        return columns
