"""Runs as release 0.1.0 stored them."""

import json
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from shapebias.measures.embedded import EmbeddedSplits, EmbeddedStimuli, EmbeddedValidation
from shapebias.measures.knn import K
from shapebias.runs.measurements import Measurements, Reading, Row, probe_key, stimuli_key

VALIDATION_MEASURES = ("val_accuracy", "novel_accuracy", "harmonic_mean")
STIMULI_MEASURES = ("knn", "knn_source_disjoint", "decision", "decision_partial", "accuracy", "people")
PROBE_FIELDS = ("top1", "converged_top1", "knn_top1")

Value = TypeVar("Value")


def _names_checksum(embeddings: Path, pixels_checksum: str) -> str | None:
    """A row doesn't have it. Without it, the measurement is shown, but stands in for no other."""
    try:
        with np.load(embeddings, allow_pickle=False) as file:
            protocol = json.loads(file["protocol"].item())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    return protocol["names_checksum"] if protocol["pixels_checksum"] == pixels_checksum else None


def measurements_in(
    rows: Sequence[Row], config: Mapping[str, Any], embeddings_at: Callable[[int], Path]
) -> Measurements:
    """For a run without measurements.json, whose rows hold all that was measured."""
    found = Measurements()
    names_of: dict[str, str | None] = {}
    aggregate = config["monitoring"]["aggregate"] if config["imagenet_indices"] else None
    for row in rows:
        epoch = row["epoch"]
        if "val_accuracy" in row:
            reading = Reading({name: row.get(name) for name in VALIDATION_MEASURES})
            found.ask(EmbeddedValidation.kind, EmbeddedValidation.kind, {}).epochs[epoch] = reading
        if probe := row.get("probe"):
            facts = {key: value for key, value in probe.items() if key not in PROBE_FIELDS}
            reading = Reading({"probe": {key: probe[key] for key in PROBE_FIELDS}})
            found.ask(probe_key(probe["checksum"], probe["size"]), EmbeddedSplits.kind, facts).epochs[epoch] = reading
        if stimuli := row.get("stimuli"):
            pixels, path = stimuli["checksum"], embeddings_at(epoch)
            names_of[pixels] = names_of.get(pixels) or _names_checksum(path, pixels)
            reading = Reading({name: row.get(name) for name in STIMULI_MEASURES}, path.name)
            key = stimuli_key(pixels, names_of[pixels], K, aggregate)
            found.ask(key, EmbeddedStimuli.kind, stimuli).epochs[epoch] = reading
    return found


def with_named_head(checkpoint: Mapping[str, Value]) -> dict[str, Value]:
    """The projector was the model's second part. It is now that part's `head`."""
    return {re.sub(r"(^|/)1\.(?=\d)", r"\g<1>1.head.", name): value for name, value in checkpoint.items()}


def released_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    """As that release would have given it to the same command."""
    return {key: value for key, value in identity.items() if key not in ("decay", "model_folder")}


def decays_every_parameter(identity: Mapping[str, Any]) -> bool:
    """Weight decay reached norms, biases and position embeddings too."""
    return bool(identity["weight_decay"]) and "decay" not in identity
