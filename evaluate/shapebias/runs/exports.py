"""A run as a folder that timm loads by itself."""

from pathlib import Path

import safetensors.torch

from shapebias.models.build import Architecture
from shapebias.runs.folder import Run
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, read_json, write_bytes, write_json
from synthgen.support.outputs import MODEL_EXPORT


def export(run: PathLike | Run, out: PathLike | None = None, epoch: int | None = None) -> Path:
    """Write the folder for `timm.create_model("local-dir:FOLDER", pretrained=True)`, by default inside the run."""
    run = run if isinstance(run, Run) else Run(run)
    architecture, classes = run.config["architecture"], run.config["classes"]
    if architecture["small_stem"]:
        raise InputError(f"timm has no ResNet with the small stem: load {run.folder} with shapebias.load_encoder")
    if name := Architecture(**architecture).own_name:
        raise InputError(f"timm has no {name} like ours: load {run.folder} with shapebias.load_encoder")
    encoder = run.encoder(epoch)
    preprocessing = {"input_size": [3, encoder.size, encoder.size], "mean": encoder.mean, "std": encoder.std}
    resizing = {"interpolation": "bilinear", "crop_pct": 1.0, "crop_mode": "squash"}  # whole, as in our evaluation
    layers = {key: encoder.model.pretrained_cfg[key] for key in ("first_conv", "classifier", "fixed_input_size")}
    config = {
        "architecture": architecture["timm_name"].partition(".")[0],
        "num_classes": len(classes),
        **({"label_names": classes} if classes else {}),
        "model_args": architecture["arguments"] | {"num_classes": len(classes)},
        "pretrained_cfg": preprocessing | resizing | layers | {"num_classes": len(classes)},
        "weights_checksum": encoder.provenance["weights_checksum"],
    }
    out = Path(out or run.folder / f"timm-epoch-{encoder.provenance['epoch']:04d}")
    if MODEL_EXPORT.claim(out):
        stored = read_json(out / "config.json")
        MODEL_EXPORT.require_same_job(
            out, {"weights": stored["weights_checksum"]}, {"weights": config["weights_checksum"]}
        )
    else:
        write_json(out / "config.json", config)
    if not (out / "model.safetensors").exists():
        write_bytes(out / "model.safetensors", safetensors.torch.save(encoder.model.state_dict()))
    return out
