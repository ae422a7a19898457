"""An objective, a measure and a source of models, each added by one file from outside the package."""

import csv
import json
import math
import runpy
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import shapebias
import synthgen
from helpers import ROOT, TINY, plan_of, refuses, succeeds, train, trainer_of, weights
from shapebias.evaluation.result import Result
from shapebias.measures.table import MEASURES, metrics
from shapebias.training.objectives.registry import OBJECTIVES
from shapebias.training.trainer import Trainer


@pytest.fixture(autouse=True)
def add(registries):
    """Run one of the examples."""
    return lambda name: runpy.run_path(ROOT / "examples" / f"{name}.py")


def test_an_objective_trains_resumes_and_joins_studies(add, leaves):
    refuses("unknown objective 'alignment'", "shapebias", "train", "--data", leaves, "--objective", "alignment")
    add("alignment")
    settings = {"objective": "alignment", "lr": 1e-2, "augment": "flip+grey"}
    train(leaves, "parts", epochs=2, **settings)
    parts, whole = (train(leaves, out, epochs=4, **settings) for out in ("parts", "whole"))
    assert weights(parts) == weights(whole) and whole.metrics()[4]["loss"] < 0.8 * whole.metrics()[1]["loss"]
    assert len(trainer_of(leaves, **settings).feed.next_batch()[0]) == 3 * 16
    assert "1.head.0.weight" in load_file(whole.checkpoint_path) and whole.encoder().model.num_classes == 0
    Path("study.toml").write_text(f"""
        defaults = {{ model = "timm:test_resnet", epochs = 1, stimuli = "none" }}
        experiments.both = {{ data = "{leaves}", objective = ["simclr", "alignment"], figure = "table" }}
    """)
    assert shapebias.run_study(shapebias.load_study("study.toml"))["runs"]["done"] == 2


@pytest.mark.parametrize("name", list(OBJECTIVES))
def test_every_objective_starts_near_chance_and_reaches_every_weight(name, shapes):
    trainer = trainer_of(shapes, objective=name)
    next(trainer.feed.steps(1))
    loss = trainer.loss(*trainer.feed.next_batch())
    loss.backward()
    chance = {
        "simclr": pytest.approx(math.log(31), abs=0.2),
        "supervised": pytest.approx(math.log(16), abs=0.2),
        "align-uniform": pytest.approx(-1, abs=1),  # 0 where all outputs are alike, and -2 where all are unrelated
    }
    assert loss.item() == chance[name]
    assert all(values.grad is not None for values in trainer.model.parameters())


def test_a_measure_reaches_eval_train_compare_studies_and_reports(add, leaves, shapes):
    add("sparsity")
    run = train(leaves, "run", stimuli=shapes, model="timm:test_vit")
    expected = (np.load(run.embeddings_path(1))["embeddings"] <= 0).mean()
    assert run.metrics()[1]["sparsity"] == expected and 0 < expected < 1
    found = json.loads(succeeds("shapebias", "eval", "run", "--stimuli", shapes, "--json"))
    assert found["sparsity"] == expected and found["baselines"]["untrained"]["sparsity"] == run.metrics()[0]["sparsity"]
    assert "share of silent units" in succeeds("shapebias", "eval", "run", "--stimuli", shapes)
    (pair,) = shapebias.compare([found, "pixels"], stimuli=shapes)["pairs"]
    assert abs(pair["sparsity"]["difference"]) == pytest.approx(expected - found["baselines"]["pixels"]["sparsity"])
    assert "share of silent units" in succeeds("shapebias", "compare", "run", "pixels", "--stimuli", shapes)

    Path("study.toml").write_text(f"""
        defaults = {{ model = "timm:test_vit", epochs = 1, batch_size = 16, stimuli = "{shapes}" }}
        experiments.main = {{ data = "{leaves}", figure = "table" }}
    """)
    succeeds("shapebias", "study", "run", "study.toml", "--precision", "float32", "--device", "cpu,cpu")
    rows = list(csv.DictReader(Path("studies/study/report/main.csv").read_text().splitlines()))
    assert float(rows[1]["sparsity"]) == expected
    assert "share of silent units" in Path("studies/study/report/index.html").read_text()


def test_a_new_measure_reaches_every_epoch_of_a_finished_run_without_training(add, leaves, shapes, monkeypatch):
    settings = {"stimuli": shapes, "model": "timm:test_vit", "epochs": 2}
    before = train(leaves, "run", **settings).metrics()
    add("sparsity")
    monkeypatch.setattr(Trainer, "__init__", None)
    run = train(leaves, "run", **settings)
    expected = [(np.load(run.embeddings_path(epoch))["embeddings"] <= 0).mean() for epoch in range(3)]
    assert run.metrics() == [row | {"sparsity": value} for row, value in zip(before, expected, strict=True)]


def test_a_measure_of_the_downstream_data_with_several_numbers(shapes):
    @dataclass
    class Counts:
        train: int
        val: int

    shown = [shapebias.Metric("counts.train", "fitted", "d"), shapebias.Metric("counts.val", "scored", "d")]
    register = shapebias.register_measure("counts", "counts", takes=shapebias.EmbeddedSplits, metrics=shown)
    register(lambda splits: Counts(len(splits.train.labels), len(splits.val.labels)))
    found = shapebias.evaluate("pixels", stimuli="none", downstream=shapes, size=8)
    assert found["counts"] == {"train": 230, "val": 26} and str(found).splitlines()[1].split()[-2:] == ["230", "26"]


def test_a_source_of_models(add, shapes):
    add("pooling")
    found = shapebias.evaluate("pooling:4", stimuli=shapes)
    assert found["model"] == "pooling:4" and found.embeddings.shape == (256, 48)
    refuses("open_clip:NAME, pooling:NAME", "shapebias", "eval", "polling:4")


@pytest.mark.parametrize(
    "register",
    [
        lambda: shapebias.register_measure("knn", ""),
        lambda: shapebias.register_measure("loss", ""),
        lambda: shapebias.register_objective("simclr"),
        lambda: shapebias.register_source("timm"),
    ],
)
def test_a_built_in_name_is_refused(register):
    with pytest.raises(synthgen.InputError, match="name"):
        register()


def test_every_metric_of_the_table_is_a_field_of_its_measure():
    assert len({metric.key for metric in metrics()}) == len({metric.label for metric in metrics()}) == len(metrics())
    for name, measure in MEASURES.items():
        keys = {f"{name}.{item.name}" for item in fields(measure.returns)} if is_dataclass(measure.returns) else {name}
        assert {metric.key for metric in measure.metrics} <= keys


def test_a_result_comes_back_from_its_json(shapes):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 9))
    found = shapebias.evaluate(shapebias.Encoder(network, size=8), stimuli=shapes, downstream=shapes)
    assert Result.from_json(json.loads(json.dumps(found.result))) == found.typed


def test_a_plan_leaves_no_setting_open(leaves):
    plan = plan_of(shapebias.Job.of(leaves, **TINY | {"model": None}))
    parts = (plan, plan.network, plan.network.start, plan.data, plan.objective, plan.objective.settings, plan.optimiser)
    assert all(getattr(part, item.name) is not None for part in parts for item in fields(part))
