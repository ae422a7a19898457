"""What a reader must know of an experiment: what it was measured on, and what stood in for what."""

from collections.abc import Sequence

from shapebias.studies.state import DONE, Record, caveats_of
from shapebias.studies.study import Experiment, Study


def stand_ins(study: Study, experiment: Experiment) -> list[str]:
    used: set[str | None] = {
        name for cell in experiment.cells for name in (cell.data, *cell.monitoring.datasets().values())
    }
    used |= {spec.table.get("source") for name, spec in study.datasets.items() if name in used}
    headings = [spec.heading for name, spec in study.datasets.items() if name in used]
    found = [f"{heading.stand_in} for {heading.title}" for heading in headings if heading.stand_in]
    return [note for note in (study.heading.stand_in, experiment.heading.stand_in, *found) if note]


def _each(records: Sequence[Record], key: str) -> list[dict]:
    return [row[key] for record in records for row in record.rows if row.get(key)]


def stimuli_of(records: Sequence[Record]) -> dict[str, str]:
    """In words, by their checksums."""
    found = {}
    for stimuli in _each(records, "stimuli"):
        words = f"{stimuli['found']:,} of {stimuli['name']} at {stimuli['size']} px"
        found[stimuli["checksum"]] = words if stimuli["standard"] else f"{words}, non-standard"
    return found


def caption(study: Study, experiment: Experiment, records: Sequence[Record]) -> str:
    probes = {
        f"{probe['train_images']:,} training and {probe['val_images']:,} validation images of {probe['dataset']}"
        for probe in _each(records, "probe")
    }
    partial = {f"{', '.join(found['covered'])} ({found['n']} stimuli)" for found in _each(records, "decision_partial")}
    fitted_on = [found["head"] for found in _each(records, "stimuli") if "head" in found]
    heads = {f"{head['images']:,} images of {head['dataset']}" for head in fitted_on}
    models = dict.fromkeys(str(record.cell.config.model or record.cell.config.init) for record in records)
    parts = {
        "Stimuli": list(stimuli_of(records).values()),
        "Probe": sorted(probes),
        "Decisions by a head on": sorted(heads),
        "Decisions among": sorted(partial),
        "Models": [", ".join(models)],
        "STAND-INS": stand_ins(study, experiment),
    }
    finished = f"{sum(record.state == DONE for record in records)} of {len(records)} runs finished."
    facts = [f"{title}: {'; '.join(notes)}." for title, notes in parts.items() if notes]
    return " ".join([finished, *facts, *caveats_of(records)])
