"""A study's attention maps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapebias.evaluation.attention import attend
from shapebias.evaluation.attention_plot import draw_attention
from shapebias.evaluation.loading import load_encoder
from shapebias.models.build import Architecture
from shapebias.models.names import checkpoint_and_key
from shapebias.training.config import TrainConfig
from shapebias.training.starts import start_of
from synthgen.source import MAX_SIZE

DEFAULT_IMAGES = 8


def inspect(config: TrainConfig, data: str, device: str, pictures: Sequence[Path]) -> dict[str, Any]:
    model: Any = config.init or config.model
    if not (config.init or config.pretrained):
        model = replace(load_encoder(Architecture.named(model, config.size).build()), name=f"untrained {model}")
    weights: dict[str, Any] = {}
    if config.init and checkpoint_and_key(config.init)[0].is_file():
        start = start_of(config, MAX_SIZE)
        model, weights = start.model, {"checkpoint": config.init, "mean": start.mean, "std": start.std}
    maps = attend(model, data, **weights, count=config.images or DEFAULT_IMAGES, size=config.size, device=device)
    for path in pictures:
        draw_attention(maps, path)
    return maps.summary()
