"""torchvision's classifiers. `torchvision:NAME`, or `torchvision:NAME/WEIGHTS`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from shapebias.measures.decision import IMAGENET_CLASSES
from shapebias.models.build import seeded, weights_error
from shapebias.models.encoder import Encoder
from shapebias.models.families.base import Family, Passed, is_built_alike
from synthgen.support.errors import unknown

HOLDERS = ("fc", "heads", "head", "classifier")  # of the layer that gives the logits
INCEPTIONS = ("googlenet", "inception_v3")

_tapped = threading.local()


def _keep_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    _tapped.embedding = inputs[0]


def _last_layer(model: nn.Module) -> str | None:
    """SqueezeNet's is a convolution. An `Identity` stands where a head was taken off."""
    holder = next((name for name in HOLDERS if hasattr(model, name)), None)
    parts = model.get_submodule(holder).named_modules(prefix=holder) if holder else ()
    layers = [name for name, part in parts if isinstance(part, nn.Linear | nn.Conv2d | nn.Identity)]
    return layers[-1] if layers else None


def _build(name: str, **arguments: Any) -> nn.Module:
    start = {"init_weights": True} if name in INCEPTIONS else {}  # their default, but for its warning
    with seeded(0):
        return models.get_model(name, **start, **arguments)


def _builders_of(model: nn.Module) -> Iterator[str]:
    for name in models.list_models(models):
        if models.get_model_builder(name).__module__ == type(model).__module__:
            yield name


class Torchvision(Family):
    tunable = True

    def is_whole(self, model: Any) -> bool:
        return _last_layer(model) is not None and any(_builders_of(model))

    def prepare(self, model: Any) -> Callable[[], None]:
        return model.get_submodule(_last_layer(model)).register_forward_pre_hook(_keep_input).remove

    def forward(self, model: Any, images: Tensor, *, whole: bool) -> Passed:
        logits = model(images)
        return Passed(_tapped.embedding, logits)

    def _classes(self, model: Any) -> int:
        return len(getattr(model.get_submodule(_last_layer(model)), "weight", ()))

    def encoder(self, model: Any, name: str) -> Encoder:
        size = getattr(model, "image_size", 299 if isinstance(model, models.Inception3) else Encoder.size)
        is_imagenet = self._classes(model) == IMAGENET_CLASSES
        return Encoder(model, name, size, imagenet_indices=range(IMAGENET_CLASSES) if is_imagenet else None)

    def heads(self, model: Any) -> list[str]:
        auxiliary = [name for name, _ in model.named_children() if name.lower().startswith("aux")]
        return [str(_last_layer(model)), *auxiliary]

    def twin(self, model: Any) -> tuple[Callable[[], nn.Module | None], Any] | None:
        classes = self._classes(model) or IMAGENET_CLASSES

        def build() -> nn.Module | None:
            for name in _builders_of(model):
                with suppress(RuntimeError):  # a few constructors read the values of their tensors
                    with torch.device("meta"):
                        outline = _build(name, num_classes=classes)
                    if is_built_alike(outline, model):
                        return _build(name, num_classes=classes)
            return None

        return build, ["torchvision", repr(model)]


def _weights_of(text: str) -> tuple[str, Any]:
    name, _, tag = text.partition("/")
    if name not in models.list_models(models):
        raise unknown("torchvision classifier", name, models.list_models(models))
    published = models.get_model_weights(name).__members__
    if (tag := tag.upper() or "DEFAULT") not in published:
        raise unknown(f"weights of {name}", tag, published)
    return name, published[tag]


def _encoder(model: nn.Module, name: str, weights: Any, **arguments: Any) -> Encoder:
    steps = weights.transforms()
    return replace(
        Torchvision().encoder(model, name),
        size=steps.crop_size[0],
        mean=steps.mean,
        std=steps.std,
        untrained=partial(_build, name, **arguments),
        untrained_key=["torchvision", name, arguments],
    )


def _arguments(name: str, weights: Any) -> dict[str, Any]:
    """What torchvision's builders set when they load these weights."""
    if name.startswith("vit_"):
        return {"image_size": weights.meta["min_size"][0]}
    return {"transform_input": True} if name in INCEPTIONS else {}


def load(text: str) -> Encoder:
    name, weights = _weights_of(text)
    try:
        with seeded(0):
            model = models.get_model(name, weights=weights).eval()
    except (OSError, RuntimeError) as error:
        raise weights_error(f"torchvision:{text}", error, "give a copy of them with --checkpoint") from error
    encoder = _encoder(model, name, weights, **_arguments(name, weights))
    return replace(encoder, provenance={"weights": f"{name}/{weights.name}"})


def blank(text: str, size: int | None) -> Encoder:
    """As the published weights need it, where they are named."""
    name, weights = _weights_of(text)
    arguments = _arguments(name, weights) if "/" in text else {}
    if size and name.startswith("vit_"):
        arguments["image_size"] = size
    encoder = _encoder(_build(name, **arguments), name, weights, **arguments)
    return replace(encoder, size=size or encoder.size)
