"""The generator of random programs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from synthgen.generators.programs.machine import picture_of
from synthgen.generators.programs.writer import Writer
from synthgen.source import CanvasGenerator, Columns
from synthgen.support.pixels import area_reduced


@dataclass(frozen=True, kw_only=True)
class Programs(CanvasGenerator):
    """A new random program for each image, of warps, noise, distance fields and shading.

    They are our own, in the spirit of Shaders-21k, and nothing is downloaded.
    """

    name: ClassVar[str] = "programs"

    def render(self, start: int, stop: int) -> Columns:
        programs = (Writer(self.random_stream(index)).scene() for index in range(start, stop))
        return {
            "images": np.stack([area_reduced(picture_of(found, self.canvas_side), self.size) for found in programs])
        }
