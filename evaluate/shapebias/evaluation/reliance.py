"""What a model loses without shape, texture or colour (Burgert et al. 2025)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapebias.data.downstream import Downstream, open_labelled
from shapebias.data.images import SizedImages, is_enlarged
from shapebias.data.selection import Examples
from shapebias.data.suppressed import HEADLINES, LADDERS, Condition, SuppressedImages, conditions, filter_radius
from shapebias.evaluation.config import RelianceConfig
from shapebias.evaluation.deciders import by_head, by_itself
from shapebias.evaluation.instruments import labelled_features
from shapebias.evaluation.loading import encoder_for
from shapebias.measures.decision import choices_among
from shapebias.measures.embedded import Labelled
from shapebias.measures.jackknife import jackknife
from shapebias.measures.values import to_json
from shapebias.models.encoder import Encoder, Features
from synthgen.importing.cue_table import plain_label
from synthgen.importing.resolve import DatasetLike
from synthgen.shards.reader import Dataset
from synthgen.support.errors import InputError
from synthgen.support.progress import progress_bar
from synthgen.support.text import first_few
from synthgen.support.version import VERSION

FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class Suppression:
    level: float
    accuracy: float
    kept: float | None  # as a share of the accuracy on the originals
    interval: list[float] | None
    rescaled: float | None  # chance is 0, and the originals are 1


@dataclass(frozen=True, kw_only=True)
class Reliance:
    model: str
    accuracy: float
    interval: list[float]
    chance: float
    features: dict[str, Suppression]
    curves: dict[str, list[Suppression]]
    protocol: dict[str, Any]


class _Judge(NamedTuple):
    right: Callable[[Features], np.ndarray]
    reads_outputs: bool
    facts: dict[str, Any]


def _own_judge(encoder: Encoder, scored: Dataset, config: RelianceConfig) -> _Judge | None:
    labels = [plain_label(name) for name in scored.classes]
    decider = None if config.probe or config.layer else by_itself(encoder, labels, config.prompts, config.device)
    if not decider or len(decider.choices.columns) < len(labels):
        if decider and config.classes:
            lacking = [label for label in labels if label not in decider.choices.columns]
            raise InputError(f"--classes {config.classes} lacks {first_few(lacking, 3)}")
        return None
    truths = np.array(labels)[scored.column("labels")]
    return _Judge(lambda found: decider.decisions(found, config.aggregate).categories == truths, True, decider.facts)


def _folds(images: Dataset) -> Iterator[Dataset]:
    for remaining in range(FOLDS, 1, -1):
        images, fold = images.holdout(1 / remaining)
        yield fold
    yield images


def _probe_judge(encoder: Encoder, data: Downstream, device: str) -> _Judge:
    """Fitted on originals. Where the scored images are among the probe's, each fifth has a head that never saw it."""
    import torch

    from shapebias.measures.probe import fit_head

    if len(data.train) < 2 * FOLDS:
        raise InputError(f"{data.name} has too few training images to fit a probe")
    features, labels = labelled_features(encoder, Examples.of(data.train), data.size, device)
    names = [str(label) for label in range(len(data.train.classes))]
    is_crossed = bool(np.isin(data.val.rows, data.train.rows).any())
    deciders = []
    for fold in _folds(data.train) if is_crossed else [data.val]:
        others = torch.from_numpy(~np.isin(data.train.rows, fold.rows)).to(labels.device)
        head = fit_head(Labelled(features[others], labels[others]), len(names))
        deciders.append((np.isin(data.val.rows, fold.rows), by_head(head, choices_among(names, names), {})))

    def right(found: Features) -> np.ndarray:
        answers = np.full(len(data.val), -1)
        for rows, decider in deciders:
            answers[rows] = decider.logits(Features(found.embeddings[rows])).argmax(1)
        return answers == data.val.column("labels")

    return _Judge(right, False, {"decided_by": "probe", "probe_images": len(data.train), "folds": len(deciders)})


def _data(source: DatasetLike, encoder: Encoder, config: RelianceConfig) -> Downstream:
    """The stored validation split is scored. Without one, all images are."""
    dataset, size = open_labelled(source, *encoder.input_size(config.size))
    train, val = dataset.train_and_val() if dataset.stored_validation() else (dataset, dataset)
    scored_within = config.images if val is train else 0  # the probe's sample must hold the scored one
    train = train.sample(max(config.probe_images, scored_within))
    data = Downstream(Path(str(getattr(source, "folder", source))).name, train, val.sample(config.images), size, train)
    return data.unseen_in(*encoder.learnt) if encoder.learnt else data


def _suppression(condition: Condition, right: np.ndarray, originally: np.ndarray, chance: float) -> Suppression:
    kept = jackknife(np.c_[right, originally], lambda means: means[..., 0] / means[..., 1])
    margin = originally.mean() - chance
    return Suppression(
        level=condition.level,
        accuracy=float(right.mean()),
        kept=kept.value if originally.any() else None,
        interval=kept.interval(low=0),
        rescaled=float((right.mean() - chance) / margin) if margin > 0 else None,
    )


def measure_reliance(model: Any, source: DatasetLike, config: RelianceConfig) -> Reliance:
    encoder = encoder_for(model, config)
    data = _data(source, encoder, config)
    encoder.announce(config.device)
    judge = _own_judge(encoder, data.val, config) or _probe_judge(encoder, data, config.device)
    originals = SizedImages(data.val, data.size)

    def answers(images: SizedImages) -> np.ndarray:
        return judge.right(encoder.encode(images, config.device, classify=judge.reads_outputs))

    originally, chance, found = answers(originals), 1 / len(data.val.classes), {}
    wanted = conditions(data.size, curves=config.curves)
    with progress_bar(len(wanted), "suppressing", unit=" conditions", leave=False) as bar:
        for condition in wanted:
            right = answers(SuppressedImages(originals.source, data.size, condition, config.seed))
            found[condition] = _suppression(condition, right, originally, chance)
            bar.update()
    accuracy = jackknife(originally[:, None], lambda means: means[..., 0])
    protocol = {
        "dataset": data.name,
        "checksum": data.facts.checksum,
        "classes": len(data.val.classes),
        "images": len(data.val),
        "size": data.size,
        "enlarged": is_enlarged(data.val, data.size),
        "filter_radius": filter_radius(HEADLINES["texture"].level, data.size),
        "seed": config.seed,
        "layer": encoder.layer,
        "mean": list(encoder.mean),
        "std": list(encoder.std),
    }
    return Reliance(
        model=encoder.name,
        accuracy=accuracy.value,
        interval=accuracy.share_interval(),
        chance=chance,
        features={name: found[condition] for name, condition in HEADLINES.items()},
        curves={name: [found[key] for key in found if key.feature == name] for name in LADDERS if config.curves},
        protocol=protocol | encoder.provenance | judge.facts | {"program_version": VERSION},
    )


def reliance(model: Any, data: DatasetLike, **settings: Any) -> dict[str, Any]:
    """The share of its accuracy on labelled images that a model keeps without each feature. See `RelianceConfig`."""
    return to_json(measure_reliance(model, data, RelianceConfig.from_dict(settings)))
