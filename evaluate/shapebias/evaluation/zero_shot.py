"""A class's vector from prompts (Radford et al. 2021). ImageNet's names and the 80 templates are open_clip's copies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import no_grad

from shapebias.models.borrowing import evaluating, placed, undisturbed
from shapebias.models.encoder import Encoder
from shapebias.models.imagenet import wordnet_ids
from shapebias.models.modules import weights_checksum
from synthgen.support.devices import choose_device, true_float32
from synthgen.support.errors import InputError, require_extra
from synthgen.support.files import cache_folder, digest_of, read_lines, whole_file

MOST_TEMPLATES = 1000


def _published() -> Any:
    require_extra("open_clip", "open_clip_torch", "zero-shot, unless you give --prompts none,")
    from open_clip import zero_shot_metadata

    return zero_shot_metadata


def usual_templates() -> list[str]:
    return [template("{}") if callable(template) else template for template in _published().OPENAI_IMAGENET_TEMPLATES]


def templates_in(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"--prompts {path} is not a file, nor imagenet, names or none")
    templates = read_lines(path)
    if not 0 < len(templates) <= MOST_TEMPLATES:
        raise InputError(f"{path} must have 1 to {MOST_TEMPLATES:,} templates, not {len(templates):,}")
    if lacking := [template for template in templates if "{}" not in template]:
        raise InputError(f"{lacking[0]!r} in {path} has no {{}} for the label, as in: a photo of a {{}}.")
    return templates


def spoken(labels: Sequence[str]) -> list[str]:
    """A WordNet id as the name of its ImageNet class, and `sports_car` as two words."""
    place = {wnid: index for index, wnid in enumerate(wordnet_ids())}
    return [
        _published().IMAGENET_CLASSNAMES[place[name]] if name in place else name.replace("_", " ") for name in labels
    ]


def _computed(encoder: Encoder, prompts: list[str], classes: int, device_name: str) -> np.ndarray:
    assert encoder.text
    device, model = choose_device(device_name), encoder.model
    with undisturbed(device), no_grad(), true_float32(), evaluating(model), placed(model, device):
        vectors = F.normalize(encoder.text(prompts, device).float())
    return F.normalize(vectors.unflatten(0, (classes, -1)).mean(1)).cpu().numpy()


def class_vectors(encoder: Encoder, names: Sequence[str], templates: Sequence[str], device: str) -> np.ndarray:
    """(classes, D) unit vectors. Those of weights that were loaded by name are kept in the cache."""
    prompts = [template.replace("{}", name) for name in names for template in templates]
    if "weights_checksum" not in encoder.provenance:  # a model in training would fill the cache
        return _computed(encoder, prompts, len(names), device)
    key = [weights_checksum(encoder.model), repr(encoder.model), len(names), prompts]
    path = cache_folder("prompts") / f"{digest_of(key)[:24]}.npy"
    if not path.exists():
        vectors = _computed(encoder, prompts, len(names), device)
        with whole_file(path) as partial, partial.open("wb") as file:
            np.save(file, vectors)
    return np.load(path, allow_pickle=False)
