"""Image models of Hugging Face's transformers. `hf:NAME`, or `hf:FOLDER`. Code in a repository is never run."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor, nn

from shapebias.models.build import seeded, weights_error
from shapebias.models.encoder import Encoder
from shapebias.models.families.base import Family, Passed
from shapebias.models.imagenet import indices_of_descriptions
from shapebias.models.text import in_batches
from synthgen.support.errors import InputError, require_extra
from synthgen.support.text import first_few

UNWANTED_POOLER = "pooler.dense"  # BERT's: a layer and a tanh on the class token, which ViTs seldom train


def _has_text(model: Any) -> bool:
    return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")


def _vision_config(model: Any) -> Any:
    return getattr(model.config, "vision_config", model.config)


def _is_classifier(model: Any) -> bool:
    return "ForImageClassification" in type(model).__name__


def _vector(features: Any) -> Tensor:
    return features if isinstance(features, Tensor) else features.pooler_output


def _embedding(output: Any, backbone: nn.Module) -> Any:
    """The pooled output, or else the last hidden state, of which we take the class token."""
    has_dense_pooler = any(name.endswith(UNWANTED_POOLER) for name, _ in backbone.named_modules())
    for field in ("image_embeds", *(() if has_dense_pooler else ("pooler_output",)), "cls_token_value"):
        if (found := getattr(output, field, None)) is not None:
            return found.flatten(1)
    return output.last_hidden_state


def _classes_of(model: Any) -> dict[str, Any]:
    if not _is_classifier(model):
        return {}
    names = [str(model.config.id2label[index]) for index in range(model.config.num_labels)]
    if indices := indices_of_descriptions(names):
        return {"imagenet_indices": indices}
    return {} if names[0] == "LABEL_0" else {"classes": names}


def _anew(model: Any) -> nn.Module:
    with seeded(0):
        return type(model)(copy.deepcopy(model.config))


@contextmanager
def _reading(name: str) -> Iterator[Any]:
    """We judge the keys of a checkpoint ourselves, so the library need not list them."""
    require_extra("transformers", "transformers", "hf:")
    import transformers

    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with seeded(0):
            yield transformers
    except InputError:
        raise
    except Exception as error:  # the hub's clients and the weight readers each have their own errors
        raise weights_error(f"hf:{name}", error, "check the name, or give a folder from save_pretrained") from error
    finally:
        transformers.logging.set_verbosity(level)


def _side(processor: Any) -> int | None:
    for size in (processor.crop_size if getattr(processor, "do_center_crop", False) else None, processor.size):
        for key in ("height", "shortest_edge"):
            if size and size.get(key):
                return size[key]
    return None


def _preprocessing(name: str) -> dict[str, Any]:
    with _reading(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    unusual = [
        step for step in ("do_flip_channel_order", "rescale_offset", "include_top") if getattr(processor, step, 0)
    ]
    if unusual:
        raise InputError(f"hf:{name} has a step that we lack ({unusual[0]}): give it as a callable, from Python")
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    normalises = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalises else (0, 1)
    constants = (torch.tensor(values, dtype=torch.float64).expand(3) / round(scale, 9) for values in (mean, std))
    return dict(zip(("mean", "std"), map(Tensor.tolist, constants), strict=True)) | {"size": _side(processor) or 224}


def _embed_texts(model: Any, name: str, texts: Sequence[str], device: torch.device) -> Tensor:
    with _reading(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # CLIP reads a prompt up to its end only. SigLIP was trained with all of the padding.
    padding = "longest" if model.config.model_type == "clip" else "max_length"

    def embed(batch: Sequence[str]) -> Tensor:
        tokens = tokenizer(list(batch), padding=padding, truncation=True, return_tensors="pt")
        return _vector(model.get_text_features(**tokens.to(device)))

    return in_batches(embed, texts, device)


class Transformers(Family):
    def is_whole(self, model: Any) -> bool:
        return hasattr(model, "config") and "pixel_values" in inspect.signature(model.forward).parameters

    def forward(self, model: Any, images: Tensor, *, whole: bool) -> Passed:
        function = model.get_image_features if _has_text(model) else model
        arguments: dict[str, Any] = {"pixel_values": images}
        is_other_size = images.shape[-1] != getattr(_vision_config(model), "image_size", None)
        if is_other_size and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            arguments["interpolate_pos_encoding"] = True
        if _has_text(model):
            features = _vector(function(**arguments))
            return Passed(features, features)
        if not _is_classifier(model):
            return Passed(_embedding(model(**arguments), model), None)
        inner: list[Any] = []
        with model.base_model.register_forward_hook(lambda _, __, output: inner.append(output)):
            logits = model(**arguments).logits
        return Passed(_embedding(inner[-1], model.base_model), logits)

    def encoder(self, model: Any, name: str) -> Encoder:
        """The preprocessing comes from where the model did."""
        origin = model.name_or_path
        return Encoder(
            model,
            name,
            **(_preprocessing(origin) if origin else {}),
            **_classes_of(model),
            text=partial(_embed_texts, model, origin) if origin and _has_text(model) else None,
        )

    def heads(self, model: Any) -> list[str]:
        layers = [name for name, part in model.named_modules() if isinstance(part, nn.Linear)]
        return [name for name in layers if "classifier" in name.partition(".")[0]]

    def twin(self, model: Any) -> tuple[Callable[[], nn.Module | None], Any] | None:
        return partial(_anew, model), [type(model).__name__, model.config.to_json_string(), version("transformers")]


def _class_and_config(name: str, transformers: Any) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
    stored = next(iter(config.architectures or []), "")
    if ("ForImageClassification" in stored or stored.endswith("WithProjection")) and hasattr(transformers, stored):
        return getattr(transformers, stored), config
    return transformers.MODEL_MAPPING[type(config)], config


def _encoder(model: Any, name: str) -> Encoder:
    if not Transformers().is_whole(model) or getattr(model.config, "is_encoder_decoder", False):
        raise InputError(f"hf:{name} is a {type(model).__name__}, and not an image encoder or classifier")
    return Transformers().encoder(model.eval(), name)


def load(name: str) -> Encoder:
    with _reading(name) as transformers:
        kind, config = _class_and_config(name, transformers)
        model, report = kind.from_pretrained(name, config=config, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if UNWANTED_POOLER not in key):
        raise InputError(f"the weights of hf:{name} lack {first_few(missing, 3)}")
    revision = getattr(model.config, "_commit_hash", None)
    return replace(_encoder(model, name), provenance={"weights": f"{name}@{revision}"} if revision else {})


def blank(name: str, size: int | None) -> Encoder:
    with _reading(name) as transformers:
        kind, config = _class_and_config(name, transformers)
        model = kind(config)
    return _encoder(model, name)
