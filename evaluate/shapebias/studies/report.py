"""A study's report: one self-contained page, with each figure as PNG and PDF and each experiment as CSV beside it."""

import base64
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from shapebias.evaluation.table_files import Line, Quantity, Table, write_every_format
from shapebias.measures.knn import RULES
from shapebias.measures.table import MEASURES
from shapebias.measures.trends import rank_correlation
from shapebias.studies import captions, tables
from shapebias.studies.figures import Figures, Picture
from shapebias.studies.findings import findings
from shapebias.studies.papers import benarous
from shapebias.studies.state import DONE, Record, Snapshot, failure_lines
from shapebias.studies.study import Experiment, ExperimentHeading, Study
from synthgen.support.errors import InputError
from synthgen.support.files import write_bytes, write_csv
from synthgen.support.looks import looks_of
from synthgen.support.outputs import STUDY
from synthgen.support.text import number, printable, slug
from synthgen.support.version import VERSION

PAGE_NAME = "index.html"
SUMMARY = "At the last epoch: the mean ± deviation over seeds and folds, or one run. Any brackets hold 95% intervals."
RANDOM_START = "Before training, a model's own classifier is random, unless its starting weights had these classes."


@dataclass(frozen=True)
class Section:
    heading: ExperimentHeading
    stem: str
    caption: str
    pictures: list[Picture]
    findings: list[str]
    summary: Table


def _embedded(path: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def _linked_files(page: str) -> set[str]:
    """Every file that a report wrote beside its page."""
    return set(re.findall(r'<a href="([\w-]+(?:\.table)?\.(?:png|pdf|csv|tex|md))">', page))


def _legend(experiment: Experiment) -> str:
    has_classifier = any(cell.config.uses_labels for cell in experiment.cells)
    return f"{SUMMARY} {RANDOM_START}" if has_classifier else SUMMARY


def _correlation(points: dict[str, list[tuple[float, float]]]) -> Iterator[str]:
    if points:
        over_runs = rank_correlation(*np.concatenate(list(points.values())).T.tolist())
        over_data = rank_correlation(*np.transpose([np.mean(pairs, 0) for pairs in points.values()]).tolist())
        yield (
            f"The rank correlation of converged K-NN bias with the converged probe is {number(over_data, '.2f')} "
            f"over the {len(points)} datasets' means, and {number(over_runs, '.2f')} over the runs."
        )


class _Report:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.study = snapshot, snapshot.study
        self.folder, self.labels = self.study.folder / "report", self.study.labels
        self.looks = looks_of(self.study.datasets)

    def _copied_pictures(self, records: list[Record], stem: str) -> Iterator[Picture]:
        for place, record in enumerate(records, 1):
            if record.state == DONE:
                for ending in (".pdf", ".png"):
                    copy = self.folder / f"{stem}-{place}{ending}"
                    shutil.copyfile(self.study.folder / f"{record.folder}{ending}", copy)
                yield Picture(str(record.cell.config.model or record.cell.config.init), copy)

    def _section(self, name: str, stem: str) -> Section:
        experiment, records = self.snapshot.experiments[name], self.snapshot.records[name]
        caption = captions.caption(self.study, experiment, records)
        write_csv(self.folder / f"{stem}.csv", tables.every_epoch(experiment, records, self.labels))
        summary = Table(tables.summary(experiment, records, self.labels), [_legend(experiment), caption])
        if summary.lines:
            write_every_format(summary, self.folder / f"{stem}.table")
        pictures, found = [], list(findings(summary))
        if experiment.heading.inspection:
            pictures = list(self._copied_pictures(records, stem))
        elif any(record.rows for record in records):
            stimuli, stand_ins = list(captions.stimuli_of(records)), captions.stand_ins(self.study, experiment)
            baselines = self.snapshot.index.baselines.get(stimuli[0], {}) if len(stimuli) == 1 else {}
            figures = Figures(experiment, records, self.labels, self.looks, baselines, caption, stand_ins)
            pictures = list(figures.draw(self.folder, stem))
            found += _correlation(figures.correlated())
        return Section(experiment.heading, stem, caption, pictures, found, summary)

    def _sections(self) -> list[Section]:
        stems = {name: slug(name) for name in self.snapshot.experiments}
        if len({*map(str.lower, stems.values()), benarous.CSV_STEM, ""}) < len(stems) + 2:  # they would share files
            stems = {name: f"{place}-{stem}" for place, (name, stem) in enumerate(stems.items(), 1)}
        return [self._section(name, stem) for name, stem in stems.items()]

    def _baselines(self) -> Iterator[Line]:
        records = [record for group in self.snapshot.records.values() for record in group]
        for checksum, about in captions.stimuli_of(records).items():
            for name, scores in self.snapshot.index.baselines.get(checksum, {}).items():
                line: Line = {"stimuli": about, "baseline": name}
                for rule in RULES:
                    line[MEASURES[rule].label] = Quantity(scores[rule]["shape_bias"], interval=scores[rule]["interval"])
                yield line

    def _samples(self) -> Iterator[dict[str, Any]]:
        used = {cell.data for experiment in self.snapshot.experiments.values() for cell in experiment.cells}
        for name in filter(used.__contains__, self.study.datasets):
            key = self.snapshot.sample_key(name)
            path = self.study.folder / "samples" / f"{key}.png"
            if key in self.snapshot.samples and path.exists():
                yield vars(self.snapshot.samples[key]) | {"label": self.labels[name], "picture": _embedded(path)}

    def page(self) -> str:
        status, experiments = self.snapshot.status(), self.snapshot.experiments.values()
        stand_ins = [note for experiment in experiments for note in captions.stand_ins(self.study, experiment)]
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("shapebias", "studies"), autoescape=True, undefined=jinja2.StrictUndefined
        )
        return environment.get_template("report.html").render(
            study=self.study,
            version=VERSION,
            status=status,
            failures=list(failure_lines(status)),
            stand_ins=list(dict.fromkeys(stand_ins)),
            sections=self._sections(),
            paper=benarous.section(self.snapshot, self.folder) if self.study.heading.claims else None,
            baselines=Table(list(self._baselines())),
            samples=list(self._samples()),
            embedded=_embedded,
        )


def write_report(study: Study) -> Path:
    """Draw the report from the run folders as they stand, and return the page's path."""
    if not STUDY.claim(study.folder):
        raise InputError(f"{study.folder} holds no study: run it first, with the same --scale and --out")
    report = _Report(Snapshot(study))
    path = report.folder / PAGE_NAME
    earlier = path.read_text(errors="replace") if path.exists() else ""
    page = printable(report.page())
    write_bytes(path, page.encode())
    for name in _linked_files(earlier) - _linked_files(page):
        (report.folder / name).unlink(missing_ok=True)
    return path
