"""What a score must be read against: chance, raw pixels, and the same architecture untrained."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from shapebias.data.stimuli import Stimuli
from shapebias.evaluation.instruments import StimuliInstrument
from shapebias.evaluation.result import scores_from_json
from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.measures.table import Scores, apply_measures, outside_measures
from shapebias.measures.values import to_json
from shapebias.models.encoder import PIXELS, Encoder
from synthgen.stimuli.cues import Cues
from synthgen.support.errors import InputError
from synthgen.support.files import cached_json
from synthgen.support.progress import log
from synthgen.support.version import VERSION

RANDOM_WIDTH = 128


def _remembered(key: list[Any], compute: Callable[[], Scores]) -> Scores:
    if outside_measures():  # their code may change at any time
        return compute()
    stored = cached_json("baselines", [VERSION, *key], lambda: to_json(compute()))
    return scores_from_json(stored)


def _scores_of(encoder: Encoder, instrument: StimuliInstrument, device: str) -> Scores:
    return apply_measures(instrument.embed(encoder, device))


def _untrained_scores(encoder: Encoder, instrument: StimuliInstrument, device: str) -> Scores:
    if not encoder.untrained or (twin := encoder.untrained()) is None:
        raise InputError("we don't know how this model starts. Give Encoder(untrained=...) a function that builds it")
    return _scores_of(
        replace(encoder, model=twin, name="untrained", imagenet_indices=None, classes=None), instrument, device
    )


def baselines(cues: Cues, k: int, stimuli: Stimuli | None, encoder: Encoder | None, device: str) -> dict[str, Scores]:
    """Each baseline that can be had: pixels need the images, and the untrained one a way to rebuild the model."""
    if not cues.conflict:
        return {}
    noise = np.random.default_rng(0).normal(size=(len(cues), RANDOM_WIDTH))
    found = {"random": apply_measures(EmbeddedStimuli(noise, cues, k))}
    if stimuli is None:
        return found
    instrument = StimuliInstrument(stimuli, k)
    key: list[Any] = [instrument.key(decides=False)]
    found["pixels"] = _remembered(key, partial(_scores_of, PIXELS, instrument, device))
    if encoder and encoder.model is not None:
        key += [encoder.untrained_key, encoder.layer, list(encoder.mean), list(encoder.std)]
        key += [version("torch"), version("timm")]
        compute = partial(_untrained_scores, encoder, instrument, device)
        try:
            found["untrained"] = _remembered(key, compute) if encoder.untrained_key else compute()
        except InputError as error:
            log.warning(f"There is no untrained baseline: {error}")
    return found
