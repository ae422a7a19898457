"""The generators that follow a recipe."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from synthgen.generators.recipes import FollowsRecipe, Part, Recipe, read_recipe
from synthgen.source import Columns, DeviceGenerator
from synthgen.support.files import named_toml
from synthgen.support.settings import option

BLOCK_PIXELS = 1200 * 64**2


@dataclass(frozen=True, kw_only=True)
class _Mixture(DeviceGenerator, FollowsRecipe):
    """Each block asks its parts for images under seeds of its own, so no image is made twice or made in vain."""

    @property
    def recipe_name(self) -> str:
        return self.name

    @cached_property
    def _recipe(self) -> Recipe:
        parts, steps = read_recipe(named_toml(self.recipe_name, "recipes"), self.size)
        return Recipe([Part(generator.on(self.device, self.precision), share) for generator, share in parts], steps)

    @property
    def _block_size(self) -> int:
        return max(16, min(1200, BLOCK_PIXELS // self.size**2))

    def identity(self) -> dict[str, Any]:
        parts = [generator.identity() | share.identity() for generator, share in self._recipe.parts]
        return super().identity() | self._recipe.steps.identity() | {"parts": parts}

    def code(self) -> str | None:
        codes = [super().code(), *(part.generator.code() for part in self._recipe.parts)]
        return "".join(filter(None, codes)) or None

    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self._recipe.parts for note in part.generator.notes()))

    def block_edges(self) -> Sequence[int]:
        return self.even_blocks(self._block_size)

    def rendering(self) -> AbstractContextManager[Any]:
        stack = ExitStack()
        for part in self._recipe.parts:
            stack.enter_context(part.generator.rendering())
        return stack

    def _union(self, rng: np.random.Generator, count: int) -> Columns:
        parts = self._recipe.parts
        weights = np.array([part.share.weight for part in parts])
        # Evenly spaced draws give each part its share of a block to within one image.
        draws = (np.arange(count) + rng.random()) / count * weights.sum()
        chosen = rng.permutation(np.searchsorted(weights.cumsum(), draws))
        images = np.empty((count, self.size, self.size, 3), np.uint8)
        for number, (generator, share) in enumerate(parts):
            if wanted := int((chosen == number).sum()):
                draw = partial(generator.fresh_sample, rng, wanted, self.size)
                images[chosen == number] = share.applied(draw, rng)
        return {"images": images, "part": chosen}

    def render(self, start: int, stop: int) -> Columns:
        rng, steps = self.random_stream(start), self._recipe.steps
        if not steps.changed():
            return self._union(rng, stop - start)
        return {"images": steps.applied(lambda: self._union(rng, stop - start)["images"], rng)}


@dataclass(frozen=True, kw_only=True)
class Mix(_Mixture):
    """A weighted union of generators, and blends, masks and layers of their images, as a recipe says."""

    name: ClassVar[str] = "mix"

    recipe: str = option("union", "A TOML file, or a packaged recipe: union, blend, layers or best.", identity=False)

    @property
    def recipe_name(self) -> str:
        return self.recipe

    def folder_name(self) -> str:
        return f"mix-{Path(self.recipe).stem}"


@dataclass(frozen=True, kw_only=True)
class Best(_Mixture):
    """The oriented prior, programs, dead leaves and spectrum, in equal shares. No real image goes into it."""

    name: ClassVar[str] = "best"
    revision: ClassVar[int] = 2
