import importlib
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

import shapebias
import synthgen

ROOT = Path(__file__).parents[1]
TINY = {
    "model": "timm:test_resnet",
    "batch_size": 16,
    "stimuli": "none",
    "epochs": 1,
    "device": "cpu",
    "precision": "float32",
}
STIMULUS_NAMES = [
    f"{shape}{number}-{texture}{number}.png"
    for shape in ("cat", "car")
    for texture in ("dog", "oven")
    for number in (1, 2, 3)
]


def train(data, out, **settings):
    return shapebias.train(data, out, **(TINY | settings))


def plan_of(job):
    from shapebias.data.shelf import Shelf
    from shapebias.training.plan import Plan

    return Plan.of(job.data, job.config, Shelf())


def trainer_of(data, place="cpu", **settings):
    import torch

    from shapebias.training.ranks import Ranks
    from shapebias.training.trainer import Trainer

    job = shapebias.Job.of(data, **(TINY | settings))
    plan = plan_of(job)
    return Trainer(plan, plan.initial_network(), job.execution, Ranks(torch.device(place)))


def weights(run):
    return run.weights_path().read_bytes()


def inputs_of(evaluation):
    """What a plain script would give the model, by the result's own constants."""
    import torch

    mean, std = (torch.tensor(evaluation["protocol"][key])[:, None, None] for key in ("mean", "std"))
    images = torch.from_numpy(evaluation.stimuli.images.read(slice(None))).permute(0, 3, 1, 2).contiguous()
    return (images / 255 - mean) / std


def agree(found, expected, share=1e-4):
    expected = np.asarray(expected.detach() if hasattr(expected, "detach") else expected)
    return found.shape == expected.shape and np.abs(found - expected).max() <= share * np.abs(expected).max()


def model_with_dropout():
    config = {"architecture": "test_resnet", "model_args": {"drop_rate": 0.5}, "pretrained_cfg": {}}
    return f"timm:{write_tree('dropout', {'config.json': json.dumps(config).encode()})}"


def cli(program, *arguments):
    """Run a command in this process. A traceback fails the test."""
    main = importlib.import_module(f"shapebias_cli.{program}").main
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def succeeds(program, *arguments):
    result = cli(program, *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def refuses(cause, program, *arguments):
    result = cli(program, *arguments)
    assert result.exit_code != 0, result.output
    assert cause in result.stderr.splitlines()[-1], result.stderr
    assert result.stdout == ""


def command(program, *arguments):
    return [str(Path(sys.executable).with_name(program)), *map(str, arguments)]


def run(program, *arguments, **options):
    return subprocess.run(command(program, *arguments), capture_output=True, text=True, timeout=600, **options)


def pixels_of(folder):
    return synthgen.open_dataset(folder, "all").images()


def noise_image(seed, side=16):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8))


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_tree(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else encoded(content))
    return Path(folder)


def flip_byte(path, place=0.5):
    content = bytearray(Path(path).read_bytes())
    content[int(len(content) * place)] ^= 0xFF
    Path(path).write_bytes(content)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
