"""A recipe: its parts, and the steps that their images go through."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from synthgen.generators.colour import like_photographs
from synthgen.generators.layers import masked, with_objects
from synthgen.registry import generator_class, source_from
from synthgen.source import Generator
from synthgen.support.errors import InputError, require_keys
from synthgen.support.files import read_toml
from synthgen.support.pixels import as_rgb
from synthgen.support.settings import Settings, option
from synthgen.support.user_code import beside

MAX_PARTS = 100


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


@dataclass(frozen=True, kw_only=True)
class Steps(Settings):
    """In this order."""

    blend: int = option(1, "Each image is a blend of this many.", 1, 64)
    masks: int = option(0, "So many times, each image's two colours are filled with other images.", 0, 8)
    objects: int = option(0, "Each image gets up to this many objects, cut from others.", 0, 32)
    photo_colours: float = option(0.0, "How far the colours go toward those of photographs.", 0, 1)

    def identity(self) -> dict[str, Any]:
        return {"blend": self.blend} | self.changed()

    def applied(self, draw: Callable[[], np.ndarray], rng: np.random.Generator) -> np.ndarray:
        images = as_rgb(blended(draw, self.blend, rng))
        for _ in range(self.masks):
            images = masked(images, rng)
        if self.objects:
            images = with_objects(images, self.objects, rng)
        return like_photographs(images, self.photo_colours, rng) if self.photo_colours else images


@dataclass(frozen=True, kw_only=True)
class Share(Steps):
    weight: float = option(1.0, "The part's share of the union, relative to the others'.", 1e-6, 1e6)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"weight": self.weight}


class FollowsRecipe:
    """Such a generator can't be a part, or a recipe could hold itself."""


class Part(NamedTuple):
    generator: Generator
    share: Share


class Recipe(NamedTuple):
    parts: list[Part]
    steps: Steps  # for their union


def _part(table: dict[str, Any], folder: Path, size: int) -> Part:
    kind = generator_class(table["generator"]) if "generator" in table else Generator
    ours = {"weight", "blend"} | set(Share.names()) - set(kind.names())  # a user's generator may have its own `objects`
    share = Share(**{key: table.pop(key) for key in ours if key in table})
    if fixed := table.keys() & {"n", "seed", "size"}:
        raise InputError(f"a part can't set {min(fixed)!r}: the command does")
    generator = source_from({key: beside(value, folder) for key, value in table.items()} | {"size": size})
    if not isinstance(generator, Generator) or isinstance(generator, FollowsRecipe):
        raise InputError(f"{generator.name} can't be a part: use generators of synthetic images")
    return Part(generator, share)


def read_recipe(path: Path, size: int) -> Recipe:
    recipe = read_toml(path)
    try:
        require_keys(recipe, ["parts", *Steps.names()])
        tables = recipe.pop("parts", [])
        are_tables = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
        if not are_tables or not 1 <= len(tables) <= MAX_PARTS:
            raise InputError(f"it needs 1 to {MAX_PARTS} [[parts]] tables, each with a `generator`")
        return Recipe([_part(table, path.parent, size) for table in tables], Steps(**recipe))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
