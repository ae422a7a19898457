"""Train a study's runs: here, on every local GPU, or as a Slurm array."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
from synthgen.support.parallel import ordered_map
from synthgen.support.progress import log

RUNS_ON_A_GPU = 4
SMALL_STEP_PIXELS = 64 * 64**2  # such steps can't fill a GPU

Errors = list[str]  # of each task; empty where it ended well


def error_line(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, InputError | OSError) else repr(error)).split())[:600]


def local_devices(names: str) -> list[str]:
    """`auto` is every GPU, or else the one device that there is."""
    if names == "auto" and choose_device().type == "cuda":
        names = ",".join(f"cuda:{index}" for index in range(torch.cuda.device_count()))
    return [str(choose_device(name.strip())) for name in names.split(",")]


def _train(tasks: Sequence[Task], device: str, shelf: Shelf) -> Errors:
    errors = run_tasks(dict(enumerate(tasks)), Ranks.join(device), shelf, wait=True)
    return [error_line(errors[index]) if index in errors else "" for index in range(len(tasks))]


def _train_in_worker(tasks: Sequence[Task], device: str, measures: Sequence[Measure]) -> Errors:
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    MEASURES.update({measure.name: measure for measure in measures})
    return _train(tasks, device, Shelf())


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
        """Each group gets a process of its own, on the next device that is free."""
        free: SimpleQueue[str] = SimpleQueue()
        for device in self.devices:
            free.put(device)

        def in_a_process(group: list[Task]) -> Errors:
            device = free.get()
            try:
                (errors,) = ordered_map(_train_in_worker, [(group, device, outside_measures())], 1, processes=True)
                return errors
            except Exception as error:  # the process died, as when it runs out of memory
                return [error_line(error)] * len(group)
            finally:
                free.put(device)

        with ThreadPoolExecutor(len(self.devices)) as pool:
            yield from pool.map(in_a_process, groups)

    def _on_slurm(self, groups: list[list[Task]], slurm: Slurm) -> Iterator[Errors]:
        for start in range(0, len(groups), MOST_JOBS):
            array = groups[start : start + MOST_JOBS]
            results = slurm.map(_train_in_worker, [(group, self.devices[0], outside_measures()) for group in array])
            for group, result in zip(array, results, strict=True):
                yield [str(result)] * len(group) if isinstance(result, InputError) else result
