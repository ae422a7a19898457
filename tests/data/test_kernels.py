"""Kernels stay in bounds on any processor, and generators keep the pixels of their revision."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import synthgen
from helpers import ROOT
from synthgen.kernels.clamp import clamped_int
from synthgen.kernels.jit import inlined
from synthgen.kernels.simd import load, store
from synthgen.registry import GENERATORS, source_from

PINS = json.loads((ROOT / "tests/fixtures/pixels.json").read_text())


@inlined
def clamp_each(values, low, high, results):
    for place in range(len(values)):
        results[place] = clamped_int(values[place], low, high)


@numba.njit
def clamp_lanes(values, low, high, results):
    store(results, 0, clamped_int(load(values, 0, 16), low, high))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("clamp", "dtype"), [(clamp_each, "f8"), (clamp_each, "f4"), (clamp_lanes, "f4")])
@given(values=st.lists(st.floats() | st.floats(-600, 600), min_size=1), low=st.sampled_from([0, -300]))
@example(values=[np.inf, -np.inf, np.nan, 1e308, -1e308, 2.0**31, 2.0**32, 2.0**63, -0.9, 511.9], low=0)
def test_any_float_becomes_an_integer_within_the_limits(clamp, dtype, values, low):
    values, results = np.resize(np.array(values, dtype), 16), np.empty(16, np.int32)
    clamp(values, low, 511, results)
    assert results.tolist() == [low if np.isnan(value) else int(min(max(value, low), 511)) for value in values]


def test_no_kernel_leaves_its_arrays_or_converts_an_unclamped_float(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "1"}
    script = Path(__file__).with_name("checked_kernels.py")
    assert subprocess.run([sys.executable, script], env=os.environ | checked).returncode == 0


def test_every_generator_is_pinned():
    built_in = {name for name, (where, _) in GENERATORS.items() if isinstance(where, str)}
    assert built_in - {pin["settings"]["generator"] for pin in PINS} == {"corrupt", "import"}  # they draw nothing


@pytest.mark.parametrize("pin", PINS, ids=lambda pin: " ".join(map(str, pin["settings"].values())))
def test_pixels_change_only_with_the_revision(pin):
    """To pin a new revision, store the `values` at the same `places`, and the new `means`.

    Spectrum has more `slack`: its ten rounds amplify rounding, so AVX2 and AVX-512 give means some tenths apart.
    """
    source = source_from(pin["settings"])
    images = synthgen.render_range(source, 0, len(pin["means"]))["images"]
    assert source.revision == pin["revision"], "pin the new revision's pixels in tests/fixtures/pixels.json"
    # Processors round differently, which may also move a point or an edge by a pixel.
    gaps = np.abs(images.ravel()[pin["places"]].astype(int) - pin["values"])
    assert (gaps > 1).sum() <= 1, "the pixels have changed: raise the generator's revision"
    assert images.mean((1, 2, 3)) == pytest.approx(pin["means"], abs=pin.get("slack", 0.05))
