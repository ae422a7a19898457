"""Cross-entropy on one view."""

import torch.nn.functional as F
from torch import Tensor

from shapebias.training.objectives.base import Objective


class Supervised(Objective):
    views = 1
    draws_from_torch = False

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(outputs[0], labels, label_smoothing=self.settings.label_smoothing)
