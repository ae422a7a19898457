"""Turn whatever a user gives as a model into an `Encoder`."""

import copy
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapebias.evaluation.config import CATEGORIES, IMAGENET, NONE, ModelConfig
from shapebias.measures.decision import IMAGENET_CLASSES, categories
from shapebias.models.encoder import PIXELS, Encoder
from shapebias.models.names import IMAGENET_MEAN, IMAGENET_STD, OWN_MODELS, WEIGHT_ENDINGS, checkpoint_and_key
from shapebias.models.sources import SOURCES, adapter_of, blank_adapter_of
from shapebias.runs.folder import Run
from synthgen.support.errors import InputError
from synthgen.support.files import read_lines

ASSUMED = {IMAGENET_CLASSES: IMAGENET, len(categories()): CATEGORIES}  # by a checkpoint's number of outputs


def _require_known(text: str) -> None:
    prefix, colon, _ = text.partition(":")
    if text == PIXELS.name or (colon and prefix in SOURCES) or Path(text).exists():
        return
    if text in OWN_MODELS:
        raise InputError(f"{text} has no weights: give --checkpoint, or name a source, as in timm:resnet50")
    prefixes = ", ".join(f"{prefix}:NAME" for prefix in SOURCES)
    raise InputError(f"{text} does not exist: give a run folder, {prefixes}, pixels, or an .npz of embeddings")


def require_known(models: Iterable[Any], config: ModelConfig) -> None:
    """So that a misspelt model is refused before the others are measured."""
    for model in models:
        if isinstance(model, str | os.PathLike) and not config.checkpoint:
            _require_known(os.fspath(model))


def name_for_job(model: Any) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else str(getattr(model, "name", type(model)))


def _named(text: str) -> Encoder | Run:
    _require_known(text)
    if text == PIXELS.name:
        return PIXELS
    if adapter := adapter_of(text):
        return _identified(replace(adapter(text.partition(":")[2]), name=text))
    if text.endswith(WEIGHT_ENDINGS) and Path(text).is_file():
        raise InputError(f"name the architecture of {text}, as in: torchvision:resnet50 --checkpoint {text}")
    return Run(text)


def _identified(encoder: Encoder) -> Encoder:
    """A name doesn't say which weights it stood for."""
    if not hasattr(encoder.model, "state_dict"):
        return encoder
    from shapebias.models.modules import weights_checksum

    return replace(encoder, provenance={"weights_checksum": weights_checksum(encoder.model)} | encoder.provenance)


def _with_twin(encoder: Encoder) -> Encoder:
    if encoder.untrained or encoder.model is None:
        return encoder
    from shapebias.models.modules import with_twin

    return with_twin(encoder)


def _of_callable(model: Any) -> Encoder:
    if not callable(model):
        raise InputError(f"a {type(model).__name__} is not a model: give a module, a callable, a run or a name")
    from shapebias.models.modules import encoder_of

    return encoder_of(model)


def _with_classes(encoder: Encoder, classes: str) -> Encoder:
    encoder = replace(encoder, classes=None, imagenet_indices=None, text=None if classes != NONE else encoder.text)
    if classes == IMAGENET:
        return replace(encoder, imagenet_indices=range(IMAGENET_CLASSES))
    if classes in (CATEGORIES, NONE):
        return replace(encoder, classes=sorted(categories()) if classes == CATEGORIES else None)
    if not Path(classes).is_file():
        raise InputError(f"--classes {classes} is not a file, nor {IMAGENET}, {CATEGORIES} or {NONE}")
    return replace(encoder, classes=read_lines(Path(classes)))


def _require_known_constants(encoder: Encoder, name: str) -> None:
    """Most training scripts use ImageNet's, whatever timm's default weights did."""
    is_untagged = name.startswith("timm:") and name[5:].isidentifier() and not Path(name[5:]).exists()
    if is_untagged and (tuple(encoder.mean), tuple(encoder.std)) != (IMAGENET_MEAN, IMAGENET_STD):
        mean, std = (",".join(f"{value:g}" for value in values) for values in (encoder.mean, encoder.std))
        raise InputError(
            "say how the checkpoint's images were normalised: "
            f"--mean imagenet, or as for {name}, --mean {mean} --std {std}"
        )


def _blank(model: Any, size: int | None, config: ModelConfig) -> Encoder:
    """A model whose weights are ours to replace."""
    if isinstance(model, str) and (adapter := blank_adapter_of(model)):
        encoder = replace(adapter(model.partition(":")[2], size), name=model)
        if not config.constants:
            _require_known_constants(encoder, model)
        return encoder
    if isinstance(model, str) and model in OWN_MODELS:
        from shapebias.models.families.timm_models import blank_of_ours

        return blank_of_ours(model, size)
    encoder = encoder_for(model, ModelConfig())
    if not hasattr(encoder.model, "state_dict") or "epoch" in encoder.provenance:
        raise InputError(f"--checkpoint needs an architecture, such as torchvision:resnet50, and not {encoder.name}")
    return replace(encoder, model=copy.deepcopy(encoder.model), text=None)


def _from_checkpoint(model: Any, checkpoint: str, config: ModelConfig) -> Encoder:
    from shapebias.models.checkpoints import MisfitError, load_checkpoint

    encoder = _blank(model, None, config)
    try:
        taken = load_checkpoint(encoder.model, encoder.name, checkpoint)
    except MisfitError:
        if config.size in (None, encoder.size):
            raise
        encoder = _blank(model, config.size, config)
        taken = load_checkpoint(encoder.model, encoder.name, checkpoint)
    facts = {"architecture": encoder.name, "checkpoint": str(checkpoint_and_key(checkpoint)[0]), "key": taken.prefix}
    if taken.outputs is not None and not config.classes and len(encoder.classes or ()) != (taken.outputs or None):
        encoder = _with_classes(encoder, assumed := ASSUMED.get(taken.outputs, NONE))
        facts |= {} if assumed == NONE else {"assumed_classes": assumed}
    return _identified(replace(encoder, name=checkpoint, provenance=facts))


def encoder_for(model: Any, config: ModelConfig) -> Encoder:
    if isinstance(model, os.PathLike):
        model = os.fspath(model)
    if config.checkpoint:
        model = _from_checkpoint(model, config.checkpoint, config)
    elif isinstance(model, str):
        model = _named(model)
    if isinstance(model, Run):
        encoder = model.encoder(config.epoch)
    elif config.epoch is not None:
        raise InputError("--epoch applies to run folders only")
    else:
        encoder = _with_twin(model if isinstance(model, Encoder) else _of_callable(model))
    if encoder.model is None and (config.layer is not None or config.classes or config.constants):
        raise InputError("pixels have no layers, classes or constants: leave out --layer, --classes, --mean and --std")
    if config.prompts and config.prompts != NONE and not encoder.text:
        raise InputError(f"{encoder.name} reads no text: leave out --prompts")
    if config.classes:
        encoder = _with_classes(encoder, config.classes)
    changes: dict[str, Any] = config.constants | ({} if config.layer is None else {"layer": config.layer})
    return replace(encoder, **changes) if changes else encoder


def load_encoder(model: Any, **settings: Any) -> Encoder:
    """From a run or its folder, a source's name such as `timm:NAME`, `pixels`, an `Encoder`, a module or a callable.

    The settings are `layer`, `epoch`, `checkpoint`, `mean`, `std` and `classes`. A library's module brings its own
    preprocessing. Any other gets 224 px and ImageNet's, unless it is in an `Encoder`.
    """
    return encoder_for(model, ModelConfig.from_dict(settings))
