"""A run folder: its config, its metrics, its weights and its measurements."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shapebias.measures.embedded import EmbeddedStimuli
from shapebias.runs.measurements import Measurements, Row
from shapebias.runs.released import measurements_in
from shapebias.runs.tensors import load_tensors, read_notes
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, digest_of, read_json, write_bytes, write_json

if TYPE_CHECKING:
    from shapebias.models.encoder import Encoder

FORMAT_VERSION = 1
CONFIG_NAME = "config.json"


class Run:
    """The folder that `train` writes. It can be read while training goes on."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.config_path = self.folder / CONFIG_NAME
        self.metrics_path = self.folder / "metrics.jsonl"
        self.measurements_path = self.folder / "measurements.json"
        self.checkpoint_path = self.folder / "checkpoint.safetensors"
        self.progress_path = self.folder / "checkpoint-within-epoch.safetensors"
        self.curves_path = self.folder / "curves.png"

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def weights_path(self, epoch: int | None = None) -> Path:
        """The latest weights, or those kept at an epoch."""
        return self.folder / ("model.safetensors" if epoch is None else f"model-epoch-{epoch:04d}.safetensors")

    def kept_epochs(self) -> list[int]:
        """Those whose weights are here."""
        epochs = {int(path.stem.rpartition("-")[2]) for path in self.folder.glob("model-epoch-*[0-9].safetensors")}
        latest = self.saved_epoch()
        return sorted(epochs if latest is None else {*epochs, latest})

    def first_embeddings_path(self, epoch: int) -> Path:
        """Of the first stimuli that the epoch was measured on. The files of any others add their key to the name."""
        return self.folder / f"embeddings-epoch-{epoch:04d}.npz"

    def embeddings_path(self, epoch: int) -> Path:
        """Of the stimuli that `metrics` shows at this epoch."""
        shown = self.measurements().at(epoch).get(EmbeddedStimuli.kind)
        name = shown.epochs[epoch].embeddings if shown else None
        return self.folder / name if name else self.first_embeddings_path(epoch)

    def measurements(self, rows: Sequence[Row] | None = None) -> Measurements:
        """All that was measured, under every protocol. `rows` spare a second reading of the metrics."""
        if self.measurements_path.exists():
            return Measurements.load(self.measurements_path)
        rows = self.metrics() if rows is None else rows
        return measurements_in(rows, self.config, self.first_embeddings_path) if rows else Measurements()

    @cached_property
    def config(self) -> dict[str, Any]:
        if not self.config_path.is_file():
            raise InputError(f"{self.folder} is not a run (it has no {CONFIG_NAME})")
        stored = read_json(self.config_path)
        version = stored.get("format_version")
        if version is None:
            raise InputError(f"{self.folder} is not a run: for a timm model's folder, give timm:{self.folder}")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format version {version}, which is newer than this program: upgrade it"
            )
        if stored.pop("checksum", None) != digest_of(stored):
            raise InputError(f"{self.config_path} is damaged or was edited: restore it, or train again in a new folder")
        return stored

    def save_config(self, config: dict[str, Any]) -> None:
        stored = json.loads(json.dumps({"format_version": FORMAT_VERSION, **config}))
        write_json(self.config_path, stored | {"checksum": digest_of(stored)})
        self.config = stored

    def metrics(self) -> list[Row]:
        """An object for each epoch so far, from epoch 0, whose loss is None. It has what was last asked for."""
        if not self.metrics_path.exists():
            return []
        try:
            rows = [json.loads(line) for line in self.metrics_path.read_bytes().splitlines() if line.strip()]
            if [row["epoch"] for row in rows] != list(range(len(rows))):
                raise ValueError("epochs are missing")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.metrics_path} is damaged ({error}): run its training command again to restore it"
            ) from error
        return rows

    def saved_epoch(self) -> int | None:
        """The epoch of model.safetensors. It is written last, so all else is there up to that epoch too."""
        try:
            return read_notes(self.weights_path())["epoch"]
        except (FileNotFoundError, InputError):
            return None

    def _required_weights(self, epoch: int | None = None) -> Path:
        path = self.weights_path(epoch)
        if not path.exists():
            raise InputError(f"{self.folder} has no weights yet: run its training command again")
        return path

    def weights_checksum(self) -> str:
        return read_notes(self._required_weights())["checksum"]

    def is_finished(self, epochs: int) -> bool:
        """Damaged weights or metrics count as unfinished, so that the checkpoint restores them."""
        try:
            if not self.saved_epoch() == epochs == len(self.metrics()) - 1:
                return False
            return load_tensors(self.weights_path())[1]["identity"] == digest_of(self.config["identity"])
        except InputError:
            return False

    def save_metrics(self, rows: Sequence[Row]) -> None:
        write_bytes(self.metrics_path, "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode())

    def encoder(self, epoch: int | None = None) -> "Encoder":
        """The trained network, with the preprocessing that it was trained with."""
        from shapebias.models.build import Architecture
        from shapebias.models.encoder import Encoder

        config, kept = self.config, epoch is not None and self.weights_path(epoch).exists()
        path = self._required_weights(epoch if kept else None)
        tensors, notes = load_tensors(path)
        if epoch not in (None, notes["epoch"]):
            raise InputError(f"{self.folder} kept epochs {self.kept_epochs()}, not {epoch}: see --keep-every")
        if notes["identity"] != digest_of(config["identity"]):
            raise InputError(f"{path} belongs to another run: restore this run's own")
        architecture, seed = Architecture(**config["architecture"]), config["train"]["seed"]
        network = architecture.build(len(config["classes"]))
        network.load_state_dict(tensors)
        learnt = config["data"].get("learnt")
        return Encoder(
            network.eval(),
            str(self.folder) + ("" if epoch is None else f" at epoch {epoch}"),
            **config["preprocessing"],
            imagenet_indices=config["imagenet_indices"],
            classes=None if config["train"]["label"] else config["classes"],  # such a run has seen the stimuli
            untrained=lambda: architecture.build(len(config["classes"]), seed),
            untrained_key=[config["architecture"], len(config["classes"]), seed],
            provenance={
                "epoch": notes["epoch"],
                "epochs": config["train"]["epochs"],
                "weights_checksum": notes["checksum"],
            },
            learnt=(learnt["dataset"], np.arange(*learnt["rows"])) if learnt else None,
        )
