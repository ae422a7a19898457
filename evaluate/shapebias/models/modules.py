"""A module or a callable as an `Encoder`, and what its weights are known by."""

from dataclasses import replace
from typing import Any

import torch
import xxhash
from torch import nn

from shapebias.models.encoder import Encoder
from shapebias.models.families.registry import family_of, unwrapped


def encoder_of(model: Any) -> Encoder:
    """With its own preprocessing and classes, if it is a library's."""
    model = unwrapped(model)
    return family_of(model).encoder(model, getattr(model, "__name__", type(model).__name__))


def with_twin(encoder: Encoder) -> Encoder:
    model = unwrapped(encoder.model)
    if encoder.untrained or not (twin := family_of(model).twin(model)):
        return encoder
    return replace(encoder, untrained=twin[0], untrained_key=twin[1])


def weights_checksum(model: nn.Module) -> str:
    digest = xxhash.xxh3_64()
    for name, values in sorted(model.state_dict().items()):
        if isinstance(values, torch.Tensor):
            digest.update(name.encode())
            digest.update(values.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
