"""timm's models, and our own, which act as they do. `timm:NAME` and `timm:FOLDER`."""

from dataclasses import asdict, replace
from typing import Any

from torch import Tensor, nn

from shapebias.measures.decision import IMAGENET_CLASSES
from shapebias.models.build import Architecture, load_pretrained, timm_description
from shapebias.models.encoder import Encoder
from shapebias.models.families.base import Family, Passed, is_built_alike
from shapebias.models.names import TIMM_PREFIX
from synthgen.support.errors import InputError


def _is_imagenet_classifier(model: Any) -> bool:
    """timm tags published weights with their data. Those of `resmlp_12_224.fb_dino` have 1,000 idle outputs."""
    config = model.pretrained_cfg
    tag = config.get("tag") or ""
    is_idle = tag.endswith("dino") and "1k" not in tag
    return model.num_classes == config.get("num_classes") == IMAGENET_CLASSES and not is_idle


def classes_of(model: Any) -> dict[str, Any]:
    """As fields of an `Encoder`."""
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        names = [names[index] for index in sorted(names, key=int)]
    if names:
        return {"classes": list(map(str, names))} if len(names) == model.num_classes else {}
    return {"imagenet_indices": range(IMAGENET_CLASSES)} if _is_imagenet_classifier(model) else {}


def classifier_of(model: Any) -> nn.Module:
    """Empty for a model without classes, where some of timm's can't be asked for theirs."""
    found = model.get_classifier() if getattr(model, "num_classes", 0) else ()
    return nn.ModuleList(found) if isinstance(found, tuple) else found  # a distilled ViT has two


def _built_for(model: Any) -> int:
    """timm keeps its default input size in the config, also for a ViT that was built for another."""
    size = getattr(getattr(model, "patch_embed", None), "img_size", None) or model.pretrained_cfg["input_size"]
    return size if isinstance(size, int) else size[-1]


class Timm(Family):
    tunable = True

    def is_whole(self, model: Any) -> bool:
        return hasattr(model, "forward_head") and hasattr(model, "forward_features")

    def forward(self, model: Any, images: Tensor, *, whole: bool) -> Passed:
        maps = model.forward_features(images)
        return Passed(model.forward_head(maps, pre_logits=True), model.forward_head(maps) if whole else None)

    def encoder(self, model: Any, name: str) -> Encoder:
        config = getattr(model, "pretrained_cfg", {})
        if "input_size" not in config:
            return Encoder(model, name)
        return Encoder(model, name, _built_for(model), config["mean"], config["std"], **classes_of(model))

    def heads(self, model: Any) -> list[str]:
        parts = {id(part) for part in classifier_of(model).modules()}
        layers = ((name, part) for name, part in model.named_modules() if isinstance(part, nn.Linear | nn.Conv2d))
        return [name for name, part in layers if id(part) in parts]

    def twin(self, model: Any) -> tuple[Any, Any] | None:
        try:
            architecture = Architecture.named(TIMM_PREFIX + model.pretrained_cfg["architecture"], _built_for(model))
        except (AttributeError, KeyError, InputError):
            return None

        def build() -> nn.Module | None:
            return architecture.build() if is_built_alike(architecture.build(model.num_classes), model) else None

        return build, [asdict(architecture), repr(model)]


def _with_twin(encoder: Encoder, architecture: Architecture) -> Encoder:
    return replace(encoder, untrained=architecture.build, untrained_key=[asdict(architecture), 0])


def load(name: str) -> Encoder:
    model: Any = load_pretrained(TIMM_PREFIX + name)
    encoder, config = Timm().encoder(model, name), model.pretrained_cfg
    tagged = {"weights": f"{config['architecture']}.{config['tag']}"} if config.get("tag") else {}
    return _with_twin(replace(encoder, provenance=tagged), Architecture.named(TIMM_PREFIX + name, encoder.size))


def blank(name: str, size: int | None) -> Encoder:
    config = timm_description(TIMM_PREFIX + name)[2]
    size = size or config["input_size"][-1]
    architecture = Architecture.named(TIMM_PREFIX + name, size)
    model = architecture.build(config["num_classes"] or IMAGENET_CLASSES)
    return _with_twin(Encoder(model, name, size, config["mean"], config["std"]), architecture)


def blank_of_ours(name: str, size: int | None) -> Encoder:
    """One of the models that `train` builds."""
    size = size or (Encoder.size if name.startswith("resnet") else 64)
    architecture = Architecture.named(name, size)
    return _with_twin(Encoder(architecture.build(IMAGENET_CLASSES), name, size), architecture)
