"""Several runs on one device: which fit together, and how they take turns."""

import traceback
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing, nullcontext

import torch

from shapebias.training.feed import RESIDENT_GPU_SHARE
from shapebias.training.plan import Plan
from synthgen.support.devices import true_float32

USABLE_SHARE = 0.7  # of the free memory; the rest is for gradients in flight, workspaces and measuring
BFLOAT16_SHARE = 0.65  # of the float32 activations: norms and residuals stay in float32
COPIES_OF_A_WEIGHT = 4  # itself, its gradient and two moments

Steps = Generator[None, None, None]


def memory_needed(plan: Plan, dtype: torch.dtype, free: int) -> int:
    """Bytes on the device. Activations are those that a pass over shapes alone saves for the backward pass."""
    saved: dict[int, torch.Tensor] = {}

    def note(tensor: torch.Tensor) -> None:
        saved[id(tensor)] = tensor

    with torch.device("meta"):
        network = plan.blank_network()
        with torch.autograd.graph.saved_tensors_hooks(note, lambda packed: packed):
            side = plan.network.view_size
            network(torch.empty(plan.views * plan.data.batch_size, 3, side, side))
    activations = sum(tensor.nbytes for tensor in saved.values()) * (1 if dtype == torch.float32 else BFLOAT16_SHARE)
    weights = COPIES_OF_A_WEIGHT * sum(parameter.nbytes for parameter in network.parameters())
    dataset = plan.data.images
    return round(activations + weights + min(len(dataset) * dataset.layout.image_bytes, RESIDENT_GPU_SHARE * free))


def fitting_groups(needs: Mapping[int, int], free: int) -> list[list[int]]:
    """Each run joins the first group that has room for it."""
    groups: list[list[int]] = []
    for index, need in needs.items():
        for group in groups:
            if need + sum(needs[member] for member in group) <= USABLE_SHARE * free:
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _release_frames(error: BaseException | None) -> None:
    """A traceback would keep the failed run's tensors alive."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def take_turns(runs: dict[int, Steps], device: torch.device) -> dict[int, Exception]:
    """The errors of those that failed. On CUDA each run has a stream, so one's kernels fill another's gaps."""
    on_cuda = device.type == "cuda"
    streams = {index: torch.cuda.Stream(device) for index in runs if on_cuda}
    errors = {}
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if on_cuda else []))
        stack.enter_context(true_float32())
        if on_cuda:
            stack.callback(torch.cuda.empty_cache)
            stack.enter_context(torch.cuda.device(device))
            stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = True
        for steps in runs.values():
            stack.enter_context(closing(steps))
        while runs:
            for index, steps in list(runs.items()):
                try:
                    with torch.cuda.stream(streams[index]) if on_cuda else nullcontext():
                        next(steps)
                except StopIteration:
                    del runs[index]
                except Exception as error:
                    del runs[index]
                    errors[index] = error
                    _release_frames(error)
    return errors
