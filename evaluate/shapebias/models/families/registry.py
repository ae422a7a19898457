"""Which library a module is from."""

import pkgutil
from typing import Any

from torch import nn

from shapebias.models.families.base import Family

FAMILIES = {
    "timm": "timm_models:Timm",
    "shapebias": "timm_models:Timm",
    "torchvision": "torchvision_models:Torchvision",
    "transformers": "hf_models:Transformers",
    "open_clip": "open_clip_models:OpenClip",
}


def library_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def family_of(model: Any) -> Family:
    """By the class that gives it `forward`: a subclass that has its own may compute anything."""
    if not isinstance(model, nn.Module) or "forward" in vars(model):
        return Family()
    library = library_of(next(kind for kind in type(model).__mro__ if "forward" in vars(kind)))
    if library not in FAMILIES:
        return Family()
    family = pkgutil.resolve_name(f"{__package__}.{FAMILIES[library]}")()
    return family if family.is_whole(model) else Family()


def unwrapped(model: Any) -> Any:
    """Without DataParallel, DistributedDataParallel and torch.compile."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = model._modules.get("_orig_mod") if isinstance(model, nn.Module) else None
    return model if inner is None else unwrapped(inner)
