"""Optimisers, from one factory. Rates are tensors and no step reads one, so a CUDA graph follows a schedule."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from timm.optim import Lars, param_groups_weight_decay
from torch import Tensor, nn

from shapebias.models.families.timm_models import classifier_of
from shapebias.training.config import OptimiserSettings
from shapebias.training.muon import Muon

STATE_PREFIX = "adam/"  # in a checkpoint, for every optimiser
ADAM_SECOND_BETA = 0.999

Groups = list[dict[str, Any]]


class _Lars(Lars):
    """timm's reads its rate on the host. A step is linear in the rate, so this takes one at rate 1, and shortens it."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rates = [group["lr"] for group in self.param_groups]
        starts = [[weight.clone() for weight in group["params"]] for group in self.param_groups]
        for group in self.param_groups:
            group["lr"] = 1.0
        super().step()
        for group, rate, weights in zip(self.param_groups, rates, starts, strict=True):
            group["lr"] = rate
            for weight, start in zip(group["params"], weights, strict=True):
                torch.addcmul(start, weight - start, rate, out=weight)


@dataclass(frozen=True)
class _Part:
    inner: torch.optim.Optimizer
    rate: Tensor
    peak: float


@dataclass(frozen=True)
class Optimiser:
    parts: list[_Part]  # each has parameters of its own
    parameters: dict[str, nn.Parameter]

    def zero_grad(self) -> None:
        for part in self.parts:
            part.inner.zero_grad()

    def step(self, share: Tensor) -> None:
        """At this share of the peak rates."""
        for part in self.parts:
            torch.mul(share, part.peak, out=part.rate)
            part.inner.step()

    def _states(self) -> dict[Tensor, Any]:
        """The table that holds each parameter's state."""
        return {
            parameter: part.inner.state
            for part in self.parts
            for group in part.inner.param_groups
            for parameter in group["params"]
        }

    def state(self) -> dict[str, Tensor]:
        states = self._states()
        return {
            f"{STATE_PREFIX}{key}/{name}": values
            for name, parameter in self.parameters.items()
            for key, values in states[parameter].get(parameter, {}).items()
        }

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        states = self._states()
        for label, values in state.items():
            key, name = label.removeprefix(STATE_PREFIX).split("/", 1)
            parameter = self.parameters[name]
            # A fused kernel needs moments laid out as their parameter is.
            placed = values.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(values)
            states[parameter][parameter][key] = placed


def rate_dtype(device: torch.device) -> torch.dtype:
    """The CPU kernels compute with a double, and the others need a float32."""
    return torch.float64 if device.type == "cpu" else torch.float32


def _weights_of(part: nn.Module) -> list[nn.Parameter]:
    """All but norms, biases and what the network itself lists, such as position embeddings."""
    spared: set[str] = getattr(part, "no_weight_decay", set)()
    groups = param_groups_weight_decay(part, 1.0, no_weight_decay_list=spared)
    return [weight for group in groups if group["weight_decay"] for weight in group["params"]]


def _shares(
    network: Any, parameters: Iterable[nn.Parameter], settings: OptimiserSettings
) -> dict[tuple[str, float], list[nn.Parameter]]:
    """The parameters of each optimiser, by its name and its peak rate. A plan has set every rate."""
    main = (settings.optimizer, settings.lr)
    rest = settings.outside_hidden_weights
    share_of = dict.fromkeys(_weights_of(network), main)
    share_of |= dict.fromkeys(classifier_of(network).parameters(), (rest[0], cast(float, settings.classifier_lr)))
    shares: dict[tuple[str, float], list[nn.Parameter]] = {main: [], rest: []}
    for parameter in parameters:
        shares.setdefault(share_of.get(parameter, rest), []).append(parameter)
    return {share: members for share, members in shares.items() if members}


def _inner(name: str, groups: Groups, momentum: float, device: torch.device, dtype: torch.dtype) -> Any:
    if name == "adamw":
        return torch.optim.AdamW(
            groups, betas=(momentum, ADAM_SECOND_BETA), fused=True, capturable=device.type == "cuda"
        )
    if name == "sgd":
        return torch.optim.SGD(groups, momentum=momentum, fused=True)
    if name == "lars":
        return _Lars(groups, momentum=momentum)
    return Muon(groups, momentum, dtype)


def make_optimiser(model: Any, settings: OptimiserSettings, device: torch.device, dtype: torch.dtype) -> Optimiser:
    """`model` is the network and then the objective. `dtype` is that of its matrix products."""
    parameters = {name: values for name, values in model.named_parameters() if values.requires_grad}
    weights = {weight for child in model.children() for weight in _weights_of(child)}

    def part(name: str, peak: float, members: Iterable[nn.Parameter]) -> _Part:
        rate = torch.tensor(peak, dtype=rate_dtype(device), device=device)
        groups: Groups = []
        for is_weight in (True, False):
            decay = settings.weight_decay if is_weight or settings.decay_all else 0.0
            if chosen := [member for member in members if (member in weights) == is_weight]:
                groups.append({"params": chosen, "lr": rate, "weight_decay": decay, "always_adapt": is_weight})
        return _Part(_inner(name, groups, settings.momentum, device, dtype), rate, peak)

    shares = _shares(model[0], parameters.values(), settings)
    return Optimiser([part(name, peak, members) for (name, peak), members in shares.items()], parameters)
