"""Run an encoder over images, in float32."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shapebias.data.images import SizedImages
from shapebias.models.borrowing import evaluating, evaluating_inside, placed, undisturbed
from shapebias.models.cpu import inference_copy
from shapebias.models.encoder import Encoder, Features
from shapebias.models.families.registry import FAMILIES, family_of, library_of, unwrapped
from shapebias.models.pooling import only_tensor, pooling_of
from shapebias.models.products import fast_products
from synthgen.support.devices import choose_device, one_torch_thread, true_float32
from synthgen.support.errors import InputError, is_out_of_memory, unknown
from synthgen.support.parallel import available_cores, ordered_map
from synthgen.support.progress import progress_bar
from synthgen.support.text import first_line

CPU_BATCH_PIXELS = 8 * 224**2  # activations then stay in the cache
GPU_BATCH_PIXELS = 128 * 224**2


def _is_untouched(module: nn.Module) -> bool:
    """Hooks and parametrisations, such as spectral_norm, make weights that a tuned copy would miss."""
    is_known = library_of(type(module)) in ("torch", *FAMILIES) and not hasattr(module, "parametrizations")
    return is_known and not (module._forward_pre_hooks or module._forward_hooks or "forward" in vars(module))


def is_tunable(model: Any) -> bool:
    return family_of(model).tunable and all(map(_is_untouched, model.modules()))


@contextmanager
def prepared(encoder: Encoder, size: int, device: torch.device) -> Iterator[Any]:
    """The model, ready for images of this size: a tuned copy of one that we know, and any other as it is."""
    model = unwrapped(encoder.model)
    resizes = size != encoder.size and family_of(model).tunable and hasattr(model, "set_input_size")
    with ExitStack() as stack:
        if not isinstance(model, nn.Module):
            stack.enter_context(evaluating_inside(model))
        elif is_tunable(model):
            model = inference_copy(model, device, fold=encoder.layer is None)
        else:
            with refusing_size(encoder, size, active=resizes):
                model = copy.deepcopy(model) if resizes else model
            stack.enter_context(evaluating(model))
            stack.enter_context(placed(model, device))
        if resizes:
            with refusing_size(encoder, size):
                model.set_input_size(img_size=(size, size))  # resamples the position embedding
        yield model


@contextmanager
def refusing_size(encoder: Encoder, size: int, *, active: bool = True) -> Iterator[None]:
    """At a model's own size, its error is left as it is: the fault is then the model's."""
    try:
        yield
    except (AssertionError, RuntimeError, ValueError, TypeError) as error:
        if not active or size == encoder.size or isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"{encoder.name} can't take {size} px images ({first_line(error)}): use --size {encoder.size}"
        ) from error


def normalised(images: np.ndarray, encoder: Encoder, device: torch.device) -> Tensor:
    """(N, H, W, C) uint8 as the model's (N, 3, H, W) input."""
    mean, std = (torch.tensor(values, dtype=torch.float32, device=device) for values in (encoder.mean, encoder.std))
    return ((torch.from_numpy(images).to(device) / 255 - mean) / std).permute(0, 3, 1, 2)


class _Pass:
    """From a batch to its embeddings and outputs. Threads may share it."""

    def __init__(self, encoder: Encoder, model: Any, stack: ExitStack) -> None:
        self.encoder, self.model, self.family = encoder, model, family_of(model)
        self.what = encoder.name if encoder.layer is None else f"the layer {encoder.layer!r}"
        self.tapped, self.layer = threading.local(), None
        self.poolings: dict[int, Callable[[Tensor], Tensor]] = {}
        stack.callback(self.family.prepare(model))
        if encoder.layer is not None:
            layers = dict(model.named_modules()) if isinstance(model, nn.Module) else {}
            name = encoder.layer if encoder.layer in layers else encoder.layer.removeprefix("module.")
            if name not in layers:
                raise unknown("layer", encoder.layer, [name for name in layers if name])
            self.layer = layers[name]
            stack.enter_context(self.layer.register_forward_hook(self._keep))

    def _keep(self, layer: nn.Module, inputs: Any, output: Any) -> None:
        self.tapped.output = only_tensor(output, self.what).clone()  # a later layer may overwrite it

    def _raw(self, batch: Tensor, classify: bool) -> list[Tensor]:
        embedding, outputs = self.family.forward(self.model, batch, whole=classify or self.layer is not None)
        if self.layer is not None and (embedding := vars(self.tapped).pop("output", None)) is None:
            raise InputError(f"{self.what} is never called: choose another")
        parts = [only_tensor(part, self.what) for part in ([embedding, outputs] if classify else [embedding])]
        for part in parts:
            if part.ndim < 2 or len(part) != len(batch):
                raise InputError(f"{self.what} gives shape {tuple(part.shape)} for {len(batch)} images")
        return parts

    def _pooled(self, place: int, part: Tensor, batch: Tensor) -> Tensor:
        if part.ndim == 2:
            return part
        if place not in self.poolings:

            def tap(images: Tensor) -> Tensor:
                return self._raw(images, classify=bool(place))[place]

            self.poolings[place] = pooling_of(tap, batch[:2], self.model, None if place else self.layer, self.what)
        return self.poolings[place](part)

    @torch.no_grad()
    def __call__(self, batch: Tensor, classify: bool) -> list[np.ndarray]:
        with fast_products(batch.device) if self.family.is_known else nullcontext():
            parts = self._raw(batch, classify)
        return [self._pooled(place, part, batch).detach().cpu().numpy() for place, part in enumerate(parts)]


def run_model(encoder: Encoder, images: SizedImages, device_name: str, *, classify: bool) -> Features:
    device, is_tuned = choose_device(device_name), is_tunable(unwrapped(encoder.model))
    on_cpu = device.type == "cpu"
    step = max(1, min(1024, (CPU_BATCH_PIXELS if on_cpu else GPU_BATCH_PIXELS) // images.size**2))
    jobs = [(slice(start, start + step),) for start in range(0, len(images), step)]
    # A thread for each core beats one batch split over them. A user's own model may not be safe in threads.
    side_by_side = on_cpu and is_tuned
    with undisturbed(device), true_float32(), one_torch_thread(side_by_side), ExitStack() as stack:
        run = _Pass(encoder, stack.enter_context(prepared(encoder, images.size, device)), stack)

        def forward(rows: slice) -> list[np.ndarray]:
            batch = normalised(images.read(rows), encoder, device)
            with refusing_size(encoder, images.size):
                return run(batch if is_tuned else batch.contiguous(), classify)

        if side_by_side:
            forward(slice(2))  # models fill caches in their first pass, and we find the layout in ours
        batches = ordered_map(forward, jobs, available_cores()) if side_by_side else (forward(*job) for job in jobs)
        bar = stack.enter_context(progress_bar(len(images), encoder.name, leave=False))
        results: list[np.ndarray] = []
        for (rows,), parts in zip(jobs, batches, strict=True):
            results = results or [np.empty((len(images), part.shape[1]), np.float32) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
            bar.update(len(parts[0]))
    return Features(*results)
