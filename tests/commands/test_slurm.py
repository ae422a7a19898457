"""Against a real Slurm: `make test-slurm`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, command, pixels_of, refuses, succeeds

pytestmark = pytest.mark.slurm
HOSTILE = '=it\'s "$(touch ran)" <b>%j\n'


def test_several_jobs_make_the_pixels_of_one_machine_and_no_name_reaches_a_script():
    dataset = ("stylegan", "--prior", "sparse", "--n", 900, "--size", 16)
    succeeds("synthgen", *dataset, "--out", HOSTILE, "--shard-size", 250, "--slurm", "--sbatch", "comment=$(touch ran)")
    succeeds("synthgen", *dataset, "--out", "local")
    assert np.array_equal(pixels_of(HOSTILE), pixels_of("local")) and not Path("ran").exists()
    scripts = list(Path(os.environ["SHAPEBIAS_CACHE"], "slurm").glob("*.sh"))
    assert scripts and all("--array=0-3" in path.read_text() and "<b>" not in path.read_text() for path in scripts)
    refuses("Slurm refused", "synthgen", "atoms", "--n", 9, "--slurm", "--sbatch", "partition=absent")
    refuses("not an sbatch option", "synthgen", "atoms", "--slurm", "--sbatch", "comment=a\ntouch ran")


def test_a_users_generator_runs_on_slurm():
    example = [sys.executable, ROOT / "examples/stripes.py", "--n", "20", "--shard-size", "10"]
    subprocess.run([*example, "--out", "there", "--slurm"], check=True)
    subprocess.run([*example, "--out", "here"], check=True)
    assert np.array_equal(pixels_of("there"), pixels_of("here"))


def test_a_pre_empted_run_resumes():
    Path("study.toml").write_text(
        '[datasets.leaves]\ngenerator = "dead-leaves"\nn = 256\nsize = 32\n'
        '[experiments.one]\ndata = "leaves"\nmodel = "timm:test_resnet"\nepochs = 20\nstimuli = "none"\n'
    )
    process = subprocess.Popen(command("shapebias", "study", "run", "study.toml", "--out", "there", "--slurm"))
    while not any(path.read_text().count("\n") > 3 for path in Path("there").glob("runs/*/metrics.jsonl")):
        assert process.poll() is None
        time.sleep(0.05)
    job = subprocess.check_output(["squeue", "--noheader", "--format", "%A"], text=True).strip()
    subprocess.run(["scancel", "--signal", "USR2", job], check=True)  # what Slurm sends before it pre-empts
    assert process.wait(300) == 0
    assert any(
        "resuming after epoch" in path.read_text()
        for path in Path(os.environ["SHAPEBIAS_CACHE"], "slurm").glob("*.out")
    )
    succeeds("shapebias", "study", "run", "study.toml", "--out", "here")
    there, here = (next(Path(name).glob("runs/*/model.safetensors")).read_bytes() for name in ("there", "here"))
    assert there == here


def test_datasets_score_on_slurm_as_they_do_here(shapes):
    datasets = ("dead-leaves", f"{ROOT / 'examples/stripes.py'}:Stripes")
    settings = ("--downstream", shapes, "--stimuli", "none", "--images", 128, "--steps", 4, "--json")
    there, here = (
        [json.loads(line) for line in succeeds("shapebias", "score", *datasets, *settings, *place).splitlines()]
        for place in (("--out", "there", "--slurm"), ("--out", "here"))
    )
    logs = Path(os.environ["SHAPEBIAS_CACHE"], "slurm").glob("*.out")
    assert any("Stripes, convnet-two-maps" in path.read_text() for path in logs)
    assert [line["data"] for line in there] == list(datasets)
    assert [line["top1"] for line in there] == pytest.approx([line["top1"] for line in here], abs=0.03)
