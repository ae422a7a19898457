"""Images with two labels, a shape and a texture: their sources, and splits that keep sources apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any, Self

import numpy as np

from synthgen.shards.reader import Dataset
from synthgen.support.errors import InputError

HELD_OUT_SHARE = 0.11  # of the other feature's classes: 3 of Navon's 26 letters, 2 of the 19 corruptions
_CATEGORY = r"[a-z]+(?:_[a-z]+)*"
_STIMULUS_NAME = re.compile(rf"(?:.*?_)??({_CATEGORY})([0-9]{{1,9}})-({_CATEGORY})([0-9]{{1,9}})(\.[a-z0-9]+)?")
NO_TEXTURE = ""  # the one texture class of images that have only a category


def _name_match(name: str) -> re.Match[str] | None:
    return _STIMULUS_NAME.fullmatch(re.split(r"[/\\]", name)[-1].lower()[-255:])


def is_stimulus_name(name: str) -> bool:
    return _name_match(name) is not None


def parse_stimulus_name(name: str) -> tuple[str, str, str, str]:
    """`x/s5n_cat1-clock3.png` gives (cat, cat1, clock, clock3): the shape's category and source, then the texture's.

    A category is all the words before its number, as in `sports_car0`, back to the first that holds a digit.
    """
    match = _name_match(name)
    if not match:
        raise InputError(f"{name!r} is not named like a cue-conflict stimulus, such as cat1-clock3.png")
    return match[1], f"{match[1]}{int(match[2])}", match[3], f"{match[3]}{int(match[4])}"


def _parsed_names(names: Sequence[str] | np.ndarray) -> np.ndarray:
    """(N, 4). Words that begin every name, as in `img_cat1-dog2`, are no part of shapes that are also textures."""
    parsed = np.array([parse_stimulus_name(str(name)) for name in names], str).reshape(-1, 4)
    shapes, textures = set(parsed[:, 0].tolist()), set(parsed[:, 2].tolist())
    shared = commonprefix(list(shapes))  # noqa: RUF071 - these are no paths
    prefix = shared[: shared.rfind("_") + 1]
    if prefix and not textures.isdisjoint(shape.removeprefix(prefix) for shape in shapes):
        parsed[:, :2] = np.strings.replace(parsed[:, :2], prefix, "", 1)
    return parsed


@dataclass(frozen=True)
class Cues:
    """The labels of N images. Images with the same source were made from the same original."""

    shapes: np.ndarray
    textures: np.ndarray
    shape_sources: np.ndarray
    texture_sources: np.ndarray
    shape_classes: Sequence[str]
    texture_classes: Sequence[str]
    names: np.ndarray

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def conflict(self) -> bool:
        """False for images that have only a category, which is then their shape."""
        return list(self.texture_classes) != [NO_TEXTURE]

    @property
    def labels(self) -> list[str]:
        return sorted({*self.shape_classes, *self.texture_classes} - {NO_TEXTURE})

    @property
    def shape_names(self) -> np.ndarray:
        return np.array(self.shape_classes)[self.shapes]

    @classmethod
    def from_labels(
        cls, names: np.ndarray, shapes: np.ndarray, textures: np.ndarray, shape_sources: Any, texture_sources: Any
    ) -> Self:
        """From text. The two cues share one list of classes."""
        classes, labels = np.unique([shapes, textures], return_inverse=True)
        shape_ids, texture_ids = (np.unique(ids, return_inverse=True)[1] for ids in (shape_sources, texture_sources))
        shapes, textures = labels.reshape(2, -1)
        return cls(shapes, textures, shape_ids, texture_ids, classes.tolist(), classes.tolist(), names)

    @classmethod
    def from_categories(cls, names: np.ndarray, categories: np.ndarray) -> Self:
        classes, shapes = np.unique(categories, return_inverse=True)
        own = np.arange(len(names))
        return cls(shapes, np.zeros_like(shapes), own, own, classes.tolist(), [NO_TEXTURE], names)

    @classmethod
    def from_names(cls, names: Sequence[str] | np.ndarray, *, with_agreeing: bool = False) -> tuple[Self, np.ndarray]:
        """The cues of the names whose two categories differ, in a fixed order, and those names' places.

        `with_agreeing` puts the other names after them.
        """
        parsed = _parsed_names(names)
        stems, places, counts = np.unique(parsed[:, 1] + "-" + parsed[:, 3], return_index=True, return_counts=True)
        if (counts > 1).any():
            raise InputError(
                f"the stimulus {stems[counts > 1][0]} is there {counts[counts > 1][0]} times: keep one copy"
            )
        agrees = parsed[places, 0] == parsed[places, 2]
        order = agrees.argsort(kind="stable") if with_agreeing else np.flatnonzero(~agrees)
        shapes, shape_sources, textures, texture_sources = parsed[places[order]].T
        return cls.from_labels(stems[order], shapes, textures, shape_sources, texture_sources), places[order]

    def select(self, places: np.ndarray) -> Self:
        per_image = ("shapes", "textures", "shape_sources", "texture_sources", "names")
        return replace(self, **{name: getattr(self, name)[places] for name in per_image})

    def held_out(self, label: str, fold: int) -> np.ndarray:
        """Which images are validation in one of five seeded splits, for learning `label` (shape or texture).

        Where both cues have reused sources, one of each is held out for every category, and both tasks share the split.
        Otherwise whole classes of the other cue are held out.
        """
        rng = np.random.default_rng(fold)
        if self._crosses(self.shape_sources, self.textures) and self._crosses(self.texture_sources, self.shapes):
            held = np.zeros(len(self), bool)
            for labels, sources in ((self.shapes, self.shape_sources), (self.textures, self.texture_sources)):
                one_of_each = [rng.choice(np.unique(sources[labels == value])) for value in np.unique(labels)]
                held |= np.isin(sources, one_of_each)
            return held
        other = self.textures if label == "shape" else self.shapes
        values = np.unique(other)
        return np.isin(other, rng.choice(values, max(1, round(HELD_OUT_SHARE * len(values))), replace=False))

    @staticmethod
    def _crosses(sources: np.ndarray, other_labels: np.ndarray) -> bool:
        """Whether a source appears with several classes of the other cue."""
        return len(np.unique(np.column_stack([sources, other_labels]), axis=0)) > len(np.unique(sources))


def with_cues(dataset: Dataset) -> tuple[Dataset, Cues]:
    """The images of a dataset that have a shape and a texture label, from its columns or else its file names."""
    if "texture_labels" in dataset.column_names:
        shape_sources, texture_sources = (
            dataset.column(name) if name in dataset.column_names else dataset.rows
            for name in ("shape_sources", "texture_sources")
        )
        shapes, textures, layout = dataset.column("labels"), dataset.column("texture_labels"), dataset.layout
        names = np.array(layout.classes)[shapes] + "-" + np.array(layout.texture_classes)[textures]
        names = names + "-" + dataset.rows.astype(str)
        return dataset, Cues(
            shapes, textures, shape_sources, texture_sources, layout.classes, layout.texture_classes, names
        )
    if "names" not in dataset.column_names:
        raise InputError(
            f"{dataset.folder} has no texture labels: use cue-conflict, silhouettes, navon or corrupt images"
        )
    cues, places = Cues.from_names(dataset.column("names"))
    return dataset.select(places), cues
