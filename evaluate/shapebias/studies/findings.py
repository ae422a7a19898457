"""What an experiment found, in a sentence for each of its main metrics. It describes, and tests nothing."""

from collections.abc import Iterator, Sequence

from shapebias.evaluation.table_files import Line, Quantity, Table
from shapebias.measures.table import ATTENTION, metric
from shapebias.studies.tables import START

MAIN_KEYS = (
    "probe.converged_top1",
    "harmonic_mean",
    "val_accuracy",
    "decision.shape_bias",
    "decision_partial.shape_bias",
    "knn_source_disjoint.shape_bias",
)
MOST_METRICS = 3


def _ranked(lines: Sequence[Line], label: str) -> list[tuple[Quantity, Line]]:
    found = [(cell, line) for line in lines if isinstance(cell := line.get(label), Quantity)]
    return sorted(found, key=lambda pair: pair[0].value or 0)


def _named(line: Line, among: Sequence[Line]) -> str:
    """By the settings that tell it from the others."""
    settings = {title: cell for title, cell in line.items() if cell and isinstance(cell, str)}
    telling = [title for title, cell in settings.items() if any(other[title] != cell for other in among)] or ["data"]
    return ", ".join(settings[title] if title in ("data", "model") else f"{title} {line[title]}" for title in telling)


def _sentence(label: str, ends: Sequence[Line], starts: Sequence[Line]) -> str:
    found = [f"{cell} ({_named(line, ends)})" for cell, line in _ranked(ends, label)]
    span = f"runs from {found[0]} to {found[-1]}" if len(found) > 1 else f"is {found[0]}"
    before = [f"{cell.value:{cell.style}}" for cell, _ in _ranked(starts, label)]
    was = f" Before training it was {' to '.join(dict.fromkeys([before[0], before[-1]]))}." if before else ""
    return f"The {label} {span}.{was}"


def findings(summary: Table) -> Iterator[str]:
    starts = [line for line in summary.lines if str(line["data"]).endswith(START)]
    ends = [line for line in summary.lines if line not in starts]
    labels = [found.label for found in (*map(metric, MAIN_KEYS), *ATTENTION)]
    for label in [label for label in labels if _ranked(ends, label)][:MOST_METRICS]:
        yield _sentence(label, ends, starts)
