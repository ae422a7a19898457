"""Kill every long command at random moments: `make stress`."""

import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import synthgen
from helpers import command, run

pytestmark = pytest.mark.stress
KILLS, INTERRUPTS = 20, 3
TINY = ("--model", "timm:test_resnet", "--stimuli", "shapes")
# Each command's result is the files that match its pattern.
COMMANDS = {
    "generate": ("*.h5", "synthgen", "stylegan", "--prior", "sparse", "--n", 20_000, "--size", 32, "--shard-size", 400),
    "import": ("*.h5", "synthgen", "import", "files", "--shard-size", 100, "--size", 128),
    "export": ("*.tar", "synthgen", "export", "many", "--format", "webdataset"),
    "train": ("model.safetensors", "shapebias", "train", "--data", "shapes", *TINY, "--epochs", 12),
    "diversity": (
        "runs/*/model.safetensors",
        "shapebias",
        "diversity",
        "--data",
        "shapes",
        *TINY,
        "--epochs",
        3,
        "--encoder",
        "pixels",
    ),
}


def written(folder):
    """Something that changes whenever the command writes."""
    return sorted(path for top in Path().glob(f"*{folder}*") for path in top.rglob("*"))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_rerun_gives_the_clean_result(name):
    pattern, *line = COMMANDS[name]
    synthgen.generate(synthgen.Silhouettes(n=256, size=32), "shapes")
    if name == "import":
        synthgen.export(synthgen.generate(synthgen.DeadLeaves(n=3000), "leaves"), "files")
    if name == "export":
        synthgen.generate(synthgen.Fractals(n=40_000, size=32), "many")
    assert run(*line, "--out", "clean").returncode == 0

    def result(folder):
        return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob(pattern)}

    rng, signals, attempt = random.Random(0), [signal.SIGKILL] * KILLS + [signal.SIGINT] * INTERRUPTS, 0
    rng.shuffle(signals)
    while True:
        out = f"out{attempt:02d}"
        before = written(out)
        process = subprocess.Popen(
            command(*line, "--out", out), stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
        )
        # Kills during imports would prove nothing, so the clock starts with the first write.
        while signals and process.poll() is None and written(out) == before:
            time.sleep(0.02)
        try:
            process.wait(rng.uniform(0, 0.8) if signals else 600)
        except subprocess.TimeoutExpired:
            sent = signals.pop()
            process.send_signal(sent)
            process.wait(60)
            assert sent == signal.SIGKILL or "Traceback" not in process.stderr.read()
            continue
        assert process.returncode == 0, process.stderr.read()
        assert result(out) == result("clean") != {}
        attempt += 1
        if not signals:
            break
    print(f"{name}: {KILLS} kills and {INTERRUPTS} interrupts over {attempt} results")
