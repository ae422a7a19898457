from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2

import synthgen
from benchmarks import plain
from helpers import ROOT
from synthgen.generators import colour, layers
from synthgen.generators.programs.machine import Op, picture_of
from synthgen.generators.programs.writer import Writer


def test_programs_give_what_numpy_computes():
    used = set()
    for seed in range(40):
        program = Writer(np.random.default_rng(seed)).scene()
        gaps = np.abs(picture_of(program, 37).astype(int) - plain.run_program(program, 37))
        assert (gaps > 1).mean() < 0.01  # a pixel on a cell's edge may round to the other side
        used |= set(program.codes[:, 0].tolist())
    assert used == set(Op)


def test_thousands_of_programs_differ_in_more_than_their_constants():
    assert len({Writer(np.random.default_rng(seed)).scene().codes.tobytes() for seed in range(2200)}) > 2000
    found = synthgen.stats(synthgen.generate(synthgen.Programs(n=300, size=32, canvas=32), "out"))
    assert found["blank_share"] < 0.01 and found["duplicate_share"] < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_an_images_two_colours_are_those_of_k_means(seed):
    pixels = synthgen.Programs(size=32, seed=seed).render(0, 1)["images"].reshape(-1, 3).astype(np.float32)
    bright, sides = pixels.sum(1) > pixels.sum(1).mean(), np.empty(len(pixels), np.float32)
    starts = np.array([pixels[~bright].mean(0), pixels[bright].mean(0)])
    layers.two_colours(pixels.T.copy(), sides)
    assert (sides != kmeans2(pixels, starts, layers.ROUNDS - 1, minit="matrix")[1]).mean() < 0.005


def test_a_mask_keeps_one_images_layout_and_shows_two_others():
    images = np.zeros((3, 32, 32, 3), np.uint8)
    images[0, :, 16:], images[1], images[2] = 255, (200, 0, 0), (0, 0, 200)
    found = layers.masked(images, np.random.default_rng(0))[0]
    halves = {tuple(np.unique(half.reshape(-1, 3), axis=0).ravel()) for half in (found[:, :14], found[:, 18:])}
    assert halves == {(200, 0, 0), (0, 0, 200)}


def test_an_object_covers_lights_and_shades():
    behind, front, matte = np.random.default_rng(0).integers(256, size=(3, 500, 3), dtype=np.uint8)
    cover, light, shadow = matte.T[..., None] / 255
    expected = (cover * 2 * light * front + (1 - cover) * shadow * behind).clip(0, 255)
    layers.lay(behind, front, matte)
    assert np.abs(behind - expected).max() < 0.51


def test_objects_are_cut_from_other_images_and_leave_some_background():
    images = np.zeros((200, 32, 32, 3), np.uint8)
    images[::2, ..., 0] = images[1::2, ..., 2] = 200
    blue_on_red = layers.with_objects(images, 4, np.random.default_rng(0))[::2, ..., 2] > 0
    assert 0.05 < blue_on_red.mean() < 0.5 and 0.5 < blue_on_red.any((1, 2)).mean() < 0.95


@given(st.integers(0, 1000))
def test_the_colour_map_gives_a_photographs_covariance(seed):
    mixing = np.random.default_rng(seed).normal(0, 0.1, (3, 3))
    covariance = mixing @ mixing.T + 0.01 * np.eye(3)
    found = colour.transport(covariance)
    assert found @ covariance @ found.T == pytest.approx(colour.COVARIANCE, abs=1e-3) and np.allclose(found, found.T)


def moments(images):
    pixels = images.reshape(-1, 3) / 255
    return np.r_[pixels.mean(0), pixels.std(0), np.corrcoef(pixels.T)[np.triu_indices(3, 1)]]


def test_the_colour_step_brings_leaves_to_the_moments_of_real_photographs(reference):
    photos = moments(synthgen.as_dataset(reference("tiny-imagenet-subset.zip")).sample(2000).images())
    leaves, rng = synthgen.DeadLeaves(size=16).render(0, 100)["images"], np.random.default_rng(0)
    none, half, whole = (
        np.abs(moments(colour.like_photographs(leaves, share, rng)) - photos).max() for share in (0, 0.5, 1)
    )
    assert none > 0.7 > half > 0.08 > whole


def test_steps_take_grey_parts_and_leave_a_generator_its_own_options():
    own = (ROOT / "examples/stripes.py").read_text().replace("cycles", "objects")
    Path("own.py").write_text(own)
    grey = '[[parts]]\ngenerator = "atoms"\nmasks = 1\nobjects = 2\nphoto_colours = 1\n'
    Path("recipe.toml").write_text(grey + '[[parts]]\ngenerator = "own.py:Stripes"\nobjects = 3\n')
    dataset = synthgen.generate(synthgen.Mix(recipe="recipe.toml", n=20, size=16), "out")
    atoms, stripes = dataset.manifest.identity["parts"]
    assert (atoms["objects"], stripes["objects"]) == (2, 3) and isinstance(stripes["objects"], float)
    assert dataset.images(dataset.column("part") == 0).mean() > 80  # atoms are mostly black
