"""Train one run, or several on one device."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from shapebias.data.shelf import Shelf
from shapebias.runs.folder import Run
from shapebias.training.config import Job
from shapebias.training.loop import steps_of
from shapebias.training.ranks import Ranks
from shapebias.training.sharing import fitting_groups, memory_needed, take_turns
from shapebias.training.task import Task
from synthgen.support.devices import choose_dtype
from synthgen.support.errors import InputError, is_out_of_memory
from synthgen.support.files import PathLike
from synthgen.support.progress import log


def _groups(tasks: Mapping[int, Task], device: torch.device) -> list[list[int]]:
    """The random state is shared, so a run that draws from it goes alone."""
    alone = [[index] for index, task in tasks.items() if task.plan.draws_from_torch]
    sharing = {index: task for index, task in tasks.items() if not task.plan.draws_from_torch}
    if device.type != "cuda" or len(sharing) < 2:
        return [list(sharing), *alone] if sharing else alone
    free = torch.cuda.mem_get_info(device)[0]
    needs = {
        index: memory_needed(task.plan, choose_dtype(device, task.execution.precision), free)
        for index, task in sharing.items()
    }
    return [*fitting_groups(needs, free), *alone]


def run_tasks(tasks: Mapping[int, Task], ranks: Ranks, shelf: Shelf, *, wait: bool) -> dict[int, Exception]:
    """As many at once as fit. Returns the errors of those that failed."""
    errors, groups = {}, _groups(tasks, ranks.device)
    while groups:
        group = groups.pop(0)
        failed = take_turns({index: steps_of(tasks[index], ranks, shelf, wait) for index in group}, ranks.device)
        for index, error in failed.items():
            if len(group) > 1 and is_out_of_memory(error):
                log.warning(f"{tasks[index].name} ran out of memory beside other runs, and will go on alone")
                groups.append([index])
            else:
                errors[index] = error
    return errors


def train_together(jobs: Sequence[Job], *, wait: bool = False) -> list[Run | Exception]:
    """Train several runs on the first job's device. Each gives its run, or the error that stopped it alone.

    With `wait`, a run that another process is writing is waited for, not refused.
    """
    ranks, shelf = Ranks.join(jobs[0].execution.device), Shelf()
    tasks: dict[int, Task] = {}
    errors: dict[int, Exception] = {}
    for index, job in enumerate(jobs):
        try:
            task = Task.of(job, shelf)
            if any(other.run.folder.resolve() == task.run.folder.resolve() for other in tasks.values()):
                raise InputError(f"two jobs write to {task.run.folder}: give each its own")
            tasks[index] = task
        except (InputError, OSError) as error:
            errors[index] = error
    errors |= run_tasks(tasks, ranks, shelf, wait=wait)
    return [errors[index] if index in errors else tasks[index].run for index in range(len(jobs))]


def train(data: Any, out: PathLike | None = None, **settings: Any) -> Run:
    """Train on a dataset, an image folder, an archive or a name. Called again, it resumes, and measures what is new.

    The settings are the fields of `TrainConfig`, `Monitoring` and `Execution`.
    """
    (result,) = train_together([Job.of(data, out, **settings)])
    if isinstance(result, Exception):
        raise result
    return result
