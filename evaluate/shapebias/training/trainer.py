"""One training step, and the state that it changes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shapebias.models.cpu import use_fast_convolutions
from shapebias.models.families.timm_models import Timm
from shapebias.models.precision import mixed_precision
from shapebias.training.acceleration import EAGER_STEPS, Loss, try_capturing, try_compiling, worth_compiling
from shapebias.training.config import Execution
from shapebias.training.feed import Feed
from shapebias.training.objectives.base import Objective
from shapebias.training.optimisers import STATE_PREFIX, make_optimiser
from shapebias.training.plan import Plan
from shapebias.training.ranks import Ranks
from synthgen.support.devices import choose_dtype


def _memory_format(device: torch.device) -> torch.memory_format:
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class BatchLoss:
    """From stored images to the loss of the whole batch, over all ranks. This is the part that is compiled."""

    def __init__(self, plan: Plan, model: nn.Module, objective: Objective, ranks: Ranks, dtype: torch.dtype) -> None:
        self.model, self.ranks, self.dtype = ranks.parallel(model), ranks, dtype
        self.objective, self.augmentation, self.mixing = objective, plan.augmentation, plan.mixing
        self.statistics = torch.tensor([plan.preprocessing["mean"], plan.preprocessing["std"]], device=ranks.device)

    def __call__(self, images: Tensor, draws: Tensor, labels: Tensor) -> Tensor:
        views = self.augmentation.normalised(images, draws[:, : self.augmentation.width], self.statistics)
        if self.mixing:
            views, labels = self.mixing(views, labels, draws[:, self.augmentation.width :])
        with mixed_precision(views.device, self.dtype):
            outputs = self.model(views.contiguous(memory_format=_memory_format(views.device)))
        by_view = outputs.float().unflatten(0, (self.objective.views, -1))
        return self.objective.loss(self.ranks.gathered(by_view), self.ranks.gathered(labels[None])[0])


class Trainer:
    """Nothing in it refers back to it, so its memory is freed the moment that it is dropped."""

    def __init__(self, plan: Plan, network: Any, execution: Execution, ranks: Ranks) -> None:
        device = ranks.device
        self.plan, self.ranks, self.dtype = plan, ranks, choose_dtype(device, execution.precision)
        self.feed = Feed(plan, ranks, execution.stream)
        objective = plan.objective_for(network)
        self.model: Any = ranks.synchronised(nn.Sequential(network, objective))
        self.model.to(device).to(memory_format=_memory_format(device)).train(not plan.network.frozen)
        if plan.network.frozen:
            network.requires_grad_(False)
            for head in Timm().heads(network):
                network.get_submodule(head).requires_grad_(True)

        is_long = worth_compiling(plan.steps * plan.step_pixels * plan.views, device)
        self._must_compile = execution.compile == "on"
        self._will_compile = self._must_compile or (execution.compile == "auto" and is_long)
        if self.dtype == torch.float32 and not self._will_compile:
            use_fast_convolutions(network)
        self.plain_loss = BatchLoss(plan, self.model, objective, ranks, self.dtype)
        self.loss: Loss = self.plain_loss

        self.optimiser = make_optimiser(self.model, plan.optimiser, device, self.dtype)
        self.loss_sum = torch.zeros((), device=device)
        captures = execution.graph and device.type == "cuda" and ranks.count == 1
        self.steps_until_capture = EAGER_STEPS if captures else -1
        self.graph: torch.cuda.CUDAGraph | None = None

    @property
    def network(self) -> Any:
        return self.model[0]

    @property
    def is_compiled(self) -> bool:
        return self.loss is not self.plain_loss

    def _backward(self, batch: tuple[Tensor, ...], loss_of: Loss) -> Tensor:
        self.optimiser.zero_grad()
        loss = loss_of(*batch)
        (loss * self.ranks.count).backward()  # ranks average their gradients, and each holds only its images' part
        return loss.detach()

    def eager_step(self) -> None:
        share = self.feed.rate_share()
        backward = partial(self._backward, self.feed.next_batch())
        if self._will_compile:
            self._will_compile = False
            self.loss, loss = try_compiling(
                self.plain_loss, backward, self.model, self.ranks.device, required=self._must_compile
            )
        else:
            loss = backward(self.loss)
        self.optimiser.step(share)
        self.loss_sum += loss

    def step(self) -> None:
        """Queue one step. Nothing here waits for the device."""
        if self.steps_until_capture == 0:
            self.optimiser.zero_grad()
            self.graph = try_capturing(self.eager_step)
        self.steps_until_capture -= 1
        if self.graph:
            self.graph.replay()
        else:
            self.eager_step()

    def is_finite(self) -> bool:
        sums = [values.sum() for values in self.model.state_dict().values() if values.is_floating_point()]
        return bool(torch.stack([self.loss_sum, *sums]).isfinite().all())

    def take_loss(self) -> float:
        """The epoch's mean loss."""
        loss = float(self.loss_sum) / self.plan.data.steps_per_epoch
        self.loss_sum.zero_()
        return loss

    def state(self) -> dict[str, Tensor]:
        return self.model.state_dict() | self.optimiser.state()

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        moments = {name: values for name, values in state.items() if name.startswith(STATE_PREFIX)}
        self.model.load_state_dict({name: values for name, values in state.items() if name not in moments})
        self.optimiser.load_state(moments)
