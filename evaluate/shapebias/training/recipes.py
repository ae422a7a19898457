"""Recipes: training settings as TOML, which options override."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from shapebias.models.names import TIMM_PREFIX
from shapebias.training.objectives.registry import OBJECTIVES
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, named_toml, read_toml, sha256_once

DEFAULT_RECIPE = "paper"
LENGTH = {"steps", "epochs"}
HEAD = {"projector"}
SUPERVISED = {"label_smoothing", "mixup", "cutmix", "classifier_lr"}


def read_recipe(name: PathLike, check: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
    """A user's file or a packaged recipe, whose settings `check` has accepted."""
    if not isinstance(name, str | Path):
        raise InputError(f"recipe must be a name or a file, not {name!r}")
    path = named_toml(name, "training")
    return _located(dict(_checked(path, sha256_once(path), check)), path.parent)


@cache
def _checked(path: Path, checksum: str, check: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
    """Once for each version of the file, and not for each of a study's runs."""
    values = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
    try:
        check(with_length(values))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return values


def _located(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths are looked for beside the recipe first."""
    for key, prefix in (("init", ""), ("model", TIMM_PREFIX)):
        written = values.get(key, "")
        path = folder / written.removeprefix(prefix)
        if written and written.startswith(prefix) and path.is_dir():
            values[key] = f"{prefix}{path}"
    return values


def with_length(values: Mapping[str, Any]) -> dict[str, Any]:
    """A run of so many steps is one epoch, unless it is to be cut into more."""
    return {"epochs": 1, **values} if values.get("steps") is not None else dict(values)


def _displaced_by(options: Mapping[str, Any]) -> set[str]:
    """What a recipe says that these options leave no place for."""
    displaced: set[str] = set()
    if LENGTH & options.keys():
        displaced |= LENGTH
    if options.get("init"):
        displaced |= {"model", "stem", "pretrained"}
    if options.get("pretrained"):
        displaced.add("init")
    if options.get("label") or options.get("freeze"):
        displaced |= {"objective", *HEAD}
    if objective := OBJECTIVES.get(str(options.get("objective"))):
        displaced |= HEAD if objective.uses_labels else SUPERVISED
    return displaced


def overridden(recipe: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """An option of None is one that was not given."""
    given = {key: value for key, value in options.items() if value is not None}
    displaced = _displaced_by(given)
    kept = {key: value for key, value in recipe.items() if key not in displaced}
    return with_length({**options, **kept, **given})
