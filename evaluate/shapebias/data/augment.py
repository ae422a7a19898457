"""An augmentation: the host draws every view's parameters, and the device applies them to a whole batch.

Draws come from a seed, so a run sees the same views on any device, after a resume, and beside other runs.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.random import Generator

from shapebias.data import fused, transforms
from shapebias.data.schemes import FRAMINGS, LEAST_CROP, SHIFT_MARGIN, steps_of
from synthgen.kernels.threads import use_torchs_threads

CROP_RATIO, CROP_TRIES = 4 / 3, 10
BLUR_SIGMAS, NO_BLUR = (0.1, 2.0), 0.01
NOISE_DEVIATION = 0.1
CUTOUT_SHARE = 0.5
FUSED_STEPS: dict[object, int] = {
    transforms.flip: fused.FLIP,
    transforms.grey: fused.GREY,
    transforms.jitter: fused.JITTER,
    transforms.blur: fused.BLUR,
}

Draw = Callable[[Generator, int], np.ndarray]  # (stream, views) -> (views, parameters)
Apply = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _chance(rng: Generator, count: int, probability: float = 0.5) -> np.ndarray:
    return rng.random((count, 1)) < probability


def draw_boxes(rng: Generator, count: int, side: int, framing: str | None, least: float = LEAST_CROP) -> np.ndarray:
    """Top, left, height and width. Crops follow torchvision: the first of ten tries that fits, or else the whole."""
    extents = np.full((count, 2), round(side / SHIFT_MARGIN) if framing == "shift" else side)
    if framing == "crop":
        areas = rng.uniform(least, 1, (count, CROP_TRIES, 1)) * side**2
        ratios = np.exp(rng.uniform(-1, 1, (count, CROP_TRIES, 1)) * math.log(CROP_RATIO))
        tries = np.concatenate([np.rint(np.sqrt(areas * ratios ** [-1, 1])).astype(int), extents[:, None]], 1)
        extents = tries[np.arange(count), (tries <= side).all(2).argmax(1)]
    return np.hstack([rng.integers(side - extents + 1), extents])


def jitter_slots(order: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For `transforms.jitter`, from each view's order and factors of brightness, contrast, saturation and hue."""
    views, places = np.arange(len(order)), order.argsort(1)
    slots = np.tile([1.0, 0, 0], (len(order), 6, 1))
    for adjustment, partner in enumerate((None, 2, 1)):  # what it blends with: black, the mean grey, or the grey
        slot = np.where(places[:, adjustment] < places[:, 3], places[:, adjustment], places[:, adjustment] + 2)
        slots[views, slot, 0] = factors[:, adjustment]
        if partner:
            slots[views, slot, partner] = 1 - factors[:, adjustment]
    return np.hstack([slots.reshape(len(order), -1), factors[:, 3:]])


def _draw_jitter(rng: Generator, count: int, blend: float, hue: float, probability: float) -> np.ndarray:
    factors = np.hstack([rng.uniform(max(0, 1 - blend), 1 + blend, (count, 3)), rng.uniform(-hue, hue, (count, 1))])
    order = rng.random((count, 4)).argsort(1)
    return jitter_slots(order, np.where(_chance(rng, count, probability), factors, [1, 1, 1, 0]))


def _draw_blur(rng: Generator, count: int) -> np.ndarray:
    return np.where(_chance(rng, count), rng.uniform(*BLUR_SIGMAS, (count, 1)), NO_BLUR)


def _draw_turns(rng: Generator, count: int) -> np.ndarray:
    return np.where(_chance(rng, count), rng.integers(1, 4, (count, 1)), 0)


def _draw_holes(rng: Generator, count: int, size: int) -> np.ndarray:
    hole = round(CUTOUT_SHARE * size)
    corners = rng.integers(size - hole + 1, size=(count, 2))
    return np.c_[corners, np.where(_chance(rng, count), hole, 0)]


def _draw_noise(rng: Generator, count: int) -> np.ndarray:
    deviations = np.where(_chance(rng, count), NOISE_DEVIATION, 0)
    return np.c_[deviations, rng.integers(2**24, size=count)]


def _operations(step: str, size: int, strength: float) -> list[tuple[Draw, Apply]]:
    grey = (partial(_chance, probability=0.2), transforms.grey)
    colour = partial(_draw_jitter, blend=0.8 * strength, hue=0.2 * strength, probability=0.8)
    table: dict[str, list[tuple[Draw, Apply]]] = {
        "flip": [(_chance, transforms.flip)],
        "grey": [grey],
        "jitter": [(partial(_draw_jitter, blend=0.4, hue=0.4, probability=1), transforms.jitter)],
        "colour": [(colour, transforms.jitter), grey],
        "blur": [(_draw_blur, transforms.blur)],
        "rotate": [(_draw_turns, transforms.rotate)],
        "cutout": [(partial(_draw_holes, size=size), transforms.cutout)],
        "noise": [(_draw_noise, transforms.noise)],
        "sobel": [(_chance, transforms.sobel)],
    }
    return table[step]


class Augmentation:
    """Takes stored images of `side` pixels to views of `size` pixels."""

    def __init__(
        self, scheme: str, side: int, size: int, strength: float = 0.5, least_crop: float = LEAST_CROP
    ) -> None:
        steps = steps_of(scheme)
        framing = next((step for step in steps if step in FRAMINGS), None)
        self._operations: list[tuple[Draw, Apply]] = [
            (
                partial(draw_boxes, side=side, framing=framing, least=least_crop),
                partial(transforms.resized_crop, size=size),
            ),
            *(operation for step in steps if step != framing for operation in _operations(step, size, strength)),
        ]
        self._widths = [draw(np.random.default_rng(0), 1).shape[1] for draw, _ in self._operations]
        self.size, self.width = size, sum(self._widths)
        later = [apply for _, apply in self._operations[1:]]
        self._fused_steps = None
        if FUSED_STEPS.keys() >= set(later):
            codes = np.array([FUSED_STEPS[apply] for apply in later], np.int64)
            self._fused_steps = np.c_[codes, np.cumsum(self._widths)[:-1]]

    def draw(self, rng: Generator, views: int) -> np.ndarray:
        """(views, width) float32."""
        return np.hstack([draw(rng, views) for draw, _ in self._operations]).astype(np.float32)

    def __call__(self, images: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        """(N, side, side, C) uint8 to (N, 3, size, size) float32 in [0, 1]."""
        x = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format) / 255
        for (_, apply), parameters in zip(self._operations, draws.split(self._widths, 1), strict=True):
            x = apply(x, parameters).expand(-1, 3, -1, -1)
        return x

    def normalised(self, images: torch.Tensor, draws: torch.Tensor, statistics: torch.Tensor) -> torch.Tensor:
        """The views, less the first row of the (2, 3) `statistics` and divided by the second."""
        if self._fused_steps is None or images.device.type != "cpu" or torch.compiler.is_compiling():
            mean, deviation = statistics[:, :, None, None]
            return (self(images, draws) - mean) / deviation
        views, radius = torch.empty(len(images), self.size, self.size, 3), transforms.blur_kernel_size(self.size) // 2
        use_torchs_threads()
        parameters = draws.contiguous().numpy()
        fused.augment(images.numpy(), parameters, self._fused_steps, radius, statistics.numpy(), views.numpy())
        return views.permute(0, 3, 1, 2)
