"""A labelled dataset that a frozen encoder is probed on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from shapebias.data.images import is_enlarged, open_sized
from synthgen.importing.resolve import DatasetLike
from synthgen.shards.reader import Dataset
from synthgen.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class DownstreamFacts:
    dataset: str
    classes: int
    train_images: int
    val_images: int
    size: int
    enlarged: bool
    checksum: str


@dataclass(frozen=True)
class Downstream:
    name: str
    train: Dataset
    val: Dataset
    size: int
    spare: Dataset  # the training images that the probe doesn't use

    def unseen_in(self, dataset_checksum: str, rows: np.ndarray) -> Self:
        """For a network that has learnt the labels of these rows, which therefore can't validate it."""
        if dataset_checksum != self.val.manifest.checksum:
            return self
        unseen = self.val.select(~np.isin(self.val.rows, rows))
        if not len(unseen):
            raise InputError(
                f"the probe would validate on images of {self.name} that the run trains on: "
                "give it train and val folders, or choose another --downstream"
            )
        return replace(self, val=unseen)

    @property
    def facts(self) -> DownstreamFacts:
        return DownstreamFacts(
            dataset=self.name,
            classes=len(self.train.classes),
            train_images=len(self.train),
            val_images=len(self.val),
            size=self.size,
            enlarged=is_enlarged(self.train, self.size),
            checksum=self.train.checksum[:8] + self.val.checksum[:8],
        )


def open_labelled(source: DatasetLike, own_size: int, asked_size: int | None, step: int) -> tuple[Dataset, int]:
    dataset, size = open_sized(source, own_size, asked_size, step=step)
    if dataset.labels is None or len(dataset.classes) < 2:
        raise InputError(f"{source} has no classes to probe: give a dataset with two or more")
    return dataset, size


def load_downstream(
    source: str,
    own_size: int,
    asked_size: int | None = None,
    step: int = 1,
    *,
    images: int | None = None,
    holdout: bool = False,
) -> Downstream:
    """At most `images` of each split. With `holdout`, a tenth of the training split stands in for validation."""
    dataset, size = open_labelled(source, own_size, asked_size, step)
    train, val = dataset.train_and_val(keep_val_unseen=holdout)
    if not len(train):
        raise InputError(f"{source} has too few images to probe")
    used = train.sample(images)
    return Downstream(Path(source).name, used, val.sample(images), size, train.without(used))
