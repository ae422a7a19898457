"""Run a study: make what its chosen experiments lack."""

from collections.abc import Sequence
from typing import Any

from shapebias.studies.config import Sharing
from shapebias.studies.datasets import Supply
from shapebias.studies.dispatch import Machines, error_line, local_devices
from shapebias.studies.index import INDEX_NAME, Entry, Index
from shapebias.studies.inputs import Inputs
from shapebias.studies.planner import Planner
from shapebias.studies.released import released_entry
from shapebias.studies.state import Snapshot
from shapebias.studies.study import Cell, Study, distinct_cells
from shapebias.training.config import Execution
from shapebias.training.task import Task
from synthgen.slurm import Slurm
from synthgen.support.errors import InputError
from synthgen.support.files import sole_writer
from synthgen.support.outputs import STUDY
from synthgen.support.progress import log


def _cells_to_resolve(study: Study, chosen: list[Cell], released: dict[str, Any]) -> list[Cell]:
    """Also the cells that share a chosen run, which can be measured at every epoch only while it trains.

    And those of a released index, which is about to be replaced.
    """
    runs = {cell.run_key for cell in chosen}
    every = distinct_cells(study.experiments.values())
    others = [cell for cell in every if cell.run_key in runs or released_entry(released, study, cell)]
    return list(dict.fromkeys([*chosen, *others]))


def _resolve(planner: Planner, cells: list[Cell], chosen: set[Cell], *, datasets_only: bool) -> None:
    for cell in cells:
        key = planner.inputs.key(cell)
        try:
            if cell.inspection is None:
                planner.index.runs[key] = planner.add_run(cell)
            elif datasets_only:
                planner.supply.locate(cell.data)
            else:
                planner.index.runs[key] = planner.inspect(cell, cell.inspection)
        except (InputError, OSError) as error:
            if cell in chosen:
                planner.index.runs[key] = Entry(error=error_line(error))
    checksums = planner.index.checksums | planner.inputs.checksums
    planner.index.checksums = {place: checksum for place, checksum in checksums.items() if checksum}


def _turn(task: Task) -> tuple[int, int]:
    """Every figure can be drawn once the first seed has ended. Long runs go first, so that no device waits for one."""
    return task.plan.seed, -task.plan.steps * task.plan.step_pixels


def _train(planner: Planner, chosen: list[Cell], machines: Machines) -> None:
    entries = [planner.index.runs[planner.inputs.key(cell)] for cell in chosen]
    tasks = [
        planner.tasks[folder] for folder in dict.fromkeys(entry.folder for entry in entries) if folder in planner.tasks
    ]
    waiting = list(filter(planner.has_work, tasks))
    waiting.sort(key=_turn)
    groups, ended = sorted(machines.groups(waiting), key=lambda group: _turn(group[0])), 0
    for group, errors in zip(groups, machines.train(groups, planner.shelf), strict=True):
        error_of = {f"runs/{task.run.folder.name}": error for task, error in zip(group, errors, strict=True)}
        for entry in entries:
            entry.error = error_of.get(entry.folder, entry.error)
        planner.index.save(planner.folder)
        ended += len(group)
        log.info(f"{planner.folder}: {ended} of {len(waiting)} runs have ended")


def run_study(
    study: Study,
    only: Sequence[str] = (),
    *,
    controls: bool = False,
    datasets_only: bool = False,
    devices: str = "auto",
    together: int | None = None,
    slurm: Slurm | None = None,
    **execution: Any,
) -> dict[str, Any]:
    """Make what is missing, and return the status. Nothing that fails stops anything else.

    `together` small runs share a device at once: by default 4 on CUDA, and 1 elsewhere.
    """
    experiments, settings = study.chosen(only, controls=controls), Execution.from_dict(execution)
    machines = Machines([devices] if slurm else local_devices(devices), slurm, Sharing(together=together).together)
    STUDY.claim(study.folder)
    with sole_writer(study.folder):
        index, released = Index.load(study.folder)
        if not (study.folder / INDEX_NAME).exists():
            index.save(study.folder)  # it marks the folder as ours
        index.copies = study.absolute_copies()
        supply = Supply(study, slurm, machines.devices[0], settings.precision)
        planner = Planner(Inputs(study, {}), index, supply, settings, "auto" if slurm else machines.devices[0])
        chosen = distinct_cells(experiments.values())
        _resolve(planner, _cells_to_resolve(study, chosen, released), set(chosen), datasets_only=datasets_only)
        index.save(study.folder)
        if not datasets_only:
            _train(planner, chosen, machines)
    return Snapshot(study, experiments).status()
