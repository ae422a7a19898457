import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp, kstest
from timm.data.mixup import cutmix_bbox_and_lam
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from shapebias.data import transforms
from shapebias.data.augment import Augmentation, draw_boxes, jitter_slots
from shapebias.data.mixing import Mixing
from shapebias.data.schemes import STEPS

IMAGES = torch.rand(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
seeds = st.integers(0, 10**6)


def floats(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def assert_same(found, expected, tolerance=1e-4):
    assert (found - torch.stack(list(expected))).abs().max() < tolerance


@given(seeds, st.sampled_from([9, 32, 50]))
def test_crops_match_torchvision(seed, size):
    boxes = draw_boxes(np.random.default_rng(seed), 6, 32, "crop")
    expected = (
        tv.resized_crop(image, *box, [size, size], antialias=True)
        for image, box in zip(IMAGES, boxes.tolist(), strict=True)
    )
    assert_same(transforms.resized_crop(IMAGES, floats(boxes), size), expected)


def test_crop_boxes_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    expected = np.array(
        [RandomResizedCrop.get_params(torch.empty(3, 64, 64), [0.08, 1], [3 / 4, 4 / 3]) for _ in range(3000)]
    )
    assert ks_2samp(draw_boxes(np.random.default_rng(0), 3000, 64, "crop"), expected).pvalue.min() > 0.01


@given(seeds)
def test_jitter_matches_torchvision_in_any_order(seed):
    rng = np.random.default_rng(seed)
    order, factors = rng.random((6, 4)).argsort(1), np.c_[rng.uniform(0.2, 1.8, (6, 3)), rng.uniform(-0.5, 0.5, 6)]
    adjustments, expected = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue], []
    for image, steps, values in zip(IMAGES, order, factors.tolist(), strict=True):
        for step in steps:
            image = adjustments[step](image, values[step])
        expected.append(image)
    assert_same(transforms.jitter(IMAGES, floats(jitter_slots(order, factors))), expected)


def test_the_other_steps_match_plain_versions():
    sigmas, chosen = [0.1, 0.5, 0.9, 1.3, 1.7, 2.0], floats([[1]] * 6)
    assert_same(transforms.blur(IMAGES, floats(sigmas)[:, None]), map(tv.gaussian_blur, IMAGES, [3] * 6, sigmas))
    assert [transforms.blur_kernel_size(side) for side in (64, 224)] == [7, 23]
    assert_same(transforms.grey(IMAGES, chosen), tv.rgb_to_grayscale(IMAGES, 3))
    assert_same(transforms.flip(IMAGES, chosen), tv.horizontal_flip(IMAGES))
    assert_same(
        transforms.rotate(IMAGES[:4], floats([[0], [1], [2], [3]])), (IMAGES[k].rot90(k, (1, 2)) for k in range(4))
    )
    assert_same(transforms.cutout(IMAGES, floats([[3, 9, 16]] * 6)), tv.erase(IMAGES, 3, 9, 16, 16, torch.tensor(0.5)))
    edges = np.hypot(*(scipy.ndimage.sobel(IMAGES[0, 0], axis, mode="nearest") for axis in (0, 1))) / 4
    assert transforms.sobel(IMAGES, chosen)[0, 0].numpy() == pytest.approx(edges.clip(max=1), abs=1e-5)


def test_noise_is_normal_and_independent():
    noise = (transforms.noise(torch.full((2, 3, 64, 64), 0.5), floats([[0.1, 7], [0.1, 8]])) - 0.5).flatten(
        1
    ).numpy() / 0.1
    assert kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef([noise[0, 1:], noise[0, :-1], noise[1, 1:]]) - np.eye(3)).max() < 0.03


@pytest.mark.parametrize("step", STEPS)
def test_each_copy_of_an_image_gets_its_own_draw_at_the_stated_rate(step):
    copies = (IMAGES[:1].permute(0, 2, 3, 1) * 255).byte().expand(600, -1, -1, -1)
    augmentation = Augmentation(step, 32, 32)
    views = augmentation(copies, torch.from_numpy(augmentation.draw(np.random.default_rng(0), 600)))
    changed = (views - copies.permute(0, 3, 1, 2) / 255).abs().amax((1, 2, 3)) > 1e-4
    rate = {"crop": 1, "shift": 1, "jitter": 1, "colour": 0.84, "grey": 0.2, "blur": 0.47}.get(step, 0.5)
    assert changed.float().mean() == pytest.approx(rate, abs=0.06) and -1e-6 <= views.min() <= views.max() <= 1 + 1e-6
    assert len(views.flatten(1).unique(dim=0)) >= {"flip": 2, "grey": 2, "sobel": 2, "rotate": 4, "shift": 25}.get(
        step, 150
    )


@given(
    seeds,
    st.sampled_from(["none", "shift+grey", "crop-flip", "baradad", "simclr", "blur+jitter+flip"]),
    st.sampled_from([(32, 16, 3), (32, 32, 1), (33, 9, 3), (8, 50, 3), (100, 8, 1)]),
)
def test_the_fused_kernel_gives_the_views_of_the_plain_steps(seed, scheme, shape):
    (side, size, channels), rng = shape, np.random.default_rng(seed)
    images = torch.from_numpy(rng.integers(256, size=(8, side, side, channels), dtype=np.uint8))
    augmentation, mean, std = Augmentation(scheme, side, size, strength=1.0), [0.1, 0.5, 0.7], [0.5, 1.0, 2.0]
    draws = torch.from_numpy(augmentation.draw(rng, 8))
    found = augmentation.normalised(images, draws, floats([mean, std]))
    assert found.is_contiguous(memory_format=torch.channels_last)  # as only the kernel lays it out
    assert_same(found, tv.normalize(augmentation(images, draws), mean, std))


@given(seeds, st.floats(0.1, 0.9))
def test_no_crop_is_smaller_than_asked(seed, least):
    areas = draw_boxes(np.random.default_rng(seed), 500, 200, "crop", least)[:, 2:].prod(1) / 200**2
    assert areas.min() == pytest.approx(least, abs=0.03)


@given(seeds, st.sampled_from([(0.8, 0), (0, 1.0), (0.2, 1.0)]), st.integers(2, 7))
def test_a_mixed_label_is_each_images_share_of_the_pixels(seed, alphas, count):
    mixing = Mixing(*alphas, size=12, classes=count)
    views = torch.arange(count).float()[:, None, None, None].expand(-1, 3, 12, 12)  # each is flat, at its label
    draws = torch.from_numpy(mixing.draw(np.random.default_rng(seed), count))
    mixed, targets = mixing(views, torch.arange(count), draws)
    assert_same(targets @ torch.arange(count).float(), mixed.mean((1, 2, 3)))
    assert_same(targets.sum(1), torch.ones(count))
    if not alphas[0]:
        assert torch.equal(mixed, mixed.round())
    if not alphas[1]:
        assert mixed.flatten(1).std(1).max() < 1e-5


def test_mixing_is_drawn_as_timm_draws_it():
    np.random.seed(0)
    expected = [1 - cutmix_bbox_and_lam((224, 224), np.random.beta(1.0, 1.0))[1] for _ in range(3000)]
    boxes = Mixing(0, 1.0, 224, 2).draw(np.random.default_rng(0), 3000)[:, 1:]
    assert ks_2samp((boxes[:, 2:] - boxes[:, :2]).prod(1) / 224**2, expected).pvalue > 0.01
    shares = Mixing(0.4, 1.0, 224, 2).draw(np.random.default_rng(0), 3000)[:, 0]
    assert (shares == 1).mean() == pytest.approx(0.5, abs=0.03)
    assert kstest(shares[shares < 1], "beta", (0.4, 0.4)).pvalue > 0.01


def test_the_fused_kernel_leaves_torch_its_number_of_threads():
    program = """
import torch
from shapebias.data.augment import Augmentation
draws = torch.tensor([[0.0, 0, 8, 8]])
Augmentation("none", 8, 8).normalised(torch.zeros(1, 8, 8, 3, dtype=torch.uint8), draws, torch.ones(2, 3))
print(torch.get_num_threads())
"""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"
