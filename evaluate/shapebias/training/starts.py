"""Where a run's first weights come from: its seed, an earlier run, a checkpoint, or timm's published ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shapebias.measures.decision import IMAGENET_CLASSES
from shapebias.models.build import Architecture, load_pretrained, timm_description
from shapebias.models.checkpoints import load_checkpoint
from shapebias.models.families.timm_models import Timm, classes_of
from shapebias.models.imagenet import imagenet_indices, wordnet_ids
from shapebias.models.names import (
    DEFAULT_MODEL,
    IMAGENET_MEAN,
    IMAGENET_STD,
    TIMM_PREFIX,
    checkpoint_and_key,
    folder_checksum,
)
from shapebias.runs.folder import Run
from shapebias.training.config import NetworkSettings
from synthgen.support.errors import InputError
from synthgen.support.files import sha256_once


def _copy_weights(network: Any, earlier: Any, rows: Sequence[int] | None, size: int) -> None:
    """The classifier takes these `rows` of the earlier one. Without any, it stays as it was drawn."""
    prefixes = tuple(f"{name}." for name in Timm().heads(network))
    state, given = network.state_dict(), earlier.state_dict()
    for name, fresh in state.items():
        if not name.startswith(prefixes):
            if name not in given or given[name].shape != fresh.shape:
                raise InputError(f"the starting weights don't fit at {size} px ({name}): give their own --size")
            state[name] = given[name]
        elif rows and name in given:
            state[name] = given[name][rows]
    network.load_state_dict(state)


def _rows_named(classes: list[str], earlier: Any) -> list[int] | None:
    """Each class's row of a published classifier, if it has them all."""
    known = classes_of(earlier)
    names = known.get("classes") or (wordnet_ids() if known else [])
    place = {name: row for row, name in enumerate(names)}
    return [place[name] for name in classes] if place.keys() >= set(classes) else None


@dataclass(frozen=True, kw_only=True)
class Start:
    """From the seed alone."""

    model: str
    stem: str
    largest_size: int  # that is chosen unasked
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD

    def identity(self) -> dict[str, Any]:
        checksum = folder_checksum(self.model, with_weights=isinstance(self, Pretrained))
        return {"init": None, "model_folder": checksum} if checksum else {"init": None}

    def load_into(self, network: Any, architecture: Architecture, classes: list[str], size: int) -> None:
        pass


@dataclass(frozen=True, kw_only=True)
class FromRun(Start):
    run: Run
    checksum: str

    def identity(self) -> dict[str, Any]:
        return {"init": self.checksum}

    def load_into(self, network: Any, architecture: Architecture, classes: list[str], size: int) -> None:
        earlier = self.run.encoder()
        if earlier.provenance["weights_checksum"] != self.checksum:
            raise InputError(f"{self.run.folder} is still training: wait for it, and run the command again")
        rows = list(range(len(classes))) if self.run.config["classes"] == classes else None
        _copy_weights(network, earlier.model, rows, size)


@dataclass(frozen=True, kw_only=True)
class Pretrained(Start):
    def load_into(self, network: Any, architecture: Architecture, classes: list[str], size: int) -> None:
        sizing = {key: value for key, value in architecture.arguments.items() if key == "img_size"}
        earlier: Any = load_pretrained(self.model, **sizing)
        _copy_weights(network, earlier, _rows_named(classes, earlier), size)


@dataclass(frozen=True, kw_only=True)
class FromCheckpoint(Start):
    """A file doesn't name its classes, so only a classifier of ImageNet's 1,000 gives its rows."""

    checkpoint: str

    def identity(self) -> dict[str, Any]:
        path, key = checkpoint_and_key(self.checkpoint)
        return super().identity() | {"init": [sha256_once(path)[:32], key]}

    def load_into(self, network: Any, architecture: Architecture, classes: list[str], size: int) -> None:
        earlier = architecture.build(IMAGENET_CLASSES)
        taken = load_checkpoint(earlier, self.model, self.checkpoint)
        _copy_weights(network, earlier, imagenet_indices(classes) if taken.outputs == IMAGENET_CLASSES else None, size)


def _from_run(run: Run, asked_model: str | None) -> FromRun:
    trained, preprocessing = run.config["train"], run.config["preprocessing"]
    if asked_model not in (None, trained["model"]):
        raise InputError(f"{run.folder} is a {trained['model']}, not a {asked_model}: leave out --model")
    return FromRun(
        model=trained["model"],
        stem=trained["stem"],
        largest_size=preprocessing["size"],
        mean=preprocessing["mean"],
        std=preprocessing["std"],
        run=run,
        checksum=run.weights_checksum(),
    )


def start_of(settings: NetworkSettings, largest_size: int) -> Start:
    """`largest_size` holds for a network that has no size of its own."""
    if settings.init and not checkpoint_and_key(settings.init)[0].is_file():
        return _from_run(Run(settings.init), settings.model)
    model = settings.model or DEFAULT_MODEL
    own: dict[str, Any] = {"model": model, "stem": settings.stem, "largest_size": largest_size}
    is_tagged = model.startswith(TIMM_PREFIX) and "." in model
    if settings.pretrained or (settings.init and is_tagged):
        published = timm_description(model)[2]
        own |= {"largest_size": published["input_size"][-1], "mean": published["mean"], "std": published["std"]}
    if settings.init:
        return FromCheckpoint(checkpoint=settings.init, **own)
    return Pretrained(**own) if settings.pretrained else Start(**own)
