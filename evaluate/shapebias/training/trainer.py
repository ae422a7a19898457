"""One training step, and the state that it changes."""

import shutil
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._triton import has_triton

from shapebias.models.build import seeded
from shapebias.models.cpu import use_fast_convolutions
from shapebias.training.augment import Augmentation
from shapebias.training.config import Execution
from shapebias.training.feed import Feed
from shapebias.training.objectives import nt_xent
from shapebias.training.plan import Plan
from shapebias.training.ranks import Ranks
from synthgen.devices import choose_dtype
from synthgen.progress import log

PROJECTION_WIDTH = 128
EAGER_STEPS = 3  # cuDNN picks its kernels and Adam makes its state before a graph can be captured
# An estimate, not yet measured: a minute or two to compile, and under 1 ms saved in a step of 128 views at 64 px.
PIXELS_WORTH_COMPILING = 120_000 * 128 * 64**2


def _projector(plan: Plan, network: Any) -> nn.Module:
    if plan.config.projector == "none":
        return nn.Identity()
    width = getattr(network, "head_hidden_size", network.num_features)
    with seeded(plan.config.seed + 1):
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION_WIDTH))


def _worth_compiling(plan: Plan, device: torch.device) -> bool:
    pixels = plan.config.epochs * plan.steps_per_epoch * plan.batch_size * plan.views * plan.size**2
    return device.type == "cuda" and pixels >= PIXELS_WORTH_COMPILING and has_triton() and bool(shutil.which("gcc"))


class Trainer:
    def __init__(self, plan: Plan, network: Any, execution: Execution, ranks: Ranks) -> None:
        config, device = plan.config, ranks.device
        self.plan, self.ranks, self.dtype = plan, ranks, choose_dtype(device, execution.precision)
        self.augmentation = Augmentation(
            str(config.augment), plan.selection.train.images.layout.size, plan.size, config.strength
        )
        self.feed = Feed(plan, self.augmentation, ranks, execution.stream)
        self.mean, self.std = (
            torch.tensor(plan.preprocessing[key], device=device)[:, None, None] for key in ("mean", "std")
        )

        self.layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        self.model: Any = nn.Sequential(network, _projector(plan, network))
        self.model.to(device).to(memory_format=self.layout).train(not config.freeze)
        if config.freeze:
            network.requires_grad_(False).get_classifier().requires_grad_(True)
        compiles = execution.compile == "on" or (execution.compile == "auto" and _worth_compiling(plan, device))
        if self.dtype == torch.float32 and not compiles:
            use_fast_convolutions(network)
        self.forward = ranks.parallel(self.model)
        self.parameters = {name: values for name, values in self.model.named_parameters() if values.requires_grad}
        self.optimiser = torch.optim.AdamW(
            self.parameters.values(),
            config.lr,
            weight_decay=config.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        self.loss_sum = torch.zeros((), device=device)
        self._loss: Callable[..., torch.Tensor] = torch.compile(self.loss, dynamic=False) if compiles else self.loss
        self._steps_until_capture = (
            EAGER_STEPS if execution.graph and device.type == "cuda" and ranks.count == 1 else -1
        )
        self._graph: torch.cuda.CUDAGraph | None = None

    @property
    def network(self) -> Any:
        return self.model[0]

    def loss(self, images: torch.Tensor, draws: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Of the whole batch, over all ranks."""
        views = ((self.augmentation(images, draws) - self.mean) / self.std).contiguous(memory_format=self.layout)
        if self.dtype == torch.float32:
            outputs = self.forward(views)
        else:
            with torch.autocast(views.device.type, self.dtype, cache_enabled=False):
                outputs = self.forward(views)
        outputs = self.ranks.gathered(outputs.float().unflatten(0, (self.plan.views, -1)))
        if self.plan.views == 2:
            return nt_xent(outputs, self.plan.config.temperature)
        return F.cross_entropy(outputs[0], self.ranks.gathered(targets[None])[0])

    def eager_step(self) -> None:
        self.optimiser.zero_grad()
        loss = self._loss(*self.feed.next_batch())
        (loss * self.ranks.count).backward()  # ranks average their gradients, and each holds only its images' part
        self.optimiser.step()
        self.loss_sum += loss.detach()

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        self.optimiser.zero_grad()
        try:
            # On the run's own stream, so that graphs that run side by side share no cuBLAS workspace.
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
                self.eager_step()
            self._graph = graph
        except RuntimeError as error:
            log.warning(f"This model can't be captured as a CUDA graph, so it trains without one ({str(error)[:80]})")

    def step(self) -> None:
        """Queue one step. Nothing here waits for the device."""
        if self._steps_until_capture == 0:
            self._capture()
        self._steps_until_capture -= 1
        if self._graph:
            self._graph.replay()
        else:
            self.eager_step()

    def take_loss(self) -> float:
        """The epoch's mean loss, or NaN if a weight is no longer finite."""
        loss = float(self.loss_sum) / self.plan.steps_per_epoch
        self.loss_sum.zero_()
        sums = [values.sum() for values in self.model.state_dict().values() if values.is_floating_point()]
        return loss if torch.stack(sums).isfinite().all() else float("nan")

    def state(self) -> dict[str, torch.Tensor]:
        moments = {
            f"adam/{key}/{name}": values
            for name, parameter in self.parameters.items()
            for key, values in self.optimiser.state.get(parameter, {}).items()
        }
        return self.model.state_dict() | moments

    def load_state(self, state: Mapping[str, torch.Tensor]) -> None:
        self.model.load_state_dict({name: values for name, values in state.items() if not name.startswith("adam/")})
        for label, values in state.items():
            if label.startswith("adam/"):
                _, key, name = label.split("/", 2)
                parameter = self.parameters[name]
                # The fused kernel needs moments laid out as their parameter is.
                moment = values.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(values)
                self.optimiser.state[parameter][key] = moment
