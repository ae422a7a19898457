"""Run any generator into shards: workers, resumption, repair and progress are written here, once."""

import bisect
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from synthgen.shards.compare import holds
from synthgen.shards.manifest import MANIFEST_NAME, PLAN_NAME, Manifest, Shard
from synthgen.shards.reader import Dataset, open_dataset
from synthgen.shards.writer import read_receipt, receipt_path, write_shard
from synthgen.source import MAX_IMAGES, PRECISIONS, Columns, Layout, Source
from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, digest_of, require_space, sha256_once, sole_writer, write_json
from synthgen.support.memory import keep_freed_memory
from synthgen.support.outputs import DATASET
from synthgen.support.parallel import available_cores, ordered_map
from synthgen.support.progress import log, progress_bar
from synthgen.support.version import VERSION

MAX_SHARDS = 100_000
MAX_WORKERS = 1024
DEFAULT_SHARD_IMAGES = 10_000
DEFAULT_SHARD_BYTES = 256_000_000

ShardWriter = Callable[[Source, Path, Manifest, Sequence[int], int | None], None]


def default_folder(source: Source) -> Path:
    """A variant takes its own name where the usual one holds another dataset."""
    usual = Path("data", source.folder_name())
    if (name := source.variant_name()) is None:
        return usual
    stored, own = stored_plan(usual), usual.with_name(name)
    if stored and stored.identity != identity_of(source):
        log.warning(f"{usual} holds another dataset, so this one goes to {own}")
        return own
    return own if own.exists() and not stored else usual


def identity_of(source: Source) -> dict[str, Any]:
    """As a manifest has it."""
    code = source.code()
    return source.identity() | ({"code": code} if code else {})


def _settings_in(identity: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in identity.items() if key != "code"}


def at_stored_precision(source: Source, stored: Manifest) -> Source:
    """`auto` means the precision that a dataset was begun in, so that it is one dataset on every machine."""
    if source.on(precision="float32") is source:
        return source
    candidates = (source.on(precision=precision) for precision in PRECISIONS)
    return next((found for found in candidates if found.identity() == _settings_in(stored.identity)), source)


def plan_dataset(source: Source, shard_size: int | None = None, workers: int | None = None) -> Manifest:
    """The manifest that `generate` would write, without its shards. Nothing is rendered."""
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers must be from 1 to {MAX_WORKERS}, not {workers}")
    layout = source.layout()
    if shard_size is None:
        shard_size = min(DEFAULT_SHARD_IMAGES, DEFAULT_SHARD_BYTES // layout.image_bytes)
    smallest = -(-layout.count // MAX_SHARDS)
    if not smallest <= shard_size <= MAX_IMAGES:
        raise InputError(f"shard_size must be from {smallest:,} to {MAX_IMAGES:,}, not {shard_size}")
    config = {"generator": source.name, **source.to_dict()}
    return Manifest(
        program_version=VERSION, config=config, identity=identity_of(source), layout=layout,
        shard_size=shard_size,
    )  # fmt: skip


def render_range(source: Source, start: int, stop: int) -> Columns:
    """Images `start` to `stop` in memory, with the pixels that they have in shards."""
    if not 0 <= start < stop <= source.layout().count:
        raise InputError(f"{source.name} has images 0 to {source.layout().count}, not {start} to {stop}")
    pieces = [piece for _, piece in _pieces(source, [(start, stop)], workers=1)]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def checked_block(source: Source, layout: Layout, start: int, stop: int) -> Columns:
    keep_freed_memory()
    columns = source.render(start, stop)
    shape = (stop - start, layout.size, layout.size, layout.channels)
    images = columns["images"]
    if (images.shape, images.dtype) != (shape, np.uint8) or any(len(v) != shape[0] for v in columns.values()):
        raise InputError(
            f"{source.name} rendered {images.dtype} {images.shape}: it must give uint8 {shape}, "
            "and a value for each image in every column"
        )
    return {**columns, "images": np.ascontiguousarray(images)}


def _pieces(
    source: Source, ranges: Sequence[tuple[int, int]], workers: int
) -> Generator[tuple[int, Columns], None, None]:
    """Render the blocks that sorted ranges touch, each once, and yield (where it stops, piece) cut to the ranges."""
    edges = source.block_edges()
    touched = [range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)) for start, stop in ranges]
    blocks = sorted({block for blocks in touched for block in blocks})
    workers = min(workers, len(blocks))
    processes = source.concurrency() == "processes"
    jobs = ((edges[block], edges[block + 1]) for block in blocks)
    rendered = ordered_map(partial(checked_block, source, source.layout()), jobs, workers, processes=processes)
    current, columns = -1, Columns()
    # BLAS rounds differently with more threads, and the workers already fill the cores.
    with source.rendering(), threadpool_limits(1, "blas"), closing(rendered):
        for (start, stop), needed in zip(ranges, touched, strict=True):
            for block in needed:
                if block != current:
                    current, columns = block, next(rendered)
                first = edges[block]
                cut = slice(max(start - first, 0), stop - first)
                yield min(stop, edges[block + 1]), {name: values[cut] for name, values in columns.items()}


def write_shards(source: Source, folder: Path, plan: Manifest, numbers: Sequence[int], workers: int | None) -> None:
    """Render and write some shards of a planned dataset."""
    source = at_stored_precision(source, plan)  # a job's machine may not be like the one that planned
    ranges = [plan.shard_range(number) for number in numbers]
    missing = sum(stop - start for start, stop in ranges)
    pieces = _pieces(source, ranges, workers or available_cores())

    def pieces_until(stop: int) -> Iterator[Columns]:
        for reached, piece in pieces:
            bar.update(len(piece["images"]))
            yield piece
            if reached == stop:
                return

    with (
        progress_bar(plan.layout.count, source.folder_name(), initial=plan.layout.count - missing) as bar,
        closing(pieces),
    ):
        for number, (_, stop) in zip(numbers, ranges, strict=True):
            write_shard(folder, plan, number, pieces_until(stop))


def stored_plan(folder: Path) -> Manifest | None:
    """The dataset, finished or begun, that the folder holds. Anything but a dataset is refused."""
    if not DATASET.claim(folder):
        return None
    if (folder / MANIFEST_NAME).exists():
        return Manifest.load(folder / MANIFEST_NAME)
    return Manifest.load(folder / PLAN_NAME) if any(folder.glob("shard-*.h5")) else None


def _sound_shards(folder: Path, plan: Manifest) -> list[Shard | None]:
    """Each shard's record, or None where it must be written."""

    def if_sound(number: int) -> Shard | None:
        shard = read_receipt(folder, number) or (plan.shards[number] if plan.shards else None)
        return shard if shard and not shard.fault(folder, sha256_once) else None

    return list(ordered_map(if_sound, ((number,) for number in range(plan.shard_count)), available_cores()))


def _require_same_settings(folder: Path, stored: Manifest, wanted: Manifest) -> None:
    DATASET.require_same_job(folder, _settings_in(stored.identity), _settings_in(wanted.identity))


def _require_same_images(source: Source, folder: Path, stored: Manifest, wanted: Manifest, workers: int | None) -> None:
    """Where only the code differs, the images decide."""
    if stored.identity == wanted.identity:
        return
    _require_same_settings(folder, stored, wanted)
    changed = DATASET.other_job(folder, f"the code of {source.name} has changed since, and now gives other images")
    if digest_of(asdict(stored.layout)) != digest_of(asdict(wanted.layout)):
        raise changed
    with progress_bar(stored.layout.count, f"comparing {folder.name} with what the changed code gives") as bar:
        for number, shard in enumerate(_sound_shards(folder, stored)):
            start, stop = stored.shard_range(number)
            with closing(_pieces(source, [(start, stop)], workers or available_cores())) as pieces:
                if shard and not holds(folder, shard, start, (piece for _, piece in pieces)):
                    raise changed
            bar.update(stop - start)


def _is_done(folder: Path, stored: Manifest, wanted: Manifest) -> bool:
    if not stored.shards or stored.identity != wanted.identity or (folder / PLAN_NAME).exists():
        return False
    return tuple(_sound_shards(folder, stored)) == stored.shards


def generate(
    source: Source,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    shard_size: int | None = None,
    writer: ShardWriter = write_shards,
    wait: bool = False,
) -> Dataset:
    """Write a generator's images to the folder `out`, and open it.

    Called again, it finishes an interrupted dataset and rewrites damaged shards, at the shard size first used.
    `writer` does the rendering, here or elsewhere. With `wait`, another writer of `out` is waited for, not refused.
    """
    folder = default_folder(source) if out is None else Path(out)
    if stored := stored_plan(folder):
        source = at_stored_precision(source, stored)
    wanted = plan_dataset(source, shard_size, workers)
    if stored is None:
        require_space(folder, wanted.layout.count * wanted.layout.image_bytes)
    elif _is_done(folder, stored, wanted):
        log.log(logging.DEBUG if wait else logging.INFO, f"{folder} is already done")
        return open_dataset(folder)
    else:
        _require_same_settings(folder, stored, wanted)

    with sole_writer(folder, wait=wait):
        plan = stored_plan(folder) or wanted
        _require_same_images(source, folder, plan, wanted, workers)
        plan = replace(plan, identity=wanted.identity)
        replace(plan, shards=()).save(folder / PLAN_NAME)
        shards = _sound_shards(folder, plan)
        missing = [number for number, shard in enumerate(shards) if shard is None]
        if plan.shards:
            # While it is being repaired, a dataset is an unfinished one.
            for number, shard in enumerate(shards):
                if shard:
                    write_json(receipt_path(folder, number), asdict(shard))
            (folder / MANIFEST_NAME).unlink()
        if missing:
            for note in source.notes():
                log.info(note)
            require_space(folder, sum(len(range(*plan.shard_range(n))) for n in missing) * plan.layout.image_bytes)
            writer(source, folder, plan, missing, workers)
        receipts = [read_receipt(folder, number) for number in range(plan.shard_count)]
        if None in receipts:
            raise InputError(f"{receipts.count(None)} shards of {folder} were not written: run the command again")
        replace(plan, shards=tuple(filter(None, receipts))).save(folder / MANIFEST_NAME)
        for number in range(plan.shard_count):
            receipt_path(folder, number).unlink()
        (folder / PLAN_NAME).unlink()
    return open_dataset(folder)
