"""The training loop. Pre-training, fine-tuning, linear classifiers and the learning experiments are configs of it."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shapebias.runs import Run
from shapebias.training.config import Job
from shapebias.training.monitor import Monitor
from shapebias.training.plan import Plan
from shapebias.training.ranks import Ranks
from shapebias.training.recorder import Recorder, refuse_other_run
from shapebias.training.trainer import Trainer
from synthgen.errors import InputError
from synthgen.files import PathLike, sole_writer
from synthgen.progress import log, progress_bar
from synthgen.text import slug

Steps = Generator[None, None, None]


def _epochs(trainer: Trainer, monitor: Monitor | None, recorder: Recorder) -> Steps:
    plan, first = trainer.plan, len(recorder.rows)
    images = plan.steps_per_epoch * plan.batch_size
    quiet = {} if monitor else {"disable": True}
    with progress_bar(
        plan.config.epochs * images, recorder.run.folder.name, initial=max(0, first - 1) * images, **quiet
    ) as bar:
        for epoch in range(first, plan.config.epochs + 1):
            row: dict[str, Any] = {"epoch": epoch, "loss": None}
            if epoch:
                if plan.draws_from_torch:
                    torch.manual_seed(
                        np.random.default_rng([plan.config.seed, 2, epoch, trainer.ranks.rank]).integers(2**63)
                    )
                began = time.perf_counter()
                for _ in trainer.feed.steps(epoch):
                    trainer.step()
                    bar.update(plan.batch_size)
                    yield
                row |= {
                    "loss": trainer.take_loss(),
                    "images_per_second": round(images / (time.perf_counter() - began), 1),
                }
                if not math.isfinite(row["loss"]):
                    raise InputError(
                        f"training diverged in epoch {epoch}, "
                        f"and {recorder.run.folder} keeps its last good checkpoint: lower --lr"
                    )
            if monitor:
                recorder.add(row | monitor.measure(recorder.run, epoch), trainer)


def _steps(job: Job, plan: Plan, run: Run, ranks: Ranks, wait: bool) -> Steps:
    """Train one run, and yield after each step is queued, so that several can take turns."""
    refuse_other_run(run, plan)
    with ExitStack() as stack:
        recorder = stack.enter_context(closing(Recorder(run, plan, job.monitoring)))
        if recorder.is_finished():
            log.info(f"{run.folder} is already done")
            return
        resumes = run.checkpoint_path.exists()
        network = plan.architecture.build(len(plan.selection.classes)) if resumes else plan.initial_network()
        monitor = Monitor(plan, job.monitoring, network, str(ranks.device)) if ranks.leads else None
        trainer = Trainer(plan, network, job.execution, ranks)
        if ranks.leads:
            stack.enter_context(sole_writer(run.folder, wait=wait))
            refuse_other_run(run, plan)
        if state := recorder.restore():
            trainer.load_state(state)
        del state
        ranks.wait()
        if ranks.leads:
            recorder.begin(trainer)
        yield from _epochs(trainer, monitor, recorder)


def _take_turns(runs: dict[int, Steps], device: torch.device) -> dict[int, Exception]:
    """On CUDA each run has a stream, so the kernels of one fill the gaps of another."""
    on_cuda = device.type == "cuda"
    streams = {index: torch.cuda.Stream(device) for index in runs if on_cuda}
    errors = {}
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if on_cuda else []))
        if on_cuda:
            stack.enter_context(torch.cuda.device(device))
            stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = True
        for steps in runs.values():
            stack.enter_context(closing(steps))
        while runs:
            for index, steps in list(runs.items()):
                try:
                    with torch.cuda.stream(streams[index]) if on_cuda else ExitStack():
                        next(steps)
                except Exception as error:
                    del runs[index]
                    if not isinstance(error, StopIteration):
                        errors[index] = error
    return errors


def train_together(jobs: Sequence[Job], *, wait: bool = False) -> list[Run | Exception]:
    """Train several runs at once on the first job's device. Each gives its run, or the error that stopped it alone.

    With `wait`, a run that another process is writing is waited for, not refused.
    """
    ranks = Ranks.join(jobs[0].execution.device)
    results: dict[int, Run | Exception] = {}
    groups: list[dict[int, Steps]] = [{}]
    for index, job in enumerate(jobs):
        try:
            plan = Plan.of(job)
            run = Run(job.out or Path("runs", f"{slug(plan.data_name)}-{plan.short_name()}"))
            if any(
                isinstance(other, Run) and other.folder.resolve() == run.folder.resolve() for other in results.values()
            ):
                raise InputError(f"two jobs write to {run.folder}: give each its own")
        except (InputError, OSError) as error:
            results[index] = error
            continue
        results[index], steps = run, _steps(job, plan, run, ranks, wait)
        if plan.draws_from_torch:  # the random state is shared, so such a run goes alone
            groups.append({index: steps})
        else:
            groups[0][index] = steps
    for group in groups:
        results.update(_take_turns(group, ranks.device))
    return list(results.values())


def train(data: Any, out: PathLike | None = None, **settings: Any) -> Run:
    """Train on a dataset, an image folder, an archive or a name. Called again, it resumes.

    The settings are the fields of `TrainConfig`, `Monitoring` and `Execution`.
    """
    (result,) = train_together([Job.of(data, out, **settings)])
    if isinstance(result, Exception):
        raise result
    return result
