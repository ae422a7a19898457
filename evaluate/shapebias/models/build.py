"""Networks by name. All are timm models or act as one, so one interface serves for training, evaluation and export."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.models import load_model_config_from_hf
from torch import nn

from shapebias.models.encoder import size_step
from shapebias.models.names import TIMM_PREFIX, VIT_GRIDS, check_model_name
from shapebias.models.small import NETWORKS
from synthgen.support.errors import InputError, unknown
from synthgen.support.files import read_json
from synthgen.support.text import first_line

LOCAL_PREFIX, HUB_PREFIX = "local-dir:", "hf-hub:"
OWN_PREFIX = "shapebias/"  # no name of timm's has it
PAPERS_VIT: dict[str, Any] = {"embed_dim": 512, "depth": 7, "num_heads": 8}
MINI_VIT: dict[str, Any] = {"embed_dim": 128, "depth": 3, "num_heads": 4, "mlp_ratio": 2.0, "global_pool": "avg"}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw initial weights from a seed, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _timm_source(name: str) -> str:
    """What timm calls a `timm:NAME` or a `timm:FOLDER`."""
    source = name.removeprefix(TIMM_PREFIX)
    if Path(source, "config.json").is_file():
        return LOCAL_PREFIX + source
    if ":" not in source and not timm.is_model(source):
        raise unknown("timm model or folder", source, timm.list_pretrained())
    return source


def timm_description(name: str) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A model's architecture, its arguments and its preprocessing, without loading its weights."""
    source = _timm_source(name)
    try:
        if source.startswith(LOCAL_PREFIX):
            stored = read_json(Path(source.removeprefix(LOCAL_PREFIX), "config.json"))
            source, arguments = stored["architecture"], stored.get("model_args") or {}
            config = stored.get("pretrained_cfg", stored)
        elif source.startswith(HUB_PREFIX):
            config, source, arguments = load_model_config_from_hf(source.removeprefix(HUB_PREFIX))
        else:
            config, arguments = timm.get_pretrained_cfg(source).to_dict(), {}
        return source, arguments, timm.models.PretrainedCfg().to_dict() | config
    except (OSError, RuntimeError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{name} is not a timm model that can be built ({error})") from error


def weights_error(name: str, error: Exception, advice: str) -> InputError:
    return InputError(f"the weights of {name} can't be loaded ({first_line(error)}): {advice}")


def load_pretrained(name: str, **arguments: Any) -> nn.Module:
    """A `timm:` model with its weights, from the hub or a folder."""
    source = _timm_source(name)
    try:
        with seeded(0):
            return timm.create_model(source, pretrained=True, **arguments)
    except Exception as error:  # the hub's clients and the weight readers each have their own errors
        advice = "check the name, or give a folder that holds its config.json and model.safetensors as timm:FOLDER"
        raise weights_error(name, error, advice) from error


@dataclass(frozen=True)
class Architecture:
    """A network without its weights, in values that JSON can hold."""

    timm_name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    small_stem: bool = False

    @classmethod
    def named(cls, model: str, size: int | None = None, stem: str = "standard") -> Self:
        check_model_name(model)
        if model in NETWORKS:
            return cls(OWN_PREFIX + model, {"size": size or 64})
        if model in VIT_GRIDS:
            size, grid = size or 64, VIT_GRIDS[model]
            if size % grid:
                raise InputError(
                    f"{model} cuts an image into {grid} x {grid} patches: give a --size that {grid} divides"
                )
            body = MINI_VIT if model == "vit-mini" else PAPERS_VIT
            return cls("vit_base_patch16_224", body | {"img_size": size, "patch_size": size // grid})
        source, arguments, config = timm_description(model)
        if source.partition(".")[0] in timm.list_models(module="resnet"):
            arguments = arguments | {"zero_init_last": False}  # as in torchvision; it doubles the untrained bias
        if config.get("fixed_input_size") and size:
            arguments = arguments | {"img_size": size}
        return cls(source, arguments, small_stem=stem == "small")

    @property
    def own_name(self) -> str | None:
        """Of a network that timm lacks."""
        return next((name for name in NETWORKS if self.timm_name == OWN_PREFIX + name), None)

    def also_taking(self, size: int, view_size: int) -> Self:
        """Built for `size`, and trained on views of another. A ViT then resamples its position embedding."""
        if view_size == size:
            return self
        flexible = self
        if "img_size" in self.arguments:
            flexible = replace(self, arguments=self.arguments | {"dynamic_img_size": True})
        try:
            with torch.no_grad():
                flexible.build().eval()(torch.zeros(1, 3, view_size, view_size))
        except (AssertionError, RuntimeError, TypeError) as error:
            raise InputError(
                f"this model is built for {size} px, and can't take views of {view_size} ({first_line(error)}): "
                f"give --view-size {size}"
            ) from error
        return flexible

    def build(self, classes: int = 0, seed: int = 0) -> Any:
        """Untrained, with a linear head for `classes`."""
        if self.own_name:
            with seeded(seed):
                return NETWORKS[self.own_name](self.arguments["size"], classes)
        if not timm.is_model(self.timm_name) or not self.arguments.keys().isdisjoint(("pretrained", "checkpoint_path")):
            raise InputError(f"{self.timm_name} with {self.arguments} is not an architecture that this timm has")
        with seeded(seed):
            network = timm.create_model(self.timm_name, **(self.arguments | {"num_classes": classes}))
            if self.small_stem:
                network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
                nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
        return network


def patch_step(model: str) -> int:
    """What must divide the side of a model's input. Our own ViTs fit their patches to it."""
    if not model.startswith(TIMM_PREFIX):
        return 1
    architecture = Architecture.named(model)
    try:
        with torch.device("meta"):
            return size_step(architecture.build())
    except RuntimeError:  # a few constructors read the values of their tensors
        return size_step(architecture.build())
