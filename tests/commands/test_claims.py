"""The rule for the first paper's claims, on runs whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

import shapebias
from shapebias.measures.score import FORMULAS
from shapebias.studies.papers.benarous import BIAS_ORDER, judge
from shapebias.studies.state import DONE, PENDING, Record


def invented_runs(seeds=3, noise=0.001, sign=1, scale="paper", learn_nothing=()):
    """Runs that behave as the paper says, or with `sign` -1 the other way round."""
    rng, levels = np.random.default_rng(0), dict(zip(BIAS_ORDER, np.linspace(0.1, -0.1, 6), strict=True))

    def record(cell):
        model, is_real = cell.config.model, cell.data == "tiny-imagenet"
        self_taught_cnn = "vit" not in model and cell.config.objective == "simclr"
        level = {"vit-p8": -0.1, "vit-mini": -0.1, "vit-p16": -0.15}.get(model, 0.1 - 0.05 * self_taught_cnn)
        level += 0.1 * cell.config.fraction if is_real else levels[cell.data]
        change = (0 if self_taught_cnn else 0.1) if is_real else -0.1
        first, last = 0.5 + sign * np.array([level - change, level]) + rng.normal(0, noise, 2)
        trained = (
            0.3 + sign * (0.1 * (cell.data == "shaders") - levels.get(cell.data, 0) / 10) + rng.normal(0, noise / 4)
        )
        untrained = trained - 0.002 if cell.data in learn_nothing else 0.05
        early, late = cell.monitoring.eval_every, cell.config.epochs
        rows = [
            {
                "epoch": epoch,
                "knn": dict.fromkeys(FORMULAS, bias),
                "probe": {"converged_top1": top1, "val_images": 4000},
            }
            for epoch, bias, top1 in [(0, 0.9, untrained), (early, first, trained), (late, last, trained)]
        ]
        return Record(cell, DONE, rows=rows)

    experiments = shapebias.load_study("benarous", seeds=seeds, scale=scale).chosen()
    return {name: list(map(record, experiment.cells)) for name, experiment in experiments.items()}


def verdicts(runs, **options):
    return [judgement.verdict for judgement in judge(runs, **options)]


@pytest.mark.parametrize(
    ("runs", "stand_ins", "verdict"),
    [
        ({}, False, "supported"),
        ({"sign": -1}, False, "contradicted"),
        ({"seeds": 2}, False, "undecided"),
        ({}, True, "undecided"),
        ({"sign": -1, "learn_nothing": ("tiny-imagenet", *BIAS_ORDER)}, False, "no verdict"),
    ],
)
def test_the_rule(runs, stand_ins, verdict):
    assert verdicts(invented_runs(**runs), has_stand_ins=stand_ins) == [verdict] * 6


def test_noisy_seeds_support_nothing():
    assert "supported" not in verdicts(invented_runs(noise=0.2))


def test_a_claim_is_not_supported_while_some_of_its_networks_learnt_nothing():
    assert verdicts(invented_runs(learn_nothing=["fractals"])) == ["supported"] * 2 + ["undecided"] * 4


def test_what_a_scale_lacks_is_left_out_but_what_has_not_ended_is_not():
    runs = invented_runs(scale="cpu")
    judgements = judge(runs)
    assert [judgement.verdict for judgement in judgements] == ["supported"] * 7  # the last is at equal steps
    assert judgements[2].tally == "5 as predicted, 1 not at this scale"
    runs["figure2"] = [replace(run, state=PENDING) if run.cell.data == "sparse" else run for run in runs["figure2"]]
    assert verdicts(runs)[2:4] == ["undecided"] * 2
