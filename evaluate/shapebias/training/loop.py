"""The training loop. Pre-training, fine-tuning, linear classifiers and the learning experiments are configs of it."""

import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import torch
from tqdm import tqdm

from shapebias.data.shelf import Shelf
from shapebias.runs.measurements import Row
from shapebias.training.checkpoints import Checkpoints
from shapebias.training.monitor import Monitor
from shapebias.training.ranks import Ranks
from shapebias.training.recorder import Recorder
from shapebias.training.sharing import Steps
from shapebias.training.task import Task
from shapebias.training.trainer import Trainer
from synthgen.support.devices import described, dtype_name
from synthgen.support.errors import require_extra
from synthgen.support.files import sole_writer
from synthgen.support.progress import log, progress_bar


def _seed_dropout(trainer: Trainer, epoch: int, step: int) -> None:
    """Once in an epoch. Ranks do it at each step, since a checkpoint holds only the leader's random state."""
    if not trainer.plan.draws_from_torch or (step and trainer.ranks.count == 1):
        return
    key = [trainer.plan.seed, 2, epoch, trainer.ranks.rank]
    torch.manual_seed(np.random.default_rng([*key, step] if step else key).integers(2**63))


def _epoch(trainer: Trainer, checkpoints: Checkpoints, first_step: int, bar: tqdm) -> Generator[None, None, Row]:
    epoch, data, began = len(checkpoints.rows), trainer.plan.data, time.perf_counter()
    for step in trainer.feed.steps(epoch, first_step):
        if trainer.ranks.leads and step > first_step:
            checkpoints.save_progress_if_due(step)
        _seed_dropout(trainer, epoch, step)
        trainer.step()
        bar.update(data.batch_size)
        yield
    checkpoints.require_finite()
    rate = (data.steps_per_epoch - first_step) * data.batch_size / (time.perf_counter() - began)
    return {"epoch": epoch, "loss": trainer.take_loss(), "images_per_second": round(rate, 1)}


def _epochs(
    task: Task, trainer: Trainer, checkpoints: Checkpoints, recorder: Recorder | None, first_step: int
) -> Steps:
    plan, rows = task.plan, checkpoints.rows
    total = plan.steps * plan.data.batch_size
    done = (max(0, len(rows) - 1) * plan.data.steps_per_epoch + first_step) * plan.data.batch_size
    quiet = {} if recorder else {"disable": True}
    with progress_bar(total, task.name, initial=done, **quiet) as bar:
        for epoch in range(len(rows), plan.epochs + 1):
            row: Row = {"epoch": 0, "loss": None}
            if epoch:
                row = yield from _epoch(trainer, checkpoints, first_step, bar)
                first_step = 0
            rows.append(row)
            if recorder:
                recorder.add(rows, trainer.network)
                if any(asker.keep_every and epoch % asker.keep_every == 0 for asker in task.monitorings):
                    checkpoints.save_weights(kept=True)
                checkpoints.save_if_due(partial(recorder.draw, rows))
                if not epoch:
                    bar.unpause()  # measuring the start would count as the time of the first step


def _begin_record(task: Task, trainer: Trainer, checkpoints: Checkpoints, monitor: Monitor) -> Recorder:
    run, ranks = task.run, trainer.ranks
    recorder = Recorder(task, monitor, checkpoints.rows)
    if checkpoints.rows:
        log.info(f"{task.name}: resuming after epoch {len(checkpoints.rows) - 1}")
        recorder.save(checkpoints.rows)  # first, since a released run's rows are read by its stored config
        checkpoints.save_weights()
    execution = {"device": ranks.device.type, "ranks": ranks.count, "precision": dtype_name(trainer.dtype)}
    run.save_config(task.plan.record() | {"monitoring": task.monitorings[-1].to_dict(), "execution": execution})
    log.info(f"{task.name}: training {described(ranks.device, trainer.dtype)}")
    return recorder


def _measure_finished(task: Task, monitor: Monitor, wait: bool) -> None:
    run, rows = task.run, task.run.metrics()
    measurements = monitor.ask(run.measurements(rows))
    if not any(monitor.can_add(measurements, len(rows))) and measurements.added_to(rows) == rows:
        log.info(f"{task.name} is already done")
        return
    with sole_writer(run.folder, wait=wait):
        rows = run.metrics()
        Recorder(task, monitor, rows).catch_up(rows)


def steps_of(task: Task, ranks: Ranks, shelf: Shelf, wait: bool) -> Steps:
    """Train one run, and yield after each step is queued, so that several can take turns."""
    plan, run = task.plan, task.run
    task.refuse_other_run()
    if wants_board := any(asker.tensorboard for asker in task.monitorings):
        require_extra("tensorboard", "tensorboard", "--tensorboard")
    monitor = Monitor(task, shelf, str(ranks.device)) if ranks.leads else None
    if run.is_finished(plan.epochs):
        if monitor:
            _measure_finished(task, monitor, wait)
        return
    network = plan.blank_network() if run.checkpoint_path.exists() else plan.initial_network()
    with ExitStack() as stack:
        if ranks.leads:
            stack.enter_context(sole_writer(run.folder, wait=wait))
            task.refuse_other_run()
        trainer = Trainer(plan, network, task.execution, ranks)
        checkpoints = Checkpoints(run, plan, trainer)
        checkpoints.restore()
        ranks.wait()
        recorder = None
        if monitor:
            recorder = stack.enter_context(closing(_begin_record(task, trainer, checkpoints, monitor)))
        first_step = checkpoints.restore_progress()
        if recorder:
            recorder.catch_up(checkpoints.rows)
            if wants_board:
                recorder.open_board(len(checkpoints.rows))
        yield from _epochs(task, trainer, checkpoints, recorder, first_step)
