"""The conditions of Burgert et al. 2025, and images under one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapebias.data.images import SizedImages
from synthgen.shards.reader import Indices
from synthgen.stimuli.suppression import bilateral, greyed, shuffled_cells

PUBLISHED_SIZE, SPACE_SIGMA = 224, 75
COLOUR_SIGMAS = {4: 50, 6: 80, 8: 110, 10: 140, 12: 170, 14: 200}  # by the filter's diameter


class Condition(NamedTuple):
    feature: str
    level: float  # cells along a side; the filter's diameter at 224 px; or the share of grey


LADDERS = {
    "shape": (2, 3, 4, 6, 8, 16),
    "texture": tuple(COLOUR_SIGMAS),
    "colour": (0.2, 0.4, 0.6, 0.8, 1.0),
}
HEADLINES = {
    "global_shape": Condition("shape", 3),
    "local_shape": Condition("shape", 6),
    "texture": Condition("texture", 12),
    "colour": Condition("colour", 1.0),
}


def conditions(size: int, *, curves: bool) -> list[Condition]:
    if not curves:
        return list(HEADLINES.values())
    every = [Condition(feature, level) for feature, levels in LADDERS.items() for level in levels]
    return [found for found in every if found.feature != "shape" or found.level <= size]


def filter_radius(diameter: float, size: int) -> int:
    return max(1, round(diameter / 2 * size / PUBLISHED_SIZE))


@dataclass(frozen=True)
class SuppressedImages(SizedImages):
    condition: Condition
    seed: int

    def _suppressed(self, image: np.ndarray, index: int) -> np.ndarray:
        feature, level = self.condition
        if feature == "shape":
            return shuffled_cells(image, int(level), np.random.default_rng([self.seed, int(level), index]))
        if feature == "texture":
            space_sigma = SPACE_SIGMA * self.size / PUBLISHED_SIZE
            return bilateral(image, filter_radius(level, self.size), COLOUR_SIGMAS[int(level)], space_sigma)
        return greyed(image, level)

    def read(self, rows: Indices) -> np.ndarray:
        return np.stack(list(map(self._suppressed, super().read(rows), np.arange(len(self))[rows].tolist())))
