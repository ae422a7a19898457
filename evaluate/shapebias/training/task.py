"""A planned run in its folder, with all that is to be measured on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shapebias.data.shelf import Shelf
from shapebias.runs.folder import Run
from shapebias.runs.released import decays_every_parameter, released_identity
from shapebias.training.config import Execution, Job, Monitoring
from shapebias.training.plan import Plan
from synthgen.support.outputs import RUN
from synthgen.support.progress import log
from synthgen.support.text import slug


def as_stored(plan: Plan, folder_of: Callable[[Plan], Path]) -> Plan:
    """A run that release 0.1.0 began goes on as it began, and is not trained again."""
    earlier = replace(plan, identity=released_identity(plan.identity))
    if earlier.identity == plan.identity:
        return plan
    folder = folder_of(earlier)
    if not RUN.is_at(folder) or Run(folder).config["identity"] != earlier.identity:
        return plan
    if decays_every_parameter(earlier.identity):
        log.warning(
            f"{folder} was begun with weight decay on norms and biases too, and keeps it: delete it to spare them"
        )
        return replace(earlier, optimiser=replace(plan.optimiser, decay_all=True))
    return earlier


@dataclass(frozen=True)
class Task:
    plan: Plan
    run: Run
    monitorings: tuple[Monitoring, ...]  # one for each experiment that shares the run
    execution: Execution
    data_name: str = ""  # a study's own, where the folder's says little
    draws_for_print: bool = True  # a study leaves that to its report

    @property
    def name(self) -> str:
        """For progress and messages."""
        plan = self.plan
        settings, label = plan.settings, plan.settings["label"]
        parts = [self.data_name or plan.data.name, plan.network.start.model]
        parts.append(f"{label} labels, fold {settings['fold']}" if label else plan.objective.name)
        if settings["fraction"] < 1:
            share = f"{settings['fraction']:.0%} of the data"
            parts.append(f"{share} at equal steps" if settings["equal_steps"] else share)
        return ", ".join([*parts, f"seed {plan.seed}"])

    @classmethod
    def of(cls, job: Job, shelf: Shelf) -> Self:
        def folder_of(plan: Plan) -> Path:
            return Path(job.out or Path("runs", f"{slug(plan.data.name)}-{plan.short_name()}"))

        plan = as_stored(Plan.of(job.data, job.config, shelf), folder_of)
        return cls(plan, Run(folder_of(plan)), (job.monitoring,), job.execution)

    def refuse_other_run(self) -> None:
        if RUN.claim(self.run.folder):
            RUN.require_same_job(self.run.folder, Run(self.run.folder).config["identity"], self.plan.identity)
