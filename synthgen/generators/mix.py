"""Unions and blends of generators, from a recipe."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from synthgen.registry import source_from
from synthgen.source import Columns, DeviceGenerator, Generator
from synthgen.support.errors import InputError, require_keys
from synthgen.support.files import named_toml, read_toml
from synthgen.support.settings import Settings, option
from synthgen.support.user_code import beside

BLOCK_PIXELS = 1200 * 64**2
MAX_PARTS = 100


@dataclass(frozen=True, kw_only=True)
class Share(Settings):
    weight: float = option(1.0, "The part's share of the union, relative to the others'.", 1e-6, 1e6)
    blend: int = option(1, "Each image is a blend of this many.", 1, 64)


class Part(NamedTuple):
    generator: Generator
    share: Share


def blended(draw: Callable[[], np.ndarray], count: int, rng: np.random.Generator) -> np.ndarray:
    """Blend `count` fresh sets of images, place by place, with Dirichlet(1) weights."""
    images = draw()
    if count == 1:
        return images
    weights = rng.dirichlet(np.ones(count), len(images)).astype(np.float32).T[..., None, None, None]
    total = images * weights[0] + np.float32(0.5)
    for weight in weights[1:]:
        total += draw() * weight
    return total.astype(np.uint8)


def read_recipe(path: Path, size: int) -> tuple[list[Part], int]:
    """The parts, and how many images of their union each result blends."""
    recipe = read_toml(path)
    try:
        require_keys(recipe, ["parts", "blend"])
        tables = recipe.get("parts", [])
        are_tables = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
        if not are_tables or not 1 <= len(tables) <= MAX_PARTS:
            raise InputError(f"it needs 1 to {MAX_PARTS} [[parts]] tables, each with a `generator`")
        parts = []
        for table in tables:
            share = Share(**{key: table.pop(key) for key in ("weight", "blend") if key in table})
            if fixed := table.keys() & {"n", "seed", "size"}:
                raise InputError(f"a part can't set {min(fixed)!r}: the command does")
            located = {key: beside(value, path.parent) for key, value in table.items()}
            generator = source_from(located | {"size": size})
            if not isinstance(generator, Generator) or isinstance(generator, _Mixture):
                raise InputError(f"{generator.name} can't be a part: use generators of synthetic images")
            parts.append(Part(generator, share))
        return parts, Share(blend=recipe.get("blend", 1)).blend
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class _Mixture(DeviceGenerator):
    """Each block asks its parts for images under seeds of its own, so no image is made twice or made in vain."""

    @property
    def recipe_name(self) -> str:
        return self.name

    @cached_property
    def _recipe(self) -> tuple[list[Part], int]:
        parts, blend = read_recipe(named_toml(self.recipe_name, "recipes"), self.size)
        return [Part(generator.on(self.device, self.precision), share) for generator, share in parts], blend

    @property
    def _block_size(self) -> int:
        return max(16, min(1200, BLOCK_PIXELS // self.size**2))

    def identity(self) -> dict[str, Any]:
        parts, blend = self._recipe
        return super().identity() | {
            "blend": blend,
            "parts": [part.identity() | share.to_dict() for part, share in parts],
        }

    def code(self) -> str | None:
        codes = [super().code(), *(part.generator.code() for part in self._recipe[0])]
        return "".join(filter(None, codes)) or None

    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self._recipe[0] for note in part.generator.notes()))

    def block_edges(self) -> Sequence[int]:
        return self.even_blocks(self._block_size)

    def rendering(self) -> AbstractContextManager[Any]:
        stack = ExitStack()
        for part in self._recipe[0]:
            stack.enter_context(part.generator.rendering())
        return stack

    def _union(self, rng: np.random.Generator, count: int) -> Columns:
        parts = self._recipe[0]
        weights = np.array([part.share.weight for part in parts])
        # Evenly spaced draws give each part its share of a block to within one image.
        draws = (np.arange(count) + rng.random()) / count * weights.sum()
        chosen = rng.permutation(np.searchsorted(weights.cumsum(), draws))
        images = np.empty((count, self.size, self.size, 3), np.uint8)
        for number, (generator, share) in enumerate(parts):
            if wanted := int((chosen == number).sum()):
                draw = partial(generator.fresh_sample, rng, wanted, self.size)
                images[chosen == number] = blended(draw, share.blend, rng)
        return {"images": images, "part": chosen}

    def render(self, start: int, stop: int) -> Columns:
        rng, blend = self.random_stream(start), self._recipe[1]
        if blend == 1:
            return self._union(rng, stop - start)
        return {"images": blended(lambda: self._union(rng, stop - start)["images"], blend, rng)}


@dataclass(frozen=True, kw_only=True)
class Mix(_Mixture):
    """A weighted union of generators, or blends of their images, as a recipe says."""

    name: ClassVar[str] = "mix"

    recipe: str = option("union", "A TOML file, or a packaged recipe: union, blend or best.", identity=False)

    @property
    def recipe_name(self) -> str:
        return self.recipe

    def folder_name(self) -> str:
        return f"mix-{Path(self.recipe).stem}"


@dataclass(frozen=True, kw_only=True)
class Best(_Mixture):
    """The recipe that transferred best in our search. No real image goes into it."""

    name: ClassVar[str] = "best"
