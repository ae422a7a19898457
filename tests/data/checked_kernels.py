"""Run every kernel with bounds checks, and refuse to compile any unclamped float-to-integer conversion.

Numba reads its settings at import, so test_kernels.py runs this in a process of its own.
"""

import importlib
import inspect
import pkgutil
from dataclasses import replace

import numba
import numpy as np
import pytest
from llvmlite.ir import IRBuilder

import synthgen as s
from synthgen.generators import spectrum
from synthgen.generators.fractals import coloured, orbits, search
from synthgen.generators.programs import machine
from synthgen.generators.stylegan import architecture, shortcut
from synthgen.kernels import clamp
from synthgen.kernels.jit import kernel
from synthgen.kernels.simd import load, store

SEEDS = 20
USUAL = [
    s.Fractals(n=50, classes=2, size=16),
    *(s.StyleGAN(prior=prior, n=4, size=16) for prior in ("high-freq", "sparse", "oriented")),
    *(s.DeadLeaves(n=4, size=16, canvas=32, leaves=leaves) for leaves in ("squares", "rotated", "mixed", "textured")),
    s.Spectrum(n=4, size=16, canvas=32),
    s.Atoms(n=4, size=16),
    s.ColouredFractals(n=2, size=16),
    s.Programs(n=2, size=8, canvas=23),
    s.Mix(n=4, size=8),
    s.Mix(n=3, size=9, recipe="layers"),
    s.Best(n=4, size=8),
]
EXTREME = [
    s.Fractals(n=200, classes=8, size=8, canvas=32, min_fill=0, min_variant_fill=0),  # keeps diverging systems
    s.Fractals(n=25, classes=1, size=1024, canvas=1024, min_fill=0.26),
    s.Fractals(n=1700, classes=1, size=31, canvas=33, min_fill=1e-9, min_variant_fill=0),
    s.StyleGAN(prior="oriented", n=2, size=8, noise_strength=10, bias_range=10),
    s.StyleGAN(prior="sparse", n=2, size=9, noise_strength=0, bias_range=1e-30),
    s.StyleGAN(prior="high-freq", n=1, size=8, render_size=256, bias_range=0),
    *(kind(n=2, size=8, canvas=canvas) for kind in (s.DeadLeaves, s.Spectrum, s.ColouredFractals) for canvas in (8, 9)),
    *(kind(n=1, size=8, canvas=701) for kind in (s.DeadLeaves, s.Spectrum, s.ColouredFractals)),
    s.Atoms(n=30, size=512, classes=1_000_000),
]


def only_when_clamped(convert):
    def checked(*arguments, **options):
        assert inspect.currentframe().f_back.f_code.co_filename == clamp.__file__, "an unclamped conversion"
        return convert(*arguments, **options)

    return checked


def check_the_checks():
    with pytest.raises(Exception, match="an unclamped conversion"):
        numba.njit(lambda x: int(x))(1.0)
    values = np.zeros(20, np.float32)
    copy = numba.njit(lambda values, source, target: store(values, target, load(values, source, 16)))
    copy(values, 4, 0)
    for source, target in [(5, 0), (0, 5), (-1, 0)]:
        with pytest.raises(IndexError):
            copy(values, source, target)


def render_generators():
    for sources, seeds in ((USUAL, SEEDS), (EXTREME, 2)):
        for source in sources:
            for seed in range(seeds):
                s.render_range(replace(source, seed=seed), 0, source.n)
    for seed in range(200):
        search.find_system(s.Fractals(seed=seed).random_stream(0), 0.2)
    for label in range(125):  # one of these candidates spans 3e307
        s.Fractals().system(label)


def feed_values_that_no_integer_holds():
    for wild in (np.nan, np.inf, -np.inf, 1e308, -1e308):
        values = np.resize([0.5, wild, -0.25, 1e-310], 64)
        narrow = values.astype(np.float32)
        orbits.pick_maps(values[:4].copy(), np.arange(9, dtype=np.uint16))
        orbits.trace(values[:12].reshape(1, 2, 6), np.arange(99, dtype=np.uint8) % 2, 32)
        palette, window = np.zeros(256, np.uint32), np.zeros((9, 9), np.uint32)[1:, 1:]
        coloured._paste(narrow, narrow[::-1].copy(), wild, palette, window)
        coloured._terrain(narrow.reshape(8, 8).copy(), wild, palette, 7)
        spectrum._picture(narrow[:63].reshape(3, -1), narrow[:9].reshape(3, 3), narrow[:3])
        for op in machine.Op:
            machine.picture_of(machine.Program(np.int32([[op, 2, 1, 0]] * 5), narrow[:15].reshape(5, 3)), 8)
        spectrum.match_histogram(narrow.copy(), np.zeros(spectrum.LEVELS + 1, np.float32), narrow[0], narrow[1])
        architecture.colourise(narrow[:48].reshape(1, 3, 4, 4), narrow[:6].reshape(1, 2, 3))
        signs, lanes = np.arange(64, dtype=np.uint8) % 2, np.ones((64, shortcut.WIDTH), np.float32)
        shortcut._channel_sums(narrow, narrow, signs, narrow, lanes, lanes.copy())


def convolve():
    import torch

    from synthgen.kernels import strided, winograd

    for threads, height, width in [(1, 1, 1), (1, 5, 9), (2, 7, 4)]:
        torch.set_num_threads(threads)
        x = torch.ones(2, 16, height, width, requires_grad=True)
        winograd.convolve(x, winograd.transform_weight(torch.ones(32, 16, 3, 3))).sum().backward()
        x = torch.ones(5, 16, height + 2, width + 2, requires_grad=True)
        strided.convolve(x, torch.ones(32, 16, 3, 3)).sum().backward()


def augment():
    import torch

    from shapebias.data.augment import Augmentation

    rng = np.random.default_rng(0)
    for side, size, channels in [(8, 8, 1), (9, 64, 3), (100, 8, 3), (33, 31, 1)]:
        augmentation = Augmentation("simclr", side, size, least_crop=0.001)
        images = torch.zeros(200, side, side, channels, dtype=torch.uint8)
        augmentation.normalised(images, torch.from_numpy(augmentation.draw(rng, 200)), torch.ones(2, 3))


def suppress_texture():
    from synthgen.stimuli.suppression import bilateral

    for side, radius, channels in [(8, 1, 1), (9, 7, 3)]:
        bilateral(np.resize(np.uint8([0, 255]), (side, side, channels)), radius, 1, 1)


def kernels_that_never_ran():
    for module in ["shapebias.data.fused", *(found.name for found in pkgutil.walk_packages(s.__path__, "synthgen."))]:
        for name, value in vars(importlib.import_module(module)).items():
            is_kernel = isinstance(value, type(kernel(check_the_checks))) and "inline" not in value.targetoptions
            if is_kernel and not value.signatures:
                yield f"{module}.{name}"


if __name__ == "__main__":
    IRBuilder.fptosi = only_when_clamped(IRBuilder.fptosi)
    IRBuilder.fptoui = only_when_clamped(IRBuilder.fptoui)
    check_the_checks()
    render_generators()
    with np.errstate(all="ignore"):
        feed_values_that_no_integer_holds()
    convolve()
    augment()
    suppress_texture()
    assert not list(kernels_that_never_ran()), list(kernels_that_never_ran())
