"""Muon (Jordan et al. 2024), around timm's orthogonalisation.

torch's and timm's optimisers orthogonalise in bfloat16 on every processor, which most CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor

NEWTON_SCHULZ_STEPS, COEFFICIENTS = 5, [(3.4445, -4.7750, 2.0315)]
LEAST_NORM = 1e-7


def _as_matrix(values: Tensor) -> Tensor:
    """A row for each output. The order of the columns changes nothing, so filters stay channels-last."""
    return values.movedim(1, -1).flatten(1)


def _quintic(gram: Tensor) -> Tensor:
    """What one step multiplies X by, from X X^T."""
    ((a, b, c),) = COEFFICIENTS
    factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal().add_(a)
    return factor


def _through_gram(wide: Tensor) -> Tensor:
    """The same iteration on X X^T alone, which is half the work. It squares the condition, and so needs float32."""
    wide = wide / wide.norm().clamp(min=LEAST_NORM)
    gram = wide @ wide.T
    total = factor = _quintic(gram)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _quintic(gram)
        total = factor @ total
    return total @ wide


def _orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    rows, columns = matrix.shape
    if dtype == torch.float32 and columns > 2 * rows:
        return _through_gram(matrix)
    return zeropower_via_newtonschulz(matrix, NEWTON_SCHULZ_STEPS, COEFFICIENTS, LEAST_NORM, dtype=dtype)


class Muon(torch.optim.Optimizer):
    """With Nesterov's momentum. `lr` is a tensor on the parameters' device."""

    def __init__(self, groups: Iterable[Any], momentum: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"momentum": momentum, "dtype": dtype})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group)

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, rate = self.state[weight], group["lr"]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        average = state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
        ahead = _as_matrix(gradient.lerp(average, group["momentum"]))
        direction = _orthogonalised(ahead, group["dtype"])
        if group["weight_decay"]:
            weight.mul_(1 - rate * group["weight_decay"])
        outputs, inputs = direction.shape
        in_order = weight.movedim(1, -1)
        in_order.addcmul_(direction.reshape(in_order.shape), rate, value=-(max(1, outputs / inputs) ** 0.5))
