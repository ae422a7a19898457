"""Measure a model inside the user's own training loop."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from shapebias.data.shelf import Shelf
from shapebias.evaluation.config import EvalConfig
from shapebias.evaluation.evaluate import evaluate_encoder
from shapebias.evaluation.heads import Heads
from shapebias.evaluation.instruments import stimuli_instrument
from shapebias.evaluation.loading import encoder_for
from shapebias.measures.errors import NoScoreError
from shapebias.measures.table import MEASURES
from shapebias.models.borrowing import undisturbed
from shapebias.models.encoder import Encoder, InputSize
from synthgen.support.devices import choose_device
from synthgen.support.progress import log


def _device_of(model: Any) -> str:
    parameter = next(model.parameters(), None) if isinstance(model, nn.Module) else None
    return "auto" if parameter is None else str(parameter.device).replace("mps:0", "mps")


class Meter:
    """`meter(model)` gives a flat dict of numbers. It takes the settings of `evaluate`, and reads its images once.

    The model runs where it is, unless `device` is given. It is left as it was, and so is the random state.
    """

    def __init__(self, stimuli: Any = None, *, prefix: str = "", **settings: Any) -> None:
        self._config = EvalConfig.from_dict(settings | {"stimuli": stimuli, "baselines": False})
        self._prefix, self._shelf = prefix, Shelf()
        for config in self._config.for_each_set():  # so that a wrong path stops the script before it trains
            stimuli_instrument(config, InputSize(Encoder.size, config.size, 1), self._shelf)

    def _scores(self, encoder: Encoder, config: EvalConfig, heads: Heads) -> dict[str, float]:
        try:
            scores = evaluate_encoder(encoder, config, self._shelf, heads).typed.scores
        except NoScoreError as error:  # training may recover
            log.warning(f"The model can't be measured: {error}")
            return {}
        values = {metric.key: metric.value(scores) for name in scores for metric in MEASURES[name].metrics}
        return {key: math.nan if value is None else float(value) for key, value in values.items()}

    def __call__(self, model: Any) -> dict[str, float]:
        encoder = encoder_for(model, self._config)
        device = _device_of(encoder.model) if self._config.device == "auto" else self._config.device
        configs, heads = replace(self._config, device=device).for_each_set(), Heads(encoder, self._shelf)
        found: dict[str, float] = {}
        with undisturbed(choose_device(device)):
            for config in configs:
                prefix = self._prefix + (f"{Path(str(config.stimuli)).name}/" if len(configs) > 1 else "")
                found |= {prefix + key: value for key, value in self._scores(encoder, config, heads).items()}
        return found
