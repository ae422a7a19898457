"""Save and restore a run's state: after an epoch, and inside a long one."""

import time
from collections.abc import Callable

from shapebias.runs.folder import Run
from shapebias.runs.measurements import Row
from shapebias.runs.released import with_named_head
from shapebias.runs.tensors import load_tensors, save_tensors
from shapebias.training.plan import Plan
from shapebias.training.trainer import Trainer
from synthgen.support.devices import random_state, set_random_state
from synthgen.support.errors import InputError
from synthgen.support.files import digest_of
from synthgen.support.progress import log

CHECKPOINT_SHARE = 0.03  # of the time; quick epochs share a checkpoint
LONGEST_UNSAVED_SECONDS = 300
RANDOM_PREFIX = "random/"


class Checkpoints:
    """`rows` has the loss of each epoch so far, from epoch 0. It is saved and restored with the state."""

    def __init__(self, run: Run, plan: Plan, trainer: Trainer) -> None:
        self.run, self.plan, self.trainer = run, plan, trainer
        self.identity = digest_of(plan.identity)
        self.rows: list[Row] = []
        self._next_due = 0.0
        self._last_saved = time.monotonic()

    def restore(self) -> None:
        """Go back to the last epoch that was saved, if any was."""
        run = self.run
        if not run.checkpoint_path.exists():
            if run.weights_path().exists():
                raise InputError(
                    f"{run.checkpoint_path} is gone, so this run can't go on: use --init with another --out"
                )
            return
        state, notes = load_tensors(run.checkpoint_path)
        if notes["identity"] != self.identity:
            raise InputError(f"{run.checkpoint_path} belongs to another run: restore this run's own")
        self.rows = notes["metrics"]
        if (epochs := len(self.rows) - 1) > self.plan.epochs:
            raise InputError(f"{run.folder} already has {epochs} epochs: ask for more, or choose another --out")
        self.trainer.load_state(with_named_head(state))

    def restore_progress(self) -> int:
        """Load what was saved inside a later epoch, if anything, and return the step to go on with."""
        if not self.run.progress_path.exists():
            return 0
        try:
            state, notes = load_tensors(self.run.progress_path)
        except InputError:
            log.warning(f"{self.run.progress_path} is damaged, so its epoch begins again")
            return 0
        epoch = len(notes["metrics"])
        if notes["identity"] != self.identity or not len(self.rows) <= epoch <= self.plan.epochs:
            return 0
        names = [name for name in state if name.startswith(RANDOM_PREFIX)]
        randomness = {name.removeprefix(RANDOM_PREFIX): state.pop(name) for name in names}
        if self.plan.draws_from_torch:
            set_random_state(self.trainer.ranks.device, randomness)
        self.trainer.load_state(state)
        self.trainer.loss_sum.fill_(notes["loss_sum"])
        self.rows = notes["metrics"]
        log.info(f"Going on at step {notes['step']:,} of epoch {epoch}")
        return notes["step"]

    def require_finite(self) -> None:
        if not self.trainer.is_finite():
            raise InputError(
                f"training diverged in epoch {len(self.rows)}, "
                f"and {self.run.folder} keeps its last good checkpoint: lower --lr"
            )

    def save_progress_if_due(self, step: int) -> None:
        """Inside a long epoch, before `step`. The checkpoint of the last whole epoch stays beside it."""
        if time.monotonic() - self._last_saved < LONGEST_UNSAVED_SECONDS:
            return
        self.require_finite()
        trainer = self.trainer
        randomness = {RANDOM_PREFIX + name: state for name, state in random_state(trainer.ranks.device).items()}
        notes = {"identity": self.identity, "metrics": self.rows, "step": step, "loss_sum": float(trainer.loss_sum)}
        save_tensors(self.run.progress_path, trainer.state() | randomness, **notes)
        self._last_saved = time.monotonic()

    def save_weights(self, *, kept: bool = False) -> None:
        epoch = len(self.rows) - 1
        path = self.run.weights_path(epoch if kept else None)
        save_tensors(path, self.trainer.network.state_dict(), epoch=epoch, identity=self.identity)

    def save_if_due(self, before_weights: Callable[[], None]) -> None:
        """After an epoch. The weights come last, since a run that has them counts as done up to there."""
        began, epoch = time.monotonic(), len(self.rows) - 1
        if began < self._next_due and epoch < self.plan.epochs:
            return
        save_tensors(self.run.checkpoint_path, self.trainer.state(), identity=self.identity, metrics=self.rows)
        before_weights()
        self.save_weights()
        self.run.progress_path.unlink(missing_ok=True)
        self._last_saved = time.monotonic()
        if epoch:
            self._next_due = began + min((self._last_saved - began) / CHECKPOINT_SHARE, LONGEST_UNSAVED_SECONDS)
