"""A module or a callable as an `Encoder`."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from shapebias.measures.decision import IMAGENET_CLASSES
from shapebias.models.build import seeded
from shapebias.models.encoder import Encoder


def encoder_of(model: Any, name: str) -> Encoder:
    """With its own preprocessing, if it is one of timm's."""
    config = getattr(model, "pretrained_cfg", None)
    if config is None or "input_size" not in config:
        return Encoder(model, name)
    # timm keeps its default input size in the config, also for a ViT that was built for another.
    built_for = getattr(getattr(model, "patch_embed", None), "img_size", None)
    size = (built_for or config["input_size"])[-1]
    is_imagenet = model.num_classes == config.get("num_classes") == IMAGENET_CLASSES and not config.get("label_names")
    indices = range(IMAGENET_CLASSES) if is_imagenet else None
    return Encoder(model, name, size, config["mean"], config["std"], imagenet_indices=indices)


def _reinitialised(model: nn.Module) -> nn.Module | None:
    """None if some parameter has no `reset_parameters` to draw it again."""
    twin = copy.deepcopy(model).cpu()
    with seeded(0):
        for module in twin.modules():
            if reset := getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None):
                reset()
            elif list(module.parameters(recurse=False)):
                return None
    return twin


def twin_of(model: Any) -> Callable[[], nn.Module | None] | None:
    """A way to the same module untrained."""
    return partial(_reinitialised, model) if isinstance(model, nn.Module) else None
