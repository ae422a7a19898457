"""The settings of an evaluation."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shapebias.data.settings import NO_STIMULI, PROCEDURAL
from shapebias.models.names import IMAGENET_MEAN, IMAGENET_STD
from synthgen.source import MAX_IMAGES, MAX_SIZE, check_device_names
from synthgen.support.errors import InputError
from synthgen.support.settings import MAX_SEED, Settings, option

IMAGENET, NAMES, CATEGORIES, NONE = "imagenet", "names", "categories", "none"


def _channels(name: str, text: str | None, imagenets: Sequence[float]) -> list[float]:
    if text is None or text == IMAGENET:
        return list(imagenets)
    with suppress(ValueError):
        values = [float(part) for part in text.strip("()[] ").split(",")]
        if len(values) in (1, 3) and all(map(math.isfinite, values)):
            return values * (3 // len(values))
    raise InputError(f"--{name} must be imagenet, one number, or three with commas between, not {text!r}")


@dataclass(frozen=True, kw_only=True)
class Measuring(Settings):
    """What to measure on. Evaluation and training share these."""

    stimuli: str | None = option(
        None, "cue-conflict, edges, filled-silhouettes, procedural, none, or a path.  [default: cue-conflict]"
    )
    downstream: str | None = option(None, "A labelled dataset to probe, such as tiny-imagenet.")
    head_data: str | None = option(None, "Decide by a linear head, fitted on these labelled photographs.")
    probe_images: int | None = option(None, "Use at most this many of each split of a probe's data.", 2, MAX_IMAGES)
    probe_holdout: bool = option(False, "Score on a tenth of its training split, so that a search never sees the rest.")
    aggregate: str = option("mean", "How a category pools its ImageNet classes.", choices=("mean", "sum"))

    def datasets(self) -> dict[str, str]:
        """Those that are named, by their settings."""
        return {key: name for key in ("stimuli", "downstream", "head_data") if (name := getattr(self, key))}

    def require_datasets(self) -> None:
        """So that a misspelt one is refused before any model is loaded."""
        from synthgen.importing.resolve import require_findable

        for key, name in self.datasets().items():
            if key != "stimuli" or name not in (PROCEDURAL, NO_STIMULI):
                require_findable(name)


@dataclass(frozen=True, kw_only=True)
class Weights(Settings):
    """Whose weights a model gets, and how their input is normalised."""

    checkpoint: str | None = option(None, "Weights for MODEL: a safetensors or torch file. FILE:KEY picks a network.")
    mean: str | None = option(None, "imagenet, one number, or three with commas.  [default: the model's own]")
    std: str | None = option(None, "The same, for the deviation.")

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            if not isinstance(given := getattr(self, name), str | None):
                object.__setattr__(self, name, ",".join(map(str, given if isinstance(given, Iterable) else [given])))
        super().__post_init__()
        if (self.mean is None) != (self.std is None) and IMAGENET not in (self.mean, self.std):
            raise InputError("give --mean and --std together")
        if min(self.constants.get("std", [1])) <= 0:
            raise InputError(f"--std must be above 0, not {self.std}")

    @property
    def constants(self) -> dict[str, list[float]]:
        """As fields of an `Encoder`."""
        if self.mean is None and self.std is None:
            return {}
        return {"mean": _channels("mean", self.mean, IMAGENET_MEAN), "std": _channels("std", self.std, IMAGENET_STD)}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Weights):
    """How a model is loaded and run."""

    size: int | None = option(
        None, "Input side.  [default: the model's own, unless the images are smaller]", 8, MAX_SIZE
    )
    layer: str | None = option(None, "A submodule, such as layer3 or blocks.5.  [default: the pooled feature]")
    epoch: int | None = option(None, "A kept epoch of a run.  [default: the last]", 0, 1_000_000)
    classes: str | None = option(
        None, "What a classifier's outputs are: imagenet, categories (the 16, by name), none, or a file of names."
    )
    prompts: str | None = option(
        None, "For a model that reads text: imagenet, names, none, or a file of templates.  [default: by the labels]"
    )
    device: str = option("auto", "cpu, cuda, cuda:1 or mps.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device_names(self.device)


@dataclass(frozen=True, kw_only=True)
class EvalConfig(ModelConfig, Measuring):
    k: int = option(5, "Neighbours that vote.", 1, 50)
    baselines: bool = option(True, "Also score random embeddings, raw pixels and the untrained architecture.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(bool(way) for way in (self.head_data, self.prompts, self.classes)) > 1:
            raise InputError("--head-data, --prompts and --classes each say how to decide: give one")

    def for_each_set(self) -> list[Self]:
        """Several sets of stimuli have commas between them. The first goes with the probe."""
        if not self.stimuli or Path(self.stimuli).exists():
            return [self]
        first, *others = (name.strip() for name in self.stimuli.split(","))
        return [
            replace(self, stimuli=first),
            *(replace(self, stimuli=name, downstream=None) for name in others if name),
        ]


@dataclass(frozen=True, kw_only=True)
class RelianceConfig(ModelConfig):
    images: int = option(1000, "Score at most this many images.", 2, MAX_IMAGES)
    probe_images: int = option(10_000, "Fit a probe on at most this many.", 2, MAX_IMAGES)
    probe: bool = option(False, "Decide by a probe, also where the model could decide by itself.")
    curves: bool = option(True, "Suppress each feature by degrees. It takes over three times as long.")
    aggregate: str = option("mean", "How a category pools its ImageNet classes.", choices=("mean", "sum"))
    seed: int = option(0, "For the order of the cells.", 0, MAX_SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.probe or self.layer) and (self.prompts or self.classes):
            raise InputError("--probe and --layer decide by a probe: leave out --prompts and --classes")
