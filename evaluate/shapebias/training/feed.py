"""Batches for the device. The host plans a chunk of steps ahead, and the device takes each by its own counter."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, count, islice

import numpy as np
import torch

from shapebias.data.augment import Augmentation
from shapebias.data.mixing import Mixing
from shapebias.training.optimisers import rate_dtype
from shapebias.training.plan import Plan
from shapebias.training.ranks import Ranks
from shapebias.training.schedules import rate_shares
from synthgen.support.errors import InputError
from synthgen.support.parallel import ordered_map

CHUNK_BYTES, MOST_CHUNK_STEPS = 2**26, 64
RESIDENT_HOST_BYTES = 2**31
RESIDENT_GPU_SHARE = 0.2


class Feed:
    """Images stay on the device as uint8, or are read chunk by chunk. Both give the same batches, fully shuffled."""

    def __init__(self, plan: Plan, ranks: Ranks, stream: str) -> None:
        self.plan = plan
        self.drawers: list[Augmentation | Mixing] = [plan.augmentation, *filter(None, [plan.mixing])]
        self.dataset, self.labels = plan.data.selection.train
        layout, device, whole_batch = self.dataset.layout, ranks.device, plan.data.batch_size
        batch, remainder = divmod(whole_batch, ranks.count)
        if remainder:
            raise InputError(f"a batch of {whole_batch} can't be shared among {ranks.count} ranks: change --batch-size")
        self.own = slice(ranks.rank * batch, (ranks.rank + 1) * batch)
        self.chunk_steps = min(max(1, CHUNK_BYTES // (whole_batch * layout.image_bytes)), MOST_CHUNK_STEPS)
        room = RESIDENT_GPU_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else RESIDENT_HOST_BYTES
        self.streams = stream == "on" or (stream == "auto" and len(self.dataset) * layout.image_bytes > room)

        held = self.chunk_steps * batch if self.streams else len(self.dataset)
        self.images = torch.empty((held, layout.size, layout.size, layout.channels), dtype=torch.uint8, device=device)
        if not self.streams:
            step = max(1, CHUNK_BYTES // layout.image_bytes)
            for place, images in zip(self.images.split(step), self.dataset.batches(step), strict=True):
                place.copy_(torch.from_numpy(images))
        self.rows, self.targets = torch.zeros((2, self.chunk_steps, batch), dtype=torch.int64, device=device)
        width = sum(drawer.width for drawer in self.drawers)
        self.draws = torch.zeros((self.chunk_steps, plan.views * batch, width), device=device)
        self.shares = torch.zeros(self.chunk_steps, dtype=rate_dtype(device), device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)

    def order(self, epoch: int) -> Iterator[np.ndarray]:
        """Each step's indices. With --steps or equal steps, an epoch may pass over the images many times."""
        data, rng = self.plan.data, np.random.default_rng([self.plan.seed, 0, epoch])
        used = len(self.dataset) // data.batch_size * data.batch_size
        passes = (rng.permutation(len(self.dataset))[:used].reshape(-1, data.batch_size) for _ in count())
        return islice(chain.from_iterable(passes), data.steps_per_epoch)

    def _chunk(self, epoch: int, first: int, order: np.ndarray) -> list[torch.Tensor]:
        """Rows, labels, draws and shares of the rate for some steps, and when streaming their images."""
        plan, (steps, batch) = self.plan, order.shape
        rng = np.random.default_rng([plan.seed, 1, epoch, first])
        draws = np.hstack([drawer.draw(rng, steps * plan.views * batch) for drawer in self.drawers])
        own_draws = draws.reshape(steps, plan.views, batch, -1)[:, :, self.own].reshape(steps, -1, draws.shape[1])
        numbers = (epoch - 1) * plan.data.steps_per_epoch + first + np.arange(steps)
        shares = rate_shares(plan.optimiser.schedule, plan.optimiser.warmup, numbers, plan.steps)
        rows = order[:, self.own]
        parts = [rows, self.labels[rows].astype(np.int64), own_draws, shares]
        if self.streams:
            parts = [np.arange(rows.size).reshape(rows.shape), *parts[1:], self.dataset.images(rows.ravel())]
        tensors = [
            torch.from_numpy(np.ascontiguousarray(part)).to(table.dtype)
            for part, table in zip(parts, self._tables(), strict=False)
        ]
        return [tensor.pin_memory() for tensor in tensors] if self.images.is_cuda else tensors

    def _tables(self) -> tuple[torch.Tensor, ...]:
        return self.rows, self.targets, self.draws, self.shares, self.images

    def steps(self, epoch: int, start: int = 0) -> Iterator[int]:
        """Yield the number of each step of an epoch from `start` on, when `next_batch` is ready for it."""
        firsts = range(start - start % self.chunk_steps, self.plan.data.steps_per_epoch, self.chunk_steps)
        order = islice(self.order(epoch), firsts.start, None)
        jobs = ((epoch, first, np.stack(list(islice(order, self.chunk_steps)))) for first in firsts)
        with closing(ordered_map(self._chunk, jobs, 1)) as chunks:
            for first, chunk in zip(firsts, chunks, strict=True):
                for place, part in zip(self._tables(), chunk, strict=False):
                    place[: len(part)].copy_(part, non_blocking=place.is_cuda)
                self.position.fill_(max(0, start - first))
                yield from range(max(start, first), first + len(chunk[0]))

    def rate_share(self) -> torch.Tensor:
        """The schedule's share of the peak rate, for the batch that comes next."""
        return self.shares.index_select(0, self.position)[0]

    def next_batch(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each view's image and draws, and each image's label. It all happens on the device."""
        rows, targets, draws = (
            table.index_select(0, self.position)[0] for table in (self.rows, self.targets, self.draws)
        )
        self.position += 1
        return self.images.index_select(0, rows.repeat(self.plan.views)), draws, targets
