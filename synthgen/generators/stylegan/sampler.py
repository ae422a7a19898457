"""Images from the dense network: the random prior, and trained generators."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from synthgen.generators.stylegan.architecture import (
    MAX_CHANNELS,
    W_DIM,
    block_sides,
    channels_at,
    colourise,
    draw_colours,
    draw_latents,
)
from synthgen.generators.stylegan.dense import Synthesis, Weights
from synthgen.generators.stylegan.priors import IMAGES_PER_NETWORK
from synthgen.generators.stylegan.trained import load_generator
from synthgen.kernels.draws import normals
from synthgen.support.devices import choose_device, choose_dtype, described, dtype_name, one_torch_thread, true_float32
from synthgen.support.errors import InputError
from synthgen.support.memory import share_one_heap

Stream = Callable[..., np.random.Generator]

# Workers draw their random numbers side by side, and take turns on a GPU: MPS aborts if two threads call it.
_GPU_TURN = threading.RLock()


@contextmanager
def sampling() -> Iterator[None]:
    with one_torch_thread(), true_float32():
        yield


class DenseSampler(ABC):
    """Each image has its own stream, and batches are whole and aligned, so only rounding depends on the device."""

    def __init__(self, stream: Stream, resolution: int, device: str, precision: str) -> None:
        self.stream, self.resolution = stream, resolution
        with _GPU_TURN:
            self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, precision)
        on_cpu = self.device.type == "cpu"
        if on_cpu:
            share_one_heap()
        self.batch_size = (4 if on_cpu else 100) if resolution <= 64 else (1 if on_cpu else 8)
        self.block_size = 4 if on_cpu else IMAGES_PER_NETWORK
        self.turn: AbstractContextManager[Any] = nullcontext() if on_cpu else _GPU_TURN
        self.hardware = described(self.device, self.dtype)

    def identity(self) -> dict[str, Any]:
        return {"precision": dtype_name(self.dtype)}

    def batch_streams(self, start: int, stop: int) -> Iterator[tuple[list[np.random.Generator], int]]:
        """Each batch's streams, and how many of its images are wanted."""
        for first in range(start, stop, self.batch_size):
            yield [self.stream(1, first + index) for index in range(self.batch_size)], stop - first

    @abstractmethod
    def sample(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Batches of (N, R, R, 3) uint8."""


def draw_weights(rng: np.random.Generator, resolution: int) -> Weights:
    """An untrained network: N(0, 1) weights, style biases of 1, no other bias and no noise."""
    weights = {"b4.const": torch.from_numpy(normals(rng, MAX_CHANNELS, 4, 4))}
    for side in block_sides(resolution):
        width = channels_at(side)
        shapes = {"conv0": (width, channels_at(side // 2), 3, 3)} if side > 4 else {}
        for name, shape in (shapes | {"conv1": (width, width, 3, 3), "torgb": (3, width, 1, 1)}).items():
            weights[f"b{side}.{name}.weight"] = torch.from_numpy(normals(rng, *shape))
            weights[f"b{side}.{name}.bias"] = torch.zeros(shape[0])
            weights[f"b{side}.{name}.affine.weight"] = torch.from_numpy(normals(rng, shape[1], W_DIM))
            weights[f"b{side}.{name}.affine.bias"] = torch.ones(shape[1])
    return weights


class RandomSampler(DenseSampler):
    def __init__(self, stream: Stream, resolution: int, device: str, precision: str) -> None:
        super().__init__(stream, resolution, device, precision)
        self._shared_network = lru_cache(2)(self._network)
        self._drawing = threading.Lock()

    def _network(self, number: int) -> Synthesis:
        weights = draw_weights(self.stream(0, number), self.resolution)
        with self.turn:
            return Synthesis(weights, self.device, self.dtype)

    def sample(self, start: int, stop: int) -> Iterator[np.ndarray]:
        if self.block_size == IMAGES_PER_NETWORK:
            network = self._network(start // IMAGES_PER_NETWORK)
        else:
            with self._drawing:
                network = self._shared_network(start // IMAGES_PER_NETWORK)
        for streams, wanted in self.batch_streams(start, stop):
            latents = torch.from_numpy(np.stack([draw_latents(rng, network.latent_count) for rng in streams]))
            colours = np.concatenate([draw_colours(rng, 1) for rng in streams])
            with self.turn:
                outputs = network(latents.to(self.device))[:wanted].contiguous().cpu()
            yield colourise(outputs.numpy(), colours)
        with self.turn:
            del network


class TrainedSampler(DenseSampler):
    def __init__(self, stream: Stream, network: str, truncation: float, device: str, precision: str) -> None:
        self.name, self.truncation = network, truncation
        self.trained = load_generator(network)
        super().__init__(stream, self.trained.resolution, device, precision)
        with self.turn:
            self.synthesis = self.trained.synthesis(self.device, self.dtype)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "network_sha256": self.trained.sha256}

    def sample(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for streams, wanted in self.batch_streams(start, stop):
            z = torch.from_numpy(np.stack([normals(rng, self.trained.z_dim) for rng in streams]))
            latents = self.trained.map(z, self.truncation)[:, None].expand(-1, self.synthesis.latent_count, -1)
            with self.turn:
                outputs = self.synthesis(latents.to(self.device))[:wanted].cpu()
            if not outputs.isfinite().all():
                raise InputError(f"{self.name} gives values that are not finite: its weights are damaged")
            pixels = (outputs * 127.5 + 128).clamp(0, 255).to(torch.uint8)
            yield pixels.permute(0, 2, 3, 1).expand(-1, -1, -1, 3).numpy()
