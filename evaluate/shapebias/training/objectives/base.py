"""What every objective is: a module that owns its number of views, its head and its loss."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from shapebias.training.config import ObjectiveSettings

PROJECTION_WIDTH = 128


def _projector(kind: str, width: int) -> nn.Module:
    if kind == "none":
        return nn.Identity()
    if kind == "linear":
        return nn.Linear(width, PROJECTION_WIDTH)
    norms = [nn.BatchNorm1d(width)] if kind == "mlp-bn" else []
    first = nn.Linear(width, width, bias=not norms)
    return nn.Sequential(first, *norms, nn.ReLU(), nn.Linear(width, PROJECTION_WIDTH))


class Objective(nn.Module, ABC):
    """Its parameters belong in `head`, which is trained and checkpointed, but is no part of the encoder."""

    views: ClassVar[int]  # of each image
    draws_from_torch: ClassVar[bool] = True  # as dropout does; such a run never shares a device

    def __init__(self, width: int, settings: ObjectiveSettings) -> None:
        """`width` is that of the network's output: its embedding, or with labels its logits."""
        super().__init__()
        self.settings = settings
        self.head = _projector(settings.projector, width)

    def forward(self, outputs: Tensor) -> Tensor:
        return self.head(outputs)

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """From the head's (views, N, D) float32 outputs over all ranks, and (N,) labels.

        Under mixup or cutmix the labels are (N, classes) probabilities.
        A CUDA graph replays it, so it must not read a tensor's value.
        """
