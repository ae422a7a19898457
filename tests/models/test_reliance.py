import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shapebias
from helpers import noise_image, refuses, succeeds, write_tree
from synthgen.stimuli.suppression import bilateral, greyed, shuffled_cells


@pytest.mark.parametrize(("diameter", "sigma"), [(4, 50), (12, 170), (14, 200)])
def test_the_bilateral_filter_is_opencvs(diameter, sigma):
    image = np.asarray(noise_image(0, 10).resize((45, 45)))
    expected = cv2.bilateralFilter(image, diameter, sigma, 75)
    assert np.abs(bilateral(image, diameter // 2, sigma, 75).astype(int) - expected).max() <= 1


def test_grey_is_pillows():
    image = noise_image(0)
    assert np.abs(greyed(np.asarray(image), 1).astype(int) - np.asarray(image.convert("L").convert("RGB"))).max() <= 1


@given(st.integers(2, 8), st.integers(8, 40), st.integers(0, 99))
def test_shuffling_moves_whole_cells_and_keeps_every_pixel(grid, side, seed):
    image = np.arange(side**2).reshape(side, side, 1)
    found, cell = shuffled_cells(image, grid, np.random.default_rng(seed)), side // grid
    start = (side - grid * cell) // 2
    moves = (found - image)[start : start + grid * cell, start : start + grid * cell].reshape(grid, cell, grid, cell)
    assert sorted(found.flat) == list(image.flat) and moves.any() and not np.ptp(moves, axis=(1, 3)).any()


def planted(cue, label, seed, side=48):
    """Two classes that differ in one cue only."""
    rng = np.random.default_rng([seed, label])
    image = 128 + rng.normal(0, 3, (side, side, 3)) + rng.normal(0, 3)
    if cue == "colour":
        image += np.array([30, -15.28, 0]) * (2 * label - 1)  # of one brightness
    elif cue == "global_shape":
        image += np.linspace(-40, 40, side)[:, None, None] * (2 * label - 1)
    else:
        image += 10 * label * (-1) ** np.arange(side)[:, None, None]
    return Image.fromarray(image.astype(np.uint8))


def photos(cue):
    return write_tree(cue, {f"{'ab'[c]}/{seed}.png": planted(cue, c, seed) for c in (0, 1) for seed in range(50)})


def evidence(cue, images):
    red, green, grey = images[:, 0], images[:, 1], images.mean(1)
    return {
        "colour": (red - green).mean((1, 2)),
        "global_shape": grey[:, 32:].mean((1, 2)) - grey[:, :16].mean((1, 2)),
        "texture": grey.diff(dim=1).abs().median(1).values.mean(1) - 15 / 255,
    }[cue]


@pytest.mark.parametrize("cue", ["colour", "global_shape", "texture"])
def test_a_classifier_loses_only_the_cue_that_it_reads(cue):
    def classify(images):
        return torch.outer(evidence(cue, images), torch.tensor([-1.0, 1]))

    encoder = shapebias.Encoder(classify, mean=(0, 0, 0), std=(1, 1, 1), classes=["a", "b"])
    found = shapebias.reliance(encoder, photos(cue), curves=False)
    assert (found["accuracy"], found["protocol"]["decided_by"]) == (1, "classifier")
    for name in ("colour", "global_shape", "texture"):
        assert found["features"][name]["kept"] == pytest.approx(0.5 if name == cue else 1, abs=0.2)


def test_an_encoder_is_probed_and_its_curves_are_drawn():
    found = json.loads(succeeds("shapebias", "reliance", "pixels", "--data", photos("colour"), "--json"))
    curve = [point["rescaled"] for point in found["curves"]["colour"]]
    assert (found["protocol"]["decided_by"], curve[0]) == ("probe", 1) and abs(curve[-1]) < 0.3
    assert "scaled to a radius" in succeeds("shapebias", "reliance", "pixels", "--data", "colour")
    assert Path("reliance.png").exists()


def test_a_probe_is_never_scored_on_its_own_images(leaves):
    write_tree("noise", {f"{'ab'[seed % 2]}/{seed}.png": noise_image(seed) for seed in range(100)})
    assert shapebias.reliance("pixels", "noise", curves=False)["accuracy"] < 0.7
    refuses("no classes", "shapebias", "reliance", "pixels", "--data", leaves)
