"""Train a study's runs: here, on every local GPU, or as a Slurm array."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue

import torch

from shapebias.data.shelf import Shelf
from shapebias.measures.table import MEASURES, Measure, outside_measures
from shapebias.training.ranks import Ranks
from shapebias.training.task import Task
from shapebias.training.train import run_tasks
from synthgen.slurm import MOST_JOBS, Slurm
from synthgen.support.devices import choose_device
from synthgen.support.errors import InputError
from synthgen.support.parallel import Processes, available_cores
from synthgen.support.progress import log

RUNS_ON_A_GPU = 4
SMALL_STEP_PIXELS = 64 * 64**2  # such steps can't fill a GPU
EACH_CORE, BYTES_FOR_A_CORE = "cpu:all", 3 * 2**30

Errors = list[str]  # of each task; empty where it ended well


def error_line(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, InputError | OSError) else repr(error)).split())[:600]


def local_devices(names: str) -> list[str]:
    """`auto` is every GPU, or else the one device that there is. `cpu:all` is each core, as far as memory goes."""
    if names == EACH_CORE:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return ["cpu"] * max(1, min(available_cores(), memory // BYTES_FOR_A_CORE))
    if names == "auto" and choose_device().type == "cuda":
        names = ",".join(f"cuda:{index}" for index in range(torch.cuda.device_count()))
    return [str(choose_device(name.strip())) for name in names.split(",")]


def _train(tasks: Sequence[Task], device: str, shelf: Shelf) -> Errors:
    errors = run_tasks(dict(enumerate(tasks)), Ranks.join(device), shelf, wait=True)
    return [error_line(errors[index]) if index in errors else "" for index in range(len(tasks))]


@cache
def _worker_shelf() -> Shelf:
    """Set a process up, for all the runs that it gets."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    return Shelf()


def _train_in_worker(tasks: Sequence[Task], device: str, measures: Sequence[Measure]) -> Errors:
    MEASURES.update({measure.name: measure for measure in measures})
    return _train(tasks, device, _worker_shelf())


class _Worker:
    """A device's process. It is replaced after any failure, which may have left a GPU unusable from it."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._process: Processes | None = None

    def train(self, group: list[Task]) -> Errors:
        self._process = self._process or Processes(_train_in_worker, 1)
        try:
            errors = self._process.submit(group, self.device, outside_measures()).result()
        except Exception as error:  # the process died, as when it runs out of memory
            errors = [error_line(error)] * len(group)
        if any(errors):
            self.close()
        return errors

    def close(self) -> None:
        if self._process:
            self._process.shutdown()
            self._process = None


def _is_small(task: Task) -> bool:
    return task.plan.step_pixels <= SMALL_STEP_PIXELS


@dataclass(frozen=True)
class Machines:
    devices: list[str]  # under Slurm, the one that each job asks for
    slurm: Slurm | None
    together: int | None

    def groups(self, tasks: Sequence[Task]) -> list[list[Task]]:
        """Small runs share a device, unless that would leave another one idle."""
        has_gpus = "gpu" in str(self.slurm.options) if self.slurm else self.devices[0].startswith("cuda")
        small = list(filter(_is_small, tasks))
        most = self.together or (RUNS_ON_A_GPU if has_gpus else 1)
        size = max(1, min(most, -(-len(small) // len(self.devices))))
        shared = [small[start : start + size] for start in range(0, len(small), size)]
        return shared + [[task] for task in tasks if not _is_small(task)]

    def train(self, groups: list[list[Task]], shelf: Shelf) -> Iterator[Errors]:
        if self.slurm:
            return self._on_slurm(groups, self.slurm)
        if len(self.devices) > 1:
            return self._in_processes(groups)
        return (_train(group, self.devices[0], shelf) for group in groups)

    def _in_processes(self, groups: list[list[Task]]) -> Iterator[Errors]:
        """Each group goes to the next device that is free."""
        free: SimpleQueue[_Worker] = SimpleQueue()

        def on_a_free_device(group: list[Task]) -> Errors:
            worker = free.get()
            try:
                return worker.train(group)
            finally:
                free.put(worker)

        with ExitStack() as stack:
            for device in self.devices:
                free.put(stack.enter_context(closing(_Worker(device))))
            yield from stack.enter_context(ThreadPoolExecutor(len(self.devices))).map(on_a_free_device, groups)

    def _on_slurm(self, groups: list[list[Task]], slurm: Slurm) -> Iterator[Errors]:
        for start in range(0, len(groups), MOST_JOBS):
            array = groups[start : start + MOST_JOBS]
            results = slurm.map(_train_in_worker, [(group, self.devices[0], outside_measures()) for group in array])
            for group, result in zip(array, results, strict=True):
                yield [str(result)] * len(group) if isinstance(result, InputError) else result
