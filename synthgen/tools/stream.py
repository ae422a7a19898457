"""A generator's images straight into a torch DataLoader, with nothing stored."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as distributed
from threadpoolctl import ThreadpoolController
from torch.utils.data import IterableDataset, get_worker_info

from synthgen.generation import checked_block
from synthgen.registry import preset
from synthgen.shards.reader import UNLABELLED
from synthgen.source import Source
from synthgen.support.errors import InputError
from synthgen.support.pixels import as_picture
from synthgen.support.progress import log

BUFFER_BYTES = 2**26

Item = tuple[np.ndarray, int]


class _Piece(NamedTuple):
    block: tuple[int, int]
    rows: slice  # of that block


def _share(whole: range, part: int, parts: int) -> range:
    return whole[len(whole) * part // parts : len(whole) * (part + 1) // parts]


def _shuffled(items: Iterator[Item], room: int, rng: np.random.Generator) -> Iterator[Item]:
    waiting: list[Item] = []
    for image, label in items:
        item = image.copy(), label  # a view would keep its whole block
        if len(waiting) < room:
            waiting.append(item)
        else:
            place = int(rng.random() * room)
            yield waiting[place]
            waiting[place] = item
    for place in rng.permutation(len(waiting)):
        yield waiting[place]


class Stream(IterableDataset):
    """Gives (RGB Pillow image, label), with -1 for no label. `transform` is applied to the image.

    In a pass, the workers of all ranks together give each image once. The order comes from torch's random state,
    and so is new in each pass. `buffer` is how many images a worker shuffles among: by default, 64 MiB of them.
    """

    def __init__(
        self,
        source: Source | str,
        transform: Callable[[Any], Any] | None = None,
        *,
        shuffle: bool = True,
        buffer: int | None = None,
    ) -> None:
        self.source = preset(source) if isinstance(source, str) else source
        if not isinstance(self.source, Source):
            raise InputError(f"a {type(source).__name__} is no generator: for a stored dataset, use its as_pil()")
        if buffer is not None and buffer < 1:
            raise InputError(f"buffer must be 1 or more, not {buffer}")
        self.layout, self.transform, self.shuffle = self.source.layout(), transform, shuffle
        self.buffer = buffer or BUFFER_BYTES // self.layout.image_bytes
        self._rank_and_ranks = (0, 1)

    def _place(self) -> tuple[int, int]:
        """Asked late, since a trainer may join its ranks after it has made its datasets."""
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._rank_and_ranks

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rank_and_ranks": self._place()}  # a spawned worker has no process group

    @property
    def _indices(self) -> range:
        """Where there is a `train` split, nothing else is given."""
        return range(*self.layout.splits.get("train", (0, self.layout.count)))

    def __len__(self) -> int:
        """Of this rank."""
        return len(_share(self._indices, *self._place()))

    def _pieces(self, turns: range) -> Iterator[_Piece]:
        """Those at these places of one fixed order of the blocks, which spreads the classes over all workers."""
        blocks, wanted, reached = list(pairwise(self.source.block_edges())), self._indices, 0
        for number in np.random.default_rng(0).permutation(len(blocks)) if self.shuffle else range(len(blocks)):
            start, stop = blocks[number]
            rows = range(max(start, wanted.start) - start, min(stop, wanted.stop) - start)
            if own := rows[max(0, turns.start - reached) : max(0, turns.stop - reached)]:
                yield _Piece((start, stop), slice(own.start, own.stop))
            reached += len(rows)

    def _items(self, pieces: list[_Piece]) -> Iterator[Item]:
        threads = ThreadpoolController()
        for block, rows in pieces:
            with self.source.rendering(), threads.limit(limits=1, user_api="blas"):  # as in `generate`
                columns = checked_block(self.source, self.layout, *block)
            labels = columns.get("labels", np.full(len(columns["images"]), UNLABELLED))
            yield from zip(columns["images"][rows], labels[rows].tolist(), strict=True)

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        (rank, ranks), worker, count = self._place(), get_worker_info(), len(self._indices)
        if count % ranks and not rank and not (worker and worker.id):
            log.warning(f"{count:,} images don't divide among {ranks} ranks, so some may get one batch more")
        turns = _share(range(count), rank, ranks)
        pieces = list(self._pieces(_share(turns, worker.id, worker.num_workers) if worker else turns))
        if self.shuffle:
            rng = np.random.default_rng([int(torch.randint(2**62, ())), rank])
            items = _shuffled(self._items([pieces[place] for place in rng.permutation(len(pieces))]), self.buffer, rng)
        else:
            items = self._items(pieces)
        for image, label in items:
            picture = as_picture(image)
            yield self.transform(picture) if self.transform else picture, label
