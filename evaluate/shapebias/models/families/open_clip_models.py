"""open_clip's models. `open_clip:ARCH/TAG`, `open_clip:hf-hub:NAME` or `open_clip:FOLDER`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shapebias.models.build import HUB_PREFIX, LOCAL_PREFIX, seeded, weights_error
from shapebias.models.encoder import Encoder
from shapebias.models.families.base import Family, Passed
from shapebias.models.text import in_batches, with_shared_prefixes
from synthgen.support.errors import InputError, require_extra, unknown

OPENAI_VOCABULARY = 49408


def _reads_causally(model: Any) -> bool:
    """Whether a prompt's vector is that of its last token, which sees nothing after it."""
    return type(model).__name__ == "CLIP" and model.attn_mask is not None and model.text_pool_type == "argmax"


def _embed_texts(model: Any, architecture: str | None, texts: Sequence[str], device: torch.device) -> Tensor:
    import open_clip

    if architecture:
        with _reading(architecture):
            tokenizer = open_clip.get_tokenizer(architecture)
    else:
        tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)
    if not _reads_causally(model):
        return in_batches(lambda batch: model.encode_text(tokenizer(list(batch)).to(device)), texts, device)

    def embed(tokens: Tensor, places: Tensor, mask: Tensor, ends: Tensor) -> Tensor:
        states = model.token_embedding(tokens) + model.positional_embedding[places]
        last = model.ln_final(model.transformer(states[None], attn_mask=mask)[0, ends])
        projection = model.text_projection
        return last if projection is None else projection(last) if callable(projection) else last @ projection

    padded = tokenizer(list(texts))
    prompts = [tuple(row[: end + 1]) for row, end in zip(padded.tolist(), padded.argmax(1).tolist(), strict=True)]
    return with_shared_prefixes(embed, prompts, device)


class OpenClip(Family):
    tunable = True

    def is_whole(self, model: Any) -> bool:
        return hasattr(model, "encode_image") and hasattr(model, "visual")

    def forward(self, model: Any, images: Tensor, *, whole: bool) -> Passed:
        features = model.encode_image(images)
        return Passed(features, features)

    def encoder(self, model: Any, name: str) -> Encoder:
        import open_clip

        config, size = open_clip.get_model_preprocess_cfg(model), model.visual.image_size
        has_usual_tokens = getattr(model, "vocab_size", None) == OPENAI_VOCABULARY
        return Encoder(
            model,
            name,
            size if isinstance(size, int) else size[0],
            config.get("mean", open_clip.OPENAI_DATASET_MEAN),
            config.get("std", open_clip.OPENAI_DATASET_STD),
            text=partial(_embed_texts, model, None) if has_usual_tokens else None,
        )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """open_clip would warn that an untrained twin has no weights."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with seeded(0):
            yield
    except Exception as error:  # the hub's clients and the weight readers each have their own errors
        raise weights_error(f"open_clip:{name}", error, "give a copy of them with --checkpoint") from error
    finally:
        logging.disable(before)


def _architecture_and_tag(text: str, *, needs_tag: bool) -> tuple[str, str | None]:
    require_extra("open_clip", "open_clip_torch", "open_clip:")
    import open_clip

    if Path(text).is_dir():
        return LOCAL_PREFIX + text, None
    if text.startswith((HUB_PREFIX, LOCAL_PREFIX)):
        return text, None
    architecture, _, tag = text.partition("/")
    if architecture not in open_clip.list_models():
        raise unknown("open_clip architecture", architecture, open_clip.list_models())
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tag and needs_tag:
        raise InputError(f"name the weights too, as in open_clip:{architecture}/{next(iter(tags), 'TAG')}")
    if tag and tag not in tags:
        raise unknown(f"tag of {architecture}", tag, tags)
    wants_quick_gelu = tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu")
    if wants_quick_gelu and not open_clip.get_model_config(architecture).get("quick_gelu"):
        raise InputError(f"those weights were trained with QuickGELU: give open_clip:{architecture}-quickgelu/{tag}")
    return architecture, tag or None


def _build(architecture: str, tag: str | None, *, trained: bool = False) -> Any:
    import open_clip

    published = open_clip.get_pretrained_cfg(architecture, tag) if tag else {}
    constants = {key: published[key] for key in ("mean", "std") if key in published}
    with _reading(architecture + (f"/{tag}" if tag else "")):
        if trained:
            return open_clip.create_model(architecture, tag, require_pretrained=True).eval()
        return open_clip.create_model(
            architecture, load_weights=False, pretrained_text=False, force_preprocess_cfg=constants
        ).eval()


def _encoder(text: str, *, trained: bool) -> Encoder:
    architecture, tag = _architecture_and_tag(text, needs_tag=trained)
    model = _build(architecture, tag, trained=trained)
    if not OpenClip().is_whole(model):
        raise InputError(f"open_clip:{text} takes no images")
    return replace(
        OpenClip().encoder(model, text),
        text=partial(_embed_texts, model, architecture),
        untrained=partial(_build, architecture, tag),
        untrained_key=[architecture, repr(model), version("open_clip_torch")],
    )


def load(text: str) -> Encoder:
    return replace(_encoder(text, trained=True), provenance={"weights": text})


def blank(text: str, size: int | None) -> Encoder:
    return _encoder(text, trained=False)
