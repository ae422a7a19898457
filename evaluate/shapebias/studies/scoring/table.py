"""A ranking as text: the table, how it was measured, and a sentence that reads it."""

from itertools import groupby

from shapebias.evaluation.table_files import Line, Quantity, Table
from shapebias.evaluation.tables import INTERVALS
from shapebias.studies.scoring.ranking import Ranking, Scored
from synthgen.support.text import aligned


def _spans(ranks: list[int]) -> str:
    """2, 4, 5, 6 as `2, 4-6`."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _lines(ranking: Ranking) -> list[Line]:
    ranks = {scored.name: place for place, scored in enumerate(ranking.best_first, 1)}
    lines: list[Line] = []
    for scored in filter(None, [ranking.photographs, *ranking.best_first, ranking.untrained]):
        is_ranked = ranking.datasets.get(scored.name) is scored
        beaten, bias = ranking.beaten_by(scored) or [], scored.bias
        lines.append(
            {
                "rank": Quantity(ranks[scored.name], "d") if is_ranked else "",
                "data": scored.name,
                "images": Quantity(scored.images, ",") if scored.images else "",
                "probe top-1": Quantity(scored.top1, ".1%", scored.interval),
                "clearly above ranks": _spans([ranks[other.name] for other in beaten]),
                "shape bias": Quantity(bias.shape_bias, ".2f", bias.interval) if bias else "",
            }
        )
    return lines


def _method(ranking: Ranking) -> list[str]:
    protocol, probe, seeds = ranking.protocol, ranking.protocol.probe, len(ranking.protocol.seeds)
    scored_on = "held-out training" if protocol.probe_holdout else "validation"
    lines = [
        f"Training: recipe {protocol.recipe}, {protocol.model}, {protocol.steps:,} steps, "
        f"{f'mean of {seeds} seeds' if seeds > 1 else 'one seed'}.",
        f"Probe: linear, on {probe.classes:,} classes of {probe.dataset} at {probe.size} px"
        f"{' (enlarged)' if probe.enlarged else ''}, "
        f"with {probe.train_images:,} training and {probe.val_images:,} {scored_on} images.",
    ]
    if protocol.stimuli:
        lines.append(f"Shape bias: source-disjoint K-NN on {protocol.stimuli['name']}; 1 is all shape, 0 all texture.")
    lines += [
        f"{scored.name} may hold the probe's own images, which flatters it."
        for scored in ranking.best_first
        if scored.saw_probe
    ]
    return [INTERVALS, *lines]


def _against_untrained(ranking: Ranking, best: Scored) -> str:
    untrained, photographs = ranking.untrained, ranking.photographs
    figures = f"{best.top1:.1%} against {untrained.top1:.1%} untrained"
    if not best.is_above(untrained):
        return f"Training on {best.name} does not clearly help: {figures}."
    sentence = f"Training on {best.name} clearly helps: {figures}"
    if not photographs or not photographs.is_above(untrained):
        return f"{sentence}."
    share = (best.top1 - untrained.top1) / (photographs.top1 - untrained.top1)
    return f"{sentence}, or {share:.0%} of the gain from {photographs.name}."


def reading(ranking: Ranking) -> str:
    best, *others = ranking.best_first
    sentence, beaten = _against_untrained(ranking, best), ranking.beaten_by(best)
    if not others:
        return sentence
    if beaten is None:
        return f"{sentence} To learn which differences between datasets hold, give --seeds 3."
    close = [other.name for other in others if not best.is_above(other)]
    if close:
        return f"{sentence} It is not clearly above {', '.join(close)}."
    return f"{sentence} It is clearly above the other {'datasets' if len(others) > 1 else 'dataset'}."


def paper_table(ranking: Ranking) -> Table:
    return Table(_lines(ranking), _method(ranking))


def ranking_table(ranking: Ranking) -> str:
    table = paper_table(ranking)
    return "\n".join([aligned(table.cells()), "", *table.notes, f"Plot: {ranking.plot}", "", reading(ranking)])
