"""From what a layer gives to one value a channel. Which axis has the channels is found out, and never assumed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shapebias.models.borrowing import in_this_thread
from synthgen.support.errors import InputError

CLASS_TOKEN = re.compile(r"(^|\.)(cls_token|class_token|class_embedding)$")
MOST_PREFIX_TOKENS = 9  # a class token and registers
CHANNELS_FIRST = (nn.Conv2d, nn.BatchNorm2d)

Tap = Callable[[Tensor], Tensor]  # from images to the layer's output


def only_tensor(output: Any, what: str) -> Tensor:
    parts = output.values() if isinstance(output, Mapping) else output if isinstance(output, list | tuple) else [output]
    tensors = [part for part in parts if isinstance(part, Tensor | np.ndarray)]
    if len(tensors) != 1:
        raise InputError(f"{what} gives a {type(output).__name__}, not one tensor: choose a layer that does")
    return torch.as_tensor(tensors[0]).float()


@dataclass
class _Trace:
    """What one pass shows of a model."""

    shape: tuple[int, ...] = ()  # of the output for one image
    grids: set[int] = field(default_factory=set)  # how many places each map has, and each would have when halved
    modules: dict[int, nn.Module] = field(default_factory=dict)

    @classmethod
    def of(cls, tap: Tap, images: Tensor, model: Any) -> Self:
        trace = cls()

        def note(module: nn.Module, inputs: Any, output: Any) -> None:
            trace.modules[id(module)] = module
            if isinstance(module, nn.Conv2d):
                trace.grids |= {(-(-output.shape[-1] // 2**halvings)) ** 2 for halvings in range(4)}

        with nn.modules.module.register_module_forward_hook(in_this_thread(note)):
            trace.shape = tuple(tap(images).shape[1:])
        trace.modules[id(model)] = model
        return trace

    def prefix_of(self, tokens: int) -> int | None:
        """How many tokens lie beside a grid of patches, if there could be such a grid."""
        declared = {getattr(module, "num_prefix_tokens", None) for module in self.modules.values()} - {None}
        counts = [*declared, 0] if declared else range(MOST_PREFIX_TOKENS + 1)
        return next((count for count in counts if tokens - count in self.grids), None)  # type: ignore[operator]

    @property
    def has_class_token(self) -> bool:
        modules = (module for module in self.modules.values() if isinstance(module, nn.Module))
        return any(CLASS_TOKEN.search(name) for module in modules for name, _ in module.named_parameters(recurse=False))


def _axes_of_fixed_length(tap: Tap, images: Tensor, shape: tuple[int, ...]) -> list[int]:
    """In a larger image, only the channels stay as many."""
    try:
        larger = tap(F.interpolate(images, scale_factor=2)).shape[1:]
    except (AssertionError, RuntimeError, ValueError):  # the model takes one size only
        return []
    return [axis for axis, (one, other) in enumerate(zip(shape, larger, strict=False)) if one == other]


def _likely_channel_axes(trace: _Trace, layer: nn.Module | None) -> list[int]:
    shape = trace.shape
    if len(shape) == 2:
        return [1 - axis for axis in (0, 1) if shape[axis] == 1 or trace.prefix_of(shape[axis]) is not None]
    if isinstance(layer, CHANNELS_FIRST):
        return [0]
    # Images are square, and so are their maps.
    return [axis for axis, side in ((0, shape[2]), (2, shape[0])) if side == shape[1]]


def pooling_of(tap: Tap, images: Tensor, model: Any, layer: nn.Module | None, what: str) -> Callable[[Tensor], Tensor]:
    """Maps are averaged over space. Tokens give the class token where there is one, and else the patches' mean."""
    trace = _Trace.of(tap, images, model)
    shape = trace.shape
    if len(shape) == 1:
        return Tensor.clone
    axes = _likely_channel_axes(trace, layer) if len(shape) in (2, 3) else []
    if len(axes) != 1 and len(shape) in (2, 3):
        axes = _axes_of_fixed_length(tap, images, shape)
    if len(axes) != 1:
        raise InputError(f"{what} gives the shape {shape} for an image, and its channels can't be told: choose a layer")
    prefix = trace.prefix_of(shape[1 - axes[0]]) or 0 if len(shape) == 2 else 0

    def pool(output: Tensor) -> Tensor:
        places = output.movedim(1 + axes[0], -1).flatten(1, -2)
        return places[:, 0].clone() if prefix and trace.has_class_token else places[:, prefix:].mean(1)

    return pool
