"""Alignment and uniformity (Wang and Isola 2020), at alpha = 2 and t = 2."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from shapebias.training.objectives.base import Objective


def align_uniform(views: Tensor) -> Tensor:
    """For (2, N, D) embeddings where `views[0, i]` matches `views[1, i]`."""
    units, count = F.normalize(views.float(), dim=2, eps=1e-6), views.shape[1]
    alignment = (units[0] - units[1]).square().sum(1).mean()
    squared_distances = 2 - 2 * units @ units.mT
    is_itself = torch.eye(count, dtype=torch.bool, device=views.device)
    exponents = (-2 * squared_distances).masked_fill(is_itself, -torch.inf)
    uniformity = exponents.logsumexp((1, 2)) - math.log(count * (count - 1))
    return alignment + uniformity.mean()


class AlignUniform(Objective):
    views = 2
    draws_from_torch = False

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return align_uniform(outputs)
