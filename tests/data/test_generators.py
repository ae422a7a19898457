"""What holds for every generator of the registry."""

import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import synthgen
from helpers import ROOT, pixels_of, succeeds
from synthgen.registry import GENERATORS

CASES = {
    "fractals": synthgen.Fractals(n=230, classes=2, size=32),
    "high-freq": synthgen.StyleGAN(prior="high-freq", n=420, size=16),
    "sparse": synthgen.StyleGAN(prior="sparse", n=30, size=24),
    "oriented": synthgen.StyleGAN(prior="oriented", n=30, size=16, render_size=32),
    "random": synthgen.StyleGAN(prior="random", n=10, size=8, device="cpu"),
    "dead-leaves": synthgen.DeadLeaves(n=120, size=16),
    "textured": synthgen.DeadLeaves(n=120, size=16, canvas=16, leaves="textured"),
    "spectrum": synthgen.Spectrum(n=110, size=16, canvas=24),
    "atoms": synthgen.Atoms(n=110, size=48),
    "coloured-fractals": synthgen.ColouredFractals(n=12, size=16),
    "programs": synthgen.Programs(n=110, size=16, canvas=32),
    "layers": synthgen.Mix(n=20, size=16, recipe="layers"),
    "mix": synthgen.Mix(n=20, size=16, recipe="blend"),
    "best": synthgen.Best(n=20, size=16),
    "silhouettes": synthgen.Silhouettes(n=12, size=16),
}
every_generator = pytest.mark.parametrize("source", CASES.values(), ids=CASES)


def test_the_cases_cover_the_registry():
    built_in = {name for name, (where, _) in GENERATORS.items() if isinstance(where, str)}
    assert built_in - {source.name for source in CASES.values()} == {"navon", "corrupt", "import"}  # tested apart


@every_generator
def test_pixels_depend_on_the_seed_alone(source, tmp_path):
    one = synthgen.generate(source, "one", workers=1)
    many = synthgen.generate(pickle.loads(pickle.dumps(source)), "many", workers=3, shard_size=7)
    assert np.array_equal(one.images(), many.images())
    assert one.checksum == many.checksum
    other = synthgen.render_range(replace(source, seed=1), 0, source.n)["images"]
    assert not {image.tobytes() for image in one.images()} & {image.tobytes() for image in other}

    (tmp_path / "many/shard-00001.h5").unlink()
    assert synthgen.generate(source, "many").checksum == one.checksum
    assert synthgen.preview("many").stat().st_size > 0


@pytest.mark.parametrize("name", list(GENERATORS))
def test_help(name):
    assert "--dry-run" in succeeds("synthgen", name, "--help")


def test_a_dry_run_gives_the_count_and_bytes_and_writes_nothing(tmp_path):
    printed = succeeds("synthgen", "stylegan", "--prior", "sparse", "--dry-run")
    assert "95,000 images" in printed and f"{95_000 * 64 * 64 * 3:,} bytes" in printed
    assert not list(tmp_path.iterdir())


def test_help_and_the_numba_generators_start_without_torch():
    script = """
import sys, shapebias_cli.shapebias, shapebias_cli.synthgen, synthgen
assert "numba" not in sys.modules
synthgen.generate(synthgen.Fractals(n=4, classes=1), "a")
synthgen.generate(synthgen.StyleGAN(prior="sparse", n=4, size=8), "b")
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_generation_needs_no_writable_cache(tmp_path):
    # A file in the place of each cache folder blocks root too, which permissions would not.
    copy = shutil.copytree(ROOT / "synthgen", tmp_path / "synthgen", ignore=shutil.ignore_patterns("__pycache__"))
    for path in [tmp_path / "home", *(init.with_name("__pycache__") for init in copy.rglob("__init__.py"))]:
        path.touch()
    script = f"import synthgen as s; assert {str(copy)!r} in s.__file__; s.generate(s.Atoms(n=2), 'out')"
    blocked = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME", "SHAPEBIAS_CACHE")}
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | blocked).returncode == 0
    assert np.array_equal(pixels_of("out"), synthgen.Atoms(n=2).render(0, 2)["images"])


def test_a_users_generator_gets_the_whole_command():
    example = [sys.executable, ROOT / "examples/stripes.py", "--n", "130", "--size", "16"]
    subprocess.run([*example, "--out", "a"], check=True)
    subprocess.run([*example, "--out", "b", "--shard-size", "9", "--workers", "3"], check=True)
    assert np.array_equal(pixels_of("a"), pixels_of("b")) and pixels_of("a").std() > 50
    refused = subprocess.run([*example, "--out", "a", "--cycles", "3"], capture_output=True, text=True)
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1 and "another dataset" in refused.stderr
