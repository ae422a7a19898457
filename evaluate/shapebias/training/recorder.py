"""Write what people read in a run's folder: its measurements, its rows of metrics, its curves and its logs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shapebias.runs.curves import draw_curves, headlines, in_words
from shapebias.runs.measurements import Row
from shapebias.training.monitor import Monitor
from shapebias.training.task import Task
from synthgen.support.errors import InputError
from synthgen.support.progress import log

SECONDS_BETWEEN_DRAWINGS = 60  # each takes about one


class Recorder:
    """For the one process that holds the folder's lock."""

    def __init__(self, task: Task, monitor: Monitor, rows: Sequence[Row]) -> None:
        """`rows` are the checkpoint's. They stand in for a metrics.jsonl that is lost."""
        self.run, self.plan, self.name, self.monitor = task.run, task.plan, task.name, monitor
        with suppress(InputError):
            rows = self.run.metrics() or rows
        self.measurements = monitor.ask(self.run.measurements(rows))
        self._board: Any = None
        self._draws_for_print = task.draws_for_print
        self._next_drawing = time.monotonic() + SECONDS_BETWEEN_DRAWINGS

    def open_board(self, epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._board = SummaryWriter(str(self.run.folder / "tensorboard"), purge_step=epoch)

    def save(self, rows: Sequence[Row]) -> None:
        self.measurements.save(self.run.measurements_path)
        self.run.save_metrics(self.measurements.added_to(rows))

    def draw(self, rows: Sequence[Row]) -> None:
        has_ended = len(rows) > self.plan.epochs
        if not has_ended and (len(rows) < 2 or time.monotonic() < self._next_drawing):
            return
        shown = self.measurements.added_to(rows, self.measurements.latest_keys())
        title = f"{self.plan.network.start.model} on {self.plan.data.name}"
        draw_curves(shown, title, self.run.curves_path)
        if has_ended and self._draws_for_print:
            draw_curves(shown, title, self.run.curves_path.with_suffix(".pdf"))
        self._next_drawing = time.monotonic() + SECONDS_BETWEEN_DRAWINGS

    def catch_up(self, rows: Sequence[Row]) -> None:
        """Bring the measurements into line with the epochs that the run has."""
        self.measurements.discard_after(len(rows) - 1)
        for epoch in self.monitor.catch_up(self.measurements, len(rows)):
            self.save(rows)
            self._tell(rows[epoch])
        self.save(rows)
        self.draw(rows)

    def _tell(self, row: Row) -> Row:
        (shown,) = self.measurements.added_to([row])
        log.info(f"{self.name}: {in_words(shown)}")
        return shown

    def add(self, rows: Sequence[Row], network: Any) -> None:
        """Measure the epoch that has just ended."""
        epoch = len(rows) - 1
        self.monitor.measure(self.measurements, epoch, self.plan.encoder_of(network))
        self.save(rows)
        shown = self._tell(rows[-1])
        if self._board:
            for metric, value in headlines(shown).items():
                self._board.add_scalar(metric.label, value, epoch)

    def close(self) -> None:
        if self._board:
            self._board.close()
