"""Sources of models. Each is an adapter from the NAME of `prefix:NAME` to an `Encoder`, imported when needed."""

import pkgutil
from collections.abc import Callable

from shapebias.models.encoder import Encoder
from synthgen.support.errors import InputError

Adapter = Callable[[str], Encoder]

SOURCES: dict[str, str | Adapter] = {
    prefix: f"shapebias.models.families.{prefix}_models:load" for prefix in ("timm", "torchvision", "hf", "open_clip")
}


def adapter_of(model: str) -> Adapter | None:
    prefix, colon, _ = model.partition(":")
    found = SOURCES.get(prefix) if colon else None
    return pkgutil.resolve_name(found) if isinstance(found, str) else found


def blank_adapter_of(model: str) -> Callable[[str, int | None], Encoder] | None:
    """Each of our own sources can also build a model for a size, without downloading its weights."""
    found = SOURCES.get(model.partition(":")[0]) if ":" in model else None
    return pkgutil.resolve_name(found.replace(":load", ":blank")) if isinstance(found, str) else None


def register_source(prefix: str) -> Callable[[Adapter], Adapter]:
    """A decorator after which this process takes `prefix:NAME` wherever it measures a model."""
    if not prefix.isidentifier() or isinstance(SOURCES.get(prefix), str):
        raise InputError(f"{prefix!r} can't name a source: choose a new name of letters, digits and underscores")

    def register(adapter: Adapter) -> Adapter:
        SOURCES[prefix] = adapter
        return adapter

    return register
