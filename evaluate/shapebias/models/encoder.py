"""Anything that turns images into embeddings, with the preprocessing that it expects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from shapebias.data.images import SizedImages
from shapebias.models.names import IMAGENET_MEAN, IMAGENET_STD
from synthgen.support.progress import log


class Features(NamedTuple):
    embeddings: np.ndarray  # (N, D)
    outputs: np.ndarray | None = None  # where they were asked for: logits, or the vectors to compare with text


class InputSize(NamedTuple):
    own: int
    asked: int | None
    step: int


def size_step(model: Any) -> int:
    """Sizes must be multiples of this, or a ViT would drop the border."""
    config = getattr(model, "config", None)  # transformers'
    holder = getattr(model, "patch_embed", getattr(config, "vision_config", config))
    return int(np.max(getattr(holder, "patch_size", None) or 1))


@dataclass(frozen=True)
class Encoder:
    """`model` takes (N, 3, size, size) float32 tensors, scaled to [0, 1] and normalised. None means raw pixels.

    The embedding is the pooled feature of a library's model, any other's output, or that of the submodule `layer`.
    A classifier has the names of its logits as `classes`, or their ImageNet classes as `imagenet_indices`.
    """

    model: Any
    name: str = "model"
    size: int = 224
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    layer: str | None = None
    imagenet_indices: Sequence[int] | None = None
    untrained: Callable[[], Any] | None = None  # builds the same architecture with fresh weights, if it can
    untrained_key: Any = None  # what decides those weights, so that their baseline is computed once
    provenance: dict[str, Any] = field(default_factory=dict)  # goes into the protocol
    learnt: tuple[str, np.ndarray] | None = None  # a dataset's checksum, and the rows whose labels it was trained on
    classes: Sequence[str] | None = None
    text: Callable[[Sequence[str], Any], Any] | None = None  # from prompts and a device to their vectors

    @property
    def size_step(self) -> int:
        return size_step(self.model)

    def input_size(self, asked: int | None = None) -> InputSize:
        return InputSize(self.size, asked, self.size_step)

    def announce(self, device: str) -> None:
        """Say where it is about to run. Pixels need no device."""
        if self.model is not None:
            from synthgen.support.devices import choose_device, described

            log.info(f"Running {self.name} {described(choose_device(device))}")

    def encode(self, images: SizedImages, device: str = "auto", *, classify: bool = False) -> Features:
        """In float32 and in evaluation mode. The model is left as it was."""
        if self.model is None:
            return Features(images.read(slice(None)).reshape(len(images), -1))
        from shapebias.models.inference import run_model

        return run_model(self, images, device, classify=classify)


@dataclass(frozen=True, kw_only=True)
class RememberingEncoder(Encoder):
    """For as long as its weights don't change. A probe and a head on the same photographs then share one pass."""

    original: Encoder
    encoded: dict[tuple[str, int, bool], Features] = field(default_factory=dict)

    @classmethod
    def of(cls, encoder: Encoder) -> Self:
        return cls(**vars(encoder), original=encoder)

    def encode(self, images: SizedImages, device: str = "auto", *, classify: bool = False) -> Features:
        if isinstance(images.source, np.ndarray):
            return self.original.encode(images, device, classify=classify)
        key = (images.source.checksum, images.size, classify)
        if key not in self.encoded:
            self.encoded[key] = self.original.encode(images, device, classify=classify)
        return self.encoded[key]


PIXELS = Encoder(None, "pixels", size=64, mean=(0, 0, 0), std=(1, 1, 1))
