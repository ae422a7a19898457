"""Where a ViT's class token looks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import entr
from torch import nn

from shapebias.data.images import SizedImages, is_enlarged, open_sized
from shapebias.evaluation.config import Weights
from shapebias.evaluation.loading import load_encoder
from shapebias.models.borrowing import undisturbed
from shapebias.models.encoder import Encoder
from shapebias.models.inference import normalised, prepared, refusing_size
from synthgen.importing.resolve import DatasetLike, generate_to_cache
from synthgen.importing.tree import is_archive
from synthgen.stimuli.navon import Navon
from synthgen.support.decoding import decode
from synthgen.support.devices import choose_device, true_float32
from synthgen.support.errors import InputError
from synthgen.support.pixels import resized
from synthgen.tools.sheets import sample

NAVON = "navon"
MOST_IMAGES = 2000
GROUND_TOLERANCE, PLAIN_BORDER_SHARE = 24, 0.75


def figure_patches(image: np.ndarray, grid: int) -> np.ndarray | None:
    """The (grid, grid) patches that hold anything but the background, or None where the background isn't plain."""
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    ground = np.median(border, 0)
    if (np.abs(border - ground).max(1) <= GROUND_TOLERANCE).mean() < PLAIN_BORDER_SHARE:
        return None
    return (np.abs(image - ground).max(2) > GROUND_TOLERANCE).reshape(grid, len(image) // grid, grid, -1).any((1, 3))


@dataclass(frozen=True)
class AttentionMaps:
    model: str
    layer: int
    images: np.ndarray  # (N, S, S, C) uint8
    rows: np.ndarray  # (N, heads, tokens): the class token's row, over the class, register and patch tokens
    grid: int
    enlarged: bool

    @property
    def heads(self) -> np.ndarray:
        """(N, heads, grid, grid), without the class and register tokens."""
        return self.rows[..., -(self.grid**2) :].reshape(*self.rows.shape[:2], self.grid, self.grid)

    def per_image(self) -> list[dict[str, float | None]]:
        """For the mean of the heads, rescaled to sum to 1 over the patches. Entropy is 1 where it is uniform."""
        measures = []
        for image, weights in zip(self.images, self.heads.mean(1, dtype=np.float64), strict=True):
            shares, figure = weights / weights.sum(), figure_patches(image, self.grid)
            measures.append({
                "entropy": float(entr(shares).sum() / np.log(max(2, shares.size))),
                "on_patches": float(weights.sum()),
                "figure_attention": None if figure is None else float(shares[figure].sum()),
                "figure_area": None if figure is None else float(figure.mean()),
            })  # fmt: skip
        return measures

    def summary(self) -> dict[str, Any]:
        """Means over the images, and each image's own values."""
        measures = self.per_image()
        found = {key: [value for image in measures if (value := image[key]) is not None] for key in measures[0]}
        means = {key: float(np.mean(values)) if values else None for key, values in found.items()}
        return {
            "model": self.model,
            "layer": self.layer,
            "size": self.images.shape[1],
            "enlarged": self.enlarged,
            **means,
            "images": measures,
        }


def _pixels(images: DatasetLike, encoder: Encoder, count: int, size: int | None) -> tuple[np.ndarray, bool]:
    if Path(str(images)).is_file() and not is_archive(str(images)):
        image, size = decode(Path(str(images)).read_bytes(), str(images)), size or encoder.size
        return resized(image, size)[None].copy(), min(image.size) < size
    if str(images) == NAVON and not Path(NAVON).exists():
        images = generate_to_cache(Navon())
    dataset, size = open_sized(images, encoder.size, size, step=encoder.size_step, fit="whole", labels=False)
    return SizedImages(sample(dataset, count), size).read(slice(None)), is_enlarged(dataset, size)


def _attention_of(encoder: Encoder, model: Any, layer: int) -> Any:
    blocks = getattr(model, "blocks", None)
    if getattr(model, "cls_token", None) is None or not isinstance(blocks, nn.Sequential | nn.ModuleList):
        raise InputError(f"{encoder.name} is not a ViT of timm's with a class token")
    if not -len(blocks) <= layer < len(blocks):
        raise InputError(f"layer must be from {-len(blocks)} to {len(blocks) - 1}, not {layer}")
    attention = getattr(blocks[layer], "attn", None)
    if not isinstance(getattr(attention, "attn_drop", None), nn.Module):
        raise InputError(f"{encoder.name} is not a ViT whose attention weights we can read")
    return attention


@contextmanager
def _watching(attention: Any, weights: list[torch.Tensor], tokens: list[int]) -> Iterator[None]:
    """The fused kernel never forms the weights. Without it they pass through the dropout layer."""
    was_fused, attention.fused_attn = getattr(attention, "fused_attn", False), False
    try:
        with (
            attention.register_forward_pre_hook(lambda _, inputs: tokens.extend(x.shape[1] for x in inputs[:1])),
            attention.attn_drop.register_forward_pre_hook(lambda _, inputs: weights.append(inputs[0])),
        ):
            yield
    finally:
        attention.fused_attn = was_fused


def _class_rows(encoder: Encoder, pixels: np.ndarray, layer: int, device: torch.device) -> tuple[np.ndarray, int]:
    """And the side of the grid. In some models the class token joins late, or attention is among channels."""
    size, rows = pixels.shape[1], []
    weights, tokens = list[torch.Tensor](), list[int]()
    with (
        undisturbed(device),
        torch.no_grad(),
        true_float32(),
        prepared(encoder, size, device) as network,
        _watching(_attention_of(encoder, network, layer), weights, tokens),
        refusing_size(encoder, size),
    ):
        for start in range(0, len(pixels), 8):
            network.forward_features(normalised(pixels[start : start + 8], encoder, device).contiguous())
            count, prefix = tokens[-1] if tokens else 0, getattr(network, "num_prefix_tokens", 1)
            grid = math.isqrt(max(0, count - prefix))
            is_plain = len(weights) == 1 and weights[0].shape[2:] == (count, count)
            if not is_plain or not grid or grid**2 + prefix != count or size % grid:
                raise InputError(f"in block {layer} of {encoder.name}, no class token attends to a grid of patches")
            rows.append(weights.pop()[:, :, 0].cpu().numpy().copy())
    return np.concatenate(rows), grid


def attend(
    model: Any,
    images: DatasetLike = NAVON,
    *,
    layer: int = -1,
    count: int = 8,
    size: int | None = None,
    device: str = "auto",
    **weights: Any,
) -> AttentionMaps:
    """The class token's attention in one block, on a fixed sample of Navon, a dataset or images, or on one file.

    `weights` are `checkpoint`, `mean` and `std`.
    """
    if not 1 <= count <= MOST_IMAGES:
        raise InputError(f"count must be from 1 to {MOST_IMAGES:,}, not {count}")
    encoder, place = load_encoder(model, size=size, **Weights.from_dict(weights).to_dict()), choose_device(device)
    _attention_of(encoder, encoder.model, layer)
    if size is not None and size % encoder.size_step:
        raise InputError(f"size must be a multiple of the {encoder.size_step} px patches, not {size}")
    pixels, enlarged = _pixels(images, encoder, count, size)
    encoder.announce(device)
    rows, grid = _class_rows(encoder, pixels, layer, place)
    return AttentionMaps(encoder.name, layer % len(encoder.model.blocks), pixels, rows, grid, enlarged)
