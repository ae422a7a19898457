"""Some images of a dataset as a dataset of their own, since a study takes whole ones."""

from dataclasses import dataclass
from typing import ClassVar

from synthgen.importing.resolve import generate_to_cache
from synthgen.shards.reader import Dataset
from synthgen.source import Columns, Layout, Source
from synthgen.support.settings import option


def stored_copy(dataset: Dataset) -> Dataset:
    whole, labels = dataset.layout, dataset.labels

    @dataclass(frozen=True, kw_only=True)
    class Copy(Source):
        name: ClassVar[str] = "copy"

        checksum: str = option(help="Of the images that were copied.")

        def layout(self) -> Layout:
            classes = () if labels is None else whole.classes
            return Layout(
                count=len(dataset), size=whole.size, channels=whole.channels, kind=whole.kind, classes=classes
            )

        def render(self, start: int, stop: int) -> Columns:
            images = {"images": dataset.images(slice(start, stop))}
            return images if labels is None else images | {"labels": labels[start:stop]}

    return generate_to_cache(Copy(checksum=dataset.checksum))
