"""The names of models, known without importing torch."""

from pathlib import Path

from synthgen.support.errors import unknown
from synthgen.support.files import digest_of, sha256_once

DEFAULT_MODEL = "resnet18"
RESNETS = ("resnet18", "resnet50")
VIT_GRIDS = {"vit-p8": 8, "vit-p16": 16, "vit-mini": 8}  # patches along a side, not the size of a patch
SMALL_NETWORKS = ("convnet", "convnet-two-maps", "alexnet")  # timm has none of them
OWN_MODELS = (*RESNETS, *VIT_GRIDS, *SMALL_NETWORKS)
TIMM_PREFIX = "timm:"
WEIGHT_ENDINGS = (".safetensors", ".bin", ".pth", ".pt", ".ckpt", ".tar", ".npz")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def check_model_name(name: str) -> None:
    if name not in OWN_MODELS and not name.startswith(TIMM_PREFIX):
        raise unknown("model", name, [*OWN_MODELS, f"{TIMM_PREFIX}NAME"])


def folder_checksum(model: str, *, with_weights: bool) -> str | None:
    """Of a `timm:FOLDER`, whose name alone doesn't say which network it is. None for any other model."""
    config = Path(model.removeprefix(TIMM_PREFIX), "config.json")
    if not model.startswith(TIMM_PREFIX) or not config.is_file():
        return None
    weights = [path for path in sorted(config.parent.iterdir()) if with_weights and path.suffix in WEIGHT_ENDINGS]
    return digest_of([sha256_once(path) for path in (config, *weights)])[:16]


def checkpoint_and_key(text: str) -> tuple[Path, str]:
    """`FILE`, or `FILE:KEY` for one of its several networks."""
    file, colon, key = text.rpartition(":")
    return (Path(file), key) if colon and not Path(text).exists() and Path(file).is_file() else (Path(text), "")


def family_of(model: str) -> str:
    if "vit" in model or "deit" in model:
        return "ViT"
    return "ResNet" if "resnet" in model else model
