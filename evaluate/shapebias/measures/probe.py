"""How well fixed features classify: linear probes, K-NN accuracy and nearest class means."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from shapebias.measures.embedded import Labelled
from shapebias.measures.neighbours import HostArrays, nearest, unit_rows, vote

PAPER_EPOCHS, PAPER_BATCH, PAPER_RATE = 2, 64, 1e-4
NEIGHBOURS = 20
MAX_ITERATIONS = 300
LOSS_TOLERANCE = 1e-4
ROWS_AT_ONCE = 4096


def _accuracy(scores: torch.Tensor, labels: torch.Tensor) -> float:
    return int((scores.argmax(1) == labels).sum()) / len(labels)


@torch.enable_grad()
def paper_probe(train: Labelled, val: Labelled, classes: int, seed: int = 0) -> float:
    """Top-1 of a fresh linear layer after 2 epochs of Adam on the raw features, as in Benarous et al. 2023."""
    rng, width, device = np.random.default_rng(seed), train.features.shape[1], train.features.device
    weight, bias = (
        torch.tensor(rng.uniform(-1, 1, shape) / width**0.5, dtype=torch.float32, device=device, requires_grad=True)
        for shape in ((classes, width), (classes,))
    )
    optimiser = torch.optim.Adam([weight, bias], PAPER_RATE, fused=True)
    for _ in range(PAPER_EPOCHS):
        for batch in torch.from_numpy(rng.permutation(len(train.labels))).to(device).split(PAPER_BATCH):
            optimiser.zero_grad()
            F.cross_entropy(F.linear(train.features[batch], weight, bias), train.labels[batch]).backward()
            optimiser.step()
    return _accuracy(F.linear(val.features, weight, bias), val.labels)


class LinearHead(NamedTuple):
    mean: torch.Tensor
    scale: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        """The logits."""
        return torch.addmm(self.bias, (features.to(self.mean) - self.mean) * self.scale, self.weight)

    def answers(self, val: Labelled) -> np.ndarray:
        """Which images it gets right."""
        return (self(val.features).argmax(1) == val.labels).cpu().numpy()


def _principal_axes(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Variances, and their axes as columns. With few rows, only their span matters: the penalty keeps W in it."""
    count, width = rows.shape
    if count >= width:
        return torch.linalg.eigh((rows.T @ rows / count).cpu())
    axes, lengths, _ = torch.linalg.svd(rows.T.cpu(), full_matrices=False)
    return lengths.square() / count, axes


@torch.no_grad()
def fit_head(train: Labelled, classes: int) -> LinearHead:
    """Logistic regression on standardised features.

    The penalty is D / (8 N) |W|^2. Nothing is tuned.
    """
    count, width = train.features.shape
    penalty = width / (4 * count)
    mean, deviation = train.features.mean(0), train.features.std(0, correction=0)
    scale = torch.where(deviation > 1e-6 * deviation.max(), 1 / deviation, 0)
    standardised = (train.features - mean).mul_(scale)

    # The same problem in the basis where its curvature at zero is 1, so that L-BFGS needs few steps.
    variances, axes = (part.to(mean.device) for part in _principal_axes(standardised))
    basis = axes * (variances.clamp(min=0) / classes + penalty).rsqrt()
    solution = mean.new_zeros(len(variances) + 1, classes)
    optimiser = torch.optim.LBFGS(
        [solution], max_iter=MAX_ITERATIONS, tolerance_change=LOSS_TOLERANCE, line_search_fn="strong_wolfe"
    )

    def unpacked() -> tuple[torch.Tensor, torch.Tensor]:
        return basis @ solution[:-1], solution[-1] * classes**0.5

    @torch.no_grad()
    def loss_and_gradient() -> torch.Tensor:
        weight, bias = unpacked()
        loss, gradient, bias_gradient = penalty / 2 * weight.square().sum(), penalty * weight, torch.zeros_like(bias)
        for rows, labels in zip(
            standardised.split(ROWS_AT_ONCE), train.labels[:, None].split(ROWS_AT_ONCE), strict=True
        ):
            logs = torch.addmm(bias, rows, weight).log_softmax(1)
            loss -= logs.gather(1, labels).sum() / count
            probabilities = logs.clamp_(min=-60).exp_()  # no denormals
            errors = probabilities.scatter_add_(1, labels, logs.new_full(labels.shape, -1))
            gradient.addmm_(rows.T, errors, alpha=1 / count)
            bias_gradient += errors.sum(0) / count
        solution.grad = torch.cat([basis.T @ gradient, bias_gradient[None] * classes**0.5])
        return loss

    optimiser.step(loss_and_gradient)
    return LinearHead(mean, scale, *unpacked())


def converged_probe(train: Labelled, val: Labelled, classes: int) -> np.ndarray:
    """Which validation images the fitted head gets right."""
    return fit_head(train, classes).answers(val)


@dataclass(frozen=True)
class _DeviceArrays(HostArrays):
    device: torch.device

    def place(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.device)

    def smallest(self, distances: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        values, columns = distances.topk(k, largest=False)
        return values.cpu().numpy(), columns.cpu().numpy()


def knn_accuracy(train: Labelled, val: Labelled) -> float:
    """Top-1 of a vote among the nearest training images by cosine: 20, or a class's worth if that is fewer."""
    labels = train.labels.cpu().numpy()
    k = min(NEIGHBOURS, len(labels) // len(np.unique(labels)))
    queries, keys = unit_rows(val.features.cpu().numpy()), unit_rows(train.features.cpu().numpy())
    (voters,) = nearest(queries, keys, k, arrays=_DeviceArrays(train.features.device))
    return float((vote(voters, labels) == val.labels.cpu().numpy()).mean())


def class_mean_accuracy(examples: Labelled, val: Labelled) -> float:
    """Top-1 of the nearest class mean by cosine, among the classes that the examples have."""
    classes, places = examples.labels.unique(return_inverse=True)
    sums = examples.features.new_zeros(len(classes), examples.features.shape[1])
    means = F.normalize(sums.index_add_(0, places, F.normalize(examples.features)))
    return int((classes[(val.features @ means.T).argmax(1)] == val.labels).sum()) / len(val.labels)
