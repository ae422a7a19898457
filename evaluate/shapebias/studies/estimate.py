"""What a study would run, and roughly how long it would take."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from shapebias.models.build import Architecture
from shapebias.models.names import DEFAULT_MODEL
from shapebias.studies.dispatch import local_devices
from shapebias.studies.state import DONE, Snapshot
from shapebias.studies.study import Cell, DataSpec, Study
from shapebias.training.objectives.registry import objective_named
from synthgen.importing.resolve import importer_of
from synthgen.registry import source_from
from synthgen.shards.reader import is_dataset, open_dataset
from synthgen.support.devices import choose_dtype
from synthgen.support.errors import InputError
from synthgen.support.text import aligned

ASSUMED_COUNT, ASSUMED_SIZE, STIMULI = 100_000, 64, 1200  # Tiny ImageNet's, for data that isn't here yet
SHARE_OF_MATRIX_RATE = {"cpu": 0.9, "cuda": 0.25, "mps": 0.4}
SHORTEST_STEP_SECONDS = 0.002
BASE_CLASSES = 13  # half of Navon's
TIME_UNITS = {"days": 86400, "h": 3600, "min": 60}


@cache
def forward_flops(model: str, size: int, stem: str = "standard") -> int:
    with torch.device("meta"):
        network = Architecture.named(model, size, stem).build().eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, size, size))
    return counter.get_total_flops()


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Floating-point operations a second, in the best of five large products."""
    side = 1536 if device.type == "cpu" else 8192
    matrix, times = torch.randn(side, side, device=device, dtype=dtype), []
    for _ in range(5):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - began)
    return 2 * side**3 / min(times)


def _extent(spec: DataSpec) -> tuple[int, int]:
    """The count and size of a dataset, without making or downloading it."""
    source = spec.table.get("source")
    if source is not None and not Path(source).exists():
        return ASSUMED_COUNT, ASSUMED_SIZE
    try:
        if "generator" in spec.table:
            layout = source_from(spec.table).layout()
        else:
            layout = open_dataset(str(source)).layout if is_dataset(str(source)) else importer_of(str(source)).layout()
    except InputError:
        return ASSUMED_COUNT, ASSUMED_SIZE
    return len(range(*layout.splits.get("train", [layout.count]))), layout.size


def _seconds(cell: Cell, stored_count: int, stored_size: int, rate: float) -> float:
    config, monitoring = cell.config, cell.monitoring
    size = config.size or stored_size
    image_seconds = forward_flops(config.model or DEFAULT_MODEL, size, config.stem) / rate
    view_seconds = image_seconds * ((config.view_size or size) / size) ** 2
    count = min(stored_count, config.images or stored_count)
    if config.shots:
        count = min(count, BASE_CLASSES * config.shots)
    trained = config.epochs * count * (1 if config.equal_steps else config.fraction)
    if config.steps:
        trained = config.steps * config.batch_size
    passes = objective_named(config.objective_name).load().views * (1 if config.freeze else 3)
    training = max(trained * passes * view_seconds, trained / config.batch_size * SHORTEST_STEP_SECONDS)
    probed = min(ASSUMED_COUNT * 1.1, 2 * (monitoring.probe_images or ASSUMED_COUNT)) if monitoring.downstream else 0
    measured = (config.epochs // monitoring.eval_every + 1) * (STIMULI + probed)
    return training + measured * image_seconds


def duration(seconds: float) -> str:
    for unit, length in TIME_UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def dry_run(study: Study, only: Sequence[str] = (), *, controls: bool = False, devices: str = "auto") -> str:
    """A table of the distinct runs. Times come from each model's operation count and this device's matrix rate."""
    places = local_devices(devices)
    device = torch.device(places[0])
    rate = matrix_rate(device, choose_dtype(device)) * SHARE_OF_MATRIX_RATE[device.type]
    rate /= places.count(places[0])  # the product had the whole of a device that these runs share
    snapshot = Snapshot(study, study.chosen(only, controls=controls), keeps_copies=False)
    extent_of = cache(lambda name: _extent(study.datasets[name]))
    seconds: dict[str, float] = {}
    for record in (record for group in snapshot.records.values() for record in group):
        cell = record.cell
        needed = 0 if record.state == DONE else _seconds(cell, *extent_of(cell.data), rate)
        seconds[cell.run_key] = max(needed, seconds.get(cell.run_key, 0))
    runs = snapshot.distinct_runs()
    changes = Counter(change for run in runs for change in run.cell.changes())
    shared = [change for change, count in changes.items() if count == len(runs) > 1]
    rows = [[run.cell.describe(shared), run.state, duration(seconds[run.cell.run_key])] for run in runs]
    left = duration(sum(seconds.values()) / len(places))
    total = f"{len(rows)} runs. Those left take roughly {left} on {', '.join(places)}"
    lines = [
        aligned([["run", "state", "time"], *rows]),
        f"Every run also has {' '.join(shared)}" if shared else "",
        f"{total}, not counting the making of datasets.",
    ]
    return "\n".join(filter(None, lines))
