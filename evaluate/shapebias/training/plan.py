"""A job with every choice made: its data, its network, its objective and its identity."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from shapebias.data.augment import Augmentation
from shapebias.data.images import channel_statistics, is_enlarged, open_sized
from shapebias.data.mixing import Mixing
from shapebias.data.schemes import SHIFT_MARGIN, default_scheme, steps_of
from shapebias.data.selection import Selection, select
from shapebias.data.settings import WITHOUT_A_FRACTION
from shapebias.data.shelf import Shelf
from shapebias.models.build import Architecture, patch_step, seeded
from shapebias.models.encoder import Encoder, InputSize
from shapebias.models.imagenet import imagenet_indices
from shapebias.models.names import TIMM_PREFIX, VIT_GRIDS
from shapebias.models.small import AlexNet
from shapebias.training.config import ObjectiveSettings, OptimiserSettings, TrainConfig
from shapebias.training.objectives.base import Objective
from shapebias.training.objectives.registry import objective_named
from shapebias.training.starts import Start, start_of
from synthgen.importing.importer import DEFAULT_SIZE
from synthgen.shards.reader import Dataset, is_dataset
from synthgen.source import MAX_SIZE
from synthgen.support.errors import InputError
from synthgen.support.files import digest_of
from synthgen.support.text import slug
from synthgen.support.version import VERSION


@dataclass(frozen=True, kw_only=True)
class NetworkPlan:
    start: Start
    architecture: Architecture
    size: int
    view_size: int
    step: int  # what must divide the side of any image that it is given
    frozen: bool
    normalises_by_data: bool


@dataclass(frozen=True, kw_only=True)
class DataPlan:
    name: str
    selection: Selection
    augment: str
    strength: float
    least_crop: float
    batch_size: int
    steps_per_epoch: int

    @property
    def images(self) -> Dataset:
        return self.selection.train.images


@dataclass(frozen=True, kw_only=True)
class ObjectivePlan:
    name: str
    kind: type[Objective]
    settings: ObjectiveSettings


def _data_plan(name: str, dataset: Dataset, config: TrainConfig) -> DataPlan:
    selection = select(dataset, config, config.seed, uses_labels=config.uses_labels)
    count = len(selection.train.labels)
    if count < 2:
        raise InputError(f"training needs 2 images or more, not {count}: raise --fraction")
    scheme = config.augment or default_scheme(dataset.layout.kind, learns_a_cue=bool(config.label))
    # A short last batch is left out; the next epoch's order is another.
    steps_in_a_pass = max(1, (selection.whole_count if config.equal_steps else count) // config.batch_size)
    return DataPlan(
        name=name,
        selection=selection,
        augment="+".join(steps_of(scheme)) or "none",
        strength=config.strength,
        least_crop=config.least_crop,
        batch_size=min(config.batch_size, count),
        steps_per_epoch=config.steps // config.epochs if config.steps else steps_in_a_pass,
    )


def _with_classifier_rate(settings: OptimiserSettings) -> OptimiserSettings:
    _, shared_rate = settings.outside_hidden_weights
    return replace(settings, classifier_lr=settings.classifier_lr or shared_rate)


def _identity(resolved: TrainConfig, data: DataPlan, start: Start) -> dict[str, Any]:
    identity = resolved.identity() | {"data": data.images.checksum} | start.identity()
    if len(data.images) == data.selection.whole_count:
        identity |= WITHOUT_A_FRACTION
    if resolved.weight_decay:
        identity["decay"] = "weights"
    return identity


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The loop reads nothing else, so it never meets a setting that is still open."""

    network: NetworkPlan
    data: DataPlan
    objective: ObjectivePlan
    optimiser: OptimiserSettings
    seed: int
    epochs: int
    settings: dict[str, Any]  # for the record
    identity: dict[str, Any]  # all that decides the weights at any epoch

    @classmethod
    def of(cls, source: Any, config: TrainConfig, shelf: Shelf) -> Self:
        is_stored = isinstance(source, Dataset) or is_dataset(source)
        start = start_of(config, MAX_SIZE if is_stored else DEFAULT_SIZE)
        step = shelf.get(patch_step, start.model)
        dataset, size = shelf.get(
            open_sized,
            source,
            start.largest_size,
            config.size,
            step=step,
            fit="whole" if config.label else "crop",
            labels=not config.label,
            margin=SHIFT_MARGIN if "shift" in steps_of(config.augment or "none") else 1,
        )
        view_size = config.view_size or size
        network = NetworkPlan(
            start=start,
            architecture=Architecture.named(start.model, size, start.stem).also_taking(size, view_size),
            size=size,
            view_size=view_size,
            step=size // VIT_GRIDS[start.model] if start.model in VIT_GRIDS else step,
            frozen=config.freeze,
            normalises_by_data=config.normalise == "data",
        )
        data = _data_plan(Path(getattr(source, "folder", source)).resolve().name, dataset, config)
        resolved = replace(config, model=start.model, stem=start.stem, size=size, augment=data.augment)
        if view_size == size:
            resolved = replace(resolved, view_size=None)
        values, objective = resolved.to_dict(), config.objective_name
        return cls(
            network=network,
            data=data,
            objective=ObjectivePlan(
                name=objective, kind=objective_named(objective).load(), settings=ObjectiveSettings.picked_from(values)
            ),
            optimiser=_with_classifier_rate(OptimiserSettings.picked_from(values)),
            seed=config.seed,
            epochs=config.epochs,
            settings=values,
            identity=_identity(resolved, data, start),
        )

    @property
    def classes(self) -> list[str]:
        return self.data.selection.classes

    @property
    def views(self) -> int:
        return self.objective.kind.views

    @property
    def steps(self) -> int:
        return self.epochs * self.data.steps_per_epoch

    @property
    def step_pixels(self) -> int:
        """In one view of a batch."""
        return self.data.batch_size * self.network.view_size**2

    @property
    def input_size(self) -> InputSize:
        return InputSize(self.network.size, None, self.network.step)

    @property
    def draws_from_torch(self) -> bool:
        """Dropout does. Our own models have none."""
        return self.network.start.model.startswith(TIMM_PREFIX) or self.objective.kind.draws_from_torch

    @cached_property
    def preprocessing(self) -> dict[str, Any]:
        start = self.network.start
        mean, std = channel_statistics(self.data.images) if self.network.normalises_by_data else (start.mean, start.std)
        return {"size": self.network.size, "mean": list(mean), "std": list(std)}

    @cached_property
    def imagenet_indices(self) -> list[int] | None:
        return imagenet_indices(self.classes)

    @property
    def learnt(self) -> tuple[str, np.ndarray] | None:
        """As `Encoder.learnt`."""
        return (self.data.images.manifest.checksum, self.data.images.rows) if self.classes else None

    @property
    def start_key(self) -> str:
        """Equal for runs that are the same encoder at epoch 0."""
        start, architecture = self.network.start, asdict(self.network.architecture)
        weights = [start.model, start.identity(), self.settings["pretrained"], architecture, self.classes, self.seed]
        return digest_of([weights, self.preprocessing])

    def short_name(self) -> str:
        return f"{slug(self.network.start.model)}-{slug(self.objective.name)}-{digest_of(self.identity)[:10]}"

    def record(self) -> dict[str, Any]:
        """For the run's config.json."""
        images = self.data.images
        data: dict[str, Any] = {
            "name": self.data.name,
            "dataset": images.manifest.checksum,
            "images": len(images),
            "enlarged": is_enlarged(images, self.network.size),
            "config": images.manifest.config,
        }
        if self.classes:
            span = [int(images.rows.min()), int(images.rows.max()) + 1]
            data["learnt"] = {"dataset": images.manifest.checksum, "rows": span}
        return {
            "program_version": VERSION,
            "train": self.settings,
            "identity": self.identity,
            "data": data,
            "architecture": asdict(self.network.architecture),
            "preprocessing": self.preprocessing,
            "classes": self.classes,
            "imagenet_indices": self.imagenet_indices,
        }

    def blank_network(self) -> Any:
        return self.network.architecture.build(len(self.classes), self.seed)

    def initial_network(self) -> Any:
        network = self.blank_network()
        self.network.start.load_into(network, self.network.architecture, self.classes, self.network.size)
        return network

    def objective_for(self, network: Any) -> Objective:
        width = len(self.classes) or getattr(network, "head_hidden_size", network.num_features)
        with seeded(self.seed + 1):
            objective = self.objective.kind(width, self.objective.settings)
            if isinstance(network, AlexNet):  # its published start covers the head
                network.redraw(objective)
        return objective

    @cached_property
    def augmentation(self) -> Augmentation:
        data = self.data
        return Augmentation(
            data.augment, data.images.layout.size, self.network.view_size, data.strength, data.least_crop
        )

    @cached_property
    def mixing(self) -> Mixing | None:
        settings = self.objective.settings
        if not settings.mixup and not settings.cutmix:
            return None
        return Mixing(settings.mixup, settings.cutmix, self.network.view_size, len(self.classes))

    def encoder_of(self, network: Any) -> Encoder:
        classes = None if self.settings["label"] else self.classes
        return Encoder(
            network, "measuring", **self.preprocessing, imagenet_indices=self.imagenet_indices, classes=classes
        )
