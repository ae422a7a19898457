"""Mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019). As with views, the host draws and the device applies."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor


@dataclass(frozen=True)
class Mixing:
    """Each image is mixed with its neighbour in the shuffled batch, so that ranks exchange none."""

    width: ClassVar[int] = 5

    mixup: float
    cutmix: float
    size: int
    classes: int

    def draw(self, rng: Generator, count: int) -> np.ndarray:
        """The neighbour's share of each pixel, and the top, left, bottom and right of the box that it fills."""
        cuts = rng.random(count) < (0.5 if self.mixup and self.cutmix else bool(self.cutmix))
        alphas = np.where(cuts, self.cutmix, self.mixup)
        shares = rng.beta(alphas, alphas)[:, None]
        centres, reach = rng.uniform(0, self.size, (count, 2)), self.size * np.sqrt(shares) / 2
        boxes = np.rint(np.hstack([centres - reach, centres + reach])).clip(0, self.size)
        whole = np.hstack([shares, np.tile([0, 0, self.size, self.size], (count, 1))])
        return np.where(cuts[:, None], np.c_[np.ones(count), boxes], whole).astype(np.float32)

    def __call__(self, views: Tensor, labels: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """(views x N, 3, size, size) and (N,), to mixed views and (N, classes) probabilities."""
        count, device = len(labels), views.device
        neighbours = (torch.arange(count, device=device) ^ 1).clamp(max=count - 1)
        pixels, draws = torch.arange(self.size, device=device), draws[:count]
        inside = (pixels >= draws[:, 1:3, None]) & (pixels < draws[:, 3:5, None])
        shares = draws[:, 0, None, None] * (inside[:, 0, :, None] & inside[:, 1, None, :])
        by_view = views.unflatten(0, (-1, count))
        mixed = by_view.lerp(by_view.index_select(1, neighbours), shares[:, None])
        targets = (labels[:, None] == torch.arange(self.classes, device=device)).float()
        return mixed.flatten(0, 1), targets.lerp(targets.index_select(0, neighbours), shares.mean((1, 2))[:, None])
