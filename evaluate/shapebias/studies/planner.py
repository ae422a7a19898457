"""Resolve a study's cells to entries of its index, and to tasks. Cells that are the same run get the same folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from shapebias.data.shelf import Shelf
from shapebias.evaluation.baselines import baselines
from shapebias.evaluation.instruments import StimuliInstrument
from shapebias.measures.values import to_json
from shapebias.runs.folder import Run
from shapebias.studies.datasets import Supply
from shapebias.studies.index import Entry, Index, Sample
from shapebias.studies.inputs import Inputs
from shapebias.studies.inspections import INSPECTIONS
from shapebias.studies.study import Cell
from shapebias.training.config import Execution
from shapebias.training.monitor import Monitor, instruments_of
from shapebias.training.plan import Plan
from shapebias.training.task import Task, as_stored
from synthgen.shards.reader import open_dataset
from synthgen.support.errors import InputError
from synthgen.tools.sheets import sample_sheet, save_image

SAMPLE_IMAGES = 8
PICTURE_ENDINGS = (".png", ".pdf")


class Planner:
    def __init__(self, inputs: Inputs, index: Index, supply: Supply, execution: Execution, device: str) -> None:
        self.inputs, self.index, self.supply, self.execution, self.device = inputs, index, supply, execution, device
        self.folder, self.shelf = inputs.study.folder, Shelf()
        self.tasks: dict[str, Task] = {}  # by their entries' folders
        self._plans: dict[str, Plan] = {}
        self._with_baselines: set[str] = set()

    def _run_folder(self, plan: Plan) -> Path:
        return (self.folder / "runs" / f"{plan.short_name()}-{plan.epochs}ep").absolute()

    def _keep_sample(self, name: str, plan: Plan) -> None:
        stamp = self.inputs.stamp(name).checksum
        path = self.folder / "samples" / f"{stamp}.png"
        if stamp not in self.index.datasets or not path.exists():
            dataset = open_dataset(plan.data.images.folder, "all")
            save_image(sample_sheet(dataset, SAMPLE_IMAGES, SAMPLE_IMAGES), path)
            self.index.datasets[stamp] = Sample(len(dataset), dataset.layout.size)

    def _keep_baselines(self, instrument: StimuliInstrument) -> None:
        stimuli = instrument.stimuli
        if (checksum := str(stimuli.facts.pixels_checksum)) not in self._with_baselines:
            self._with_baselines.add(checksum)
            self.index.baselines[checksum] = to_json(baselines(stimuli.cues, instrument.k, stimuli, None, "cpu"))

    def _plan(self, cell: Cell) -> Plan:
        if cell.run_key not in self._plans:
            plan = Plan.of(self.supply.locate(cell.data), cell.config, self.shelf)
            self._plans[cell.run_key] = as_stored(plan, self._run_folder)
            self._keep_sample(cell.data, plan)
        return self._plans[cell.run_key]

    def add_run(self, cell: Cell) -> Entry:
        plan, asked = self._plan(cell), cell.monitoring
        located: dict[str, Any] = {key: self.supply.locate(name) for key, name in asked.datasets().items()}
        monitoring = replace(asked, **located)
        instruments = instruments_of(plan, monitoring, self.shelf)
        for instrument in instruments.values():
            if isinstance(instrument, StimuliInstrument):
                self._keep_baselines(instrument)
        run = Run(self._run_folder(plan))
        folder = f"runs/{run.folder.name}"
        task = self.tasks.get(folder, Task(plan, run, (), self.execution, cell.data, draws_for_print=False))
        self.tasks[folder] = replace(task, monitorings=(*task.monitorings, monitoring))
        return Entry(folder, measurements=list(instruments))

    def inspect(self, cell: Cell, inspection: str) -> Entry:
        key = self.inputs.key(cell)
        stem = f"{inspection}/{key}"
        pictures = [self.folder / f"{stem}{ending}" for ending in PICTURE_ENDINGS]
        stored = self.index.runs.get(key)
        if stored and stored.values and all(map(Path.exists, pictures)):
            return stored
        values = INSPECTIONS[inspection].run(cell.config, self.supply.locate(cell.data), self.device, pictures)
        return Entry(stem, values=values)

    def has_work(self, task: Task) -> bool:
        if not task.run.is_finished(task.plan.epochs):
            return True
        monitor = Monitor(task, self.shelf, self.device)
        try:
            return any(monitor.can_add(monitor.ask(task.run.measurements()), task.plan.epochs + 1))
        except InputError:  # the task will name the damage
            return True
