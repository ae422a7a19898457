"""Run a user's own model for a while, and leave it as it was."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from synthgen.support.devices import random_state, set_random_state


@contextmanager
def undisturbed(device: torch.device) -> Iterator[None]:
    """Outside any autocast and inference mode of the caller's, whose random state is kept."""
    state, gradients = random_state(device), torch.is_grad_enabled()
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(gradients), ExitStack() as stack:
            for kind in {"cpu", device.type}:
                stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        set_random_state(device, state)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Some modules update their buffers in either mode, so those are put back too."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [
        (module, name, values, values.clone())
        for module in model.modules()
        for name, values in module.named_buffers(recurse=False)
        if not nn.parameter.is_lazy(values)
    ]
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes:
            module.training = mode
        for module, name, values, before in buffers:
            values.data.copy_(before)
            module._buffers[name] = values


@contextmanager
def placed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """On the device and in float32. Its tensors keep their identities, so an optimiser still has them."""
    own: list[tuple[Tensor, Tensor]] = [(values, values.data) for values in (*model.parameters(), *model.buffers())]
    try:
        for values, data in own:
            values.data = data.to(device, torch.float32 if data.is_floating_point() else None)
        yield
    finally:
        for values, data in own:
            values.data = data


def _modules_named_by(function: Any) -> Iterator[nn.Module]:
    """Those that it could use without calling them, as in `model.encode(x)`."""
    if isinstance(function, nn.Module):
        yield function
    elif isinstance(function, partial):
        for part in (function.func, *function.args, *function.keywords.values()):
            yield from _modules_named_by(part)
    elif inspect.ismethod(function) and isinstance(function.__self__, nn.Module):
        yield function.__self__
    elif inspect.isfunction(function):
        known = inspect.getclosurevars(function)
        values = (*known.nonlocals.values(), *known.globals.values(), *(function.__defaults__ or ()))
        yield from (value for value in values if isinstance(value, nn.Module))


def in_this_thread(hook: Callable[..., None]) -> Callable[..., None]:
    """For a hook on every module, which other threads' models would call too."""
    thread = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == thread else None


@contextmanager
def evaluating_inside(function: Any) -> Iterator[None]:
    """Every module that a callable uses is in evaluation mode."""
    seen: set[int] = set()
    with ExitStack() as stack:

        def meet(module: nn.Module, inputs: Any = None) -> None:
            if id(module) not in seen:
                seen.update(map(id, module.modules()))
                stack.enter_context(evaluating(module))

        for module in _modules_named_by(function):
            meet(module)
        with nn.modules.module.register_module_forward_pre_hook(in_this_thread(meet)):
            yield
