"""Tests on a real GPU. They need nothing but pytest and hypothesis beside the product's own libraries."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch

import shapebias
import synthgen
from helpers import TINY, train, trainer_of
from shapebias.training import acceleration, checkpoints
from shapebias.training.config import OPTIMISERS
from shapebias.training.trainer import Trainer

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
ON_GPU = {"model": "resnet18", "device": "cuda"}


def losses_of(data, **settings):
    with torch.cuda.stream(torch.cuda.Stream()):
        trainer = trainer_of(data, "cuda", lr=1e-9, **settings)
        return [trainer.step() or trainer.take_loss() for epoch in (1, 2) for _ in trainer.feed.steps(epoch)], trainer


def test_a_replayed_graph_draws_new_views_and_follows_the_eager_run(leaves):
    replayed, trainer = losses_of(leaves, model="resnet18")
    eager, plain = losses_of(leaves, model="resnet18", graph=False)
    assert trainer.graph is not None and plain.graph is None
    assert len(set(replayed)) == 12 and replayed == pytest.approx(eager, abs=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMISERS)
@pytest.mark.parametrize("task", [{"recipe": "quick"}, {"objective": "supervised", "mixup": 0.8, "cutmix": 1.0}])
def test_a_replayed_graph_follows_the_schedule(shapes, optimizer, task):
    settings = task | {"model": "convnet", "optimizer": optimizer, "lr": 0.01, "schedule": "step", "steps": 10}
    moves = {}
    for graph in (True, False):
        with torch.cuda.stream(torch.cuda.Stream()):
            trainer = trainer_of(shapes, "cuda", graph=graph, **settings)
            weight = trainer.network.blocks[1][0].weight
            path = torch.stack([trainer.step() or weight.detach().clone() for _ in trainer.feed.steps(1)])
            moves[graph] = path.diff(dim=0).flatten(1).norm(dim=1).tolist()
        assert (trainer.graph is not None) == graph
    assert moves[True] == pytest.approx(moves[False], rel=0.1) and moves[True][-1] < 0.05 * moves[True][5]


def test_the_default_path_of_a_long_run_is_compiled_and_captured(leaves, monkeypatch):
    monkeypatch.setattr(acceleration, "PIXELS_WORTH_COMPILING", 0)
    fast, trainer = losses_of(leaves, precision="auto")
    assert trainer.is_compiled and trainer.graph is not None
    assert fast == pytest.approx(losses_of(leaves, compile="off", graph=False)[0], abs=5e-3)


def test_a_failed_capture_goes_on_eagerly_and_can_still_draw(leaves, monkeypatch, messages):
    eager, step = losses_of(leaves, graph=False)[0], Trainer.eager_step

    def step_that_waits(self):
        step(self)
        self.loss_sum.item()

    monkeypatch.setattr(Trainer, "eager_step", step_that_waits)
    found, trainer = losses_of(leaves)
    assert trainer.graph is None and any("can't be captured" in message for message in messages)
    assert found == pytest.approx(eager, abs=1e-3) and torch.rand(9, device="cuda").std() > 0


def test_resuming_and_sharing_a_gpu(leaves, shapes, monkeypatch):
    monkeypatch.setattr(checkpoints, "LONGEST_UNSAVED_SECONDS", 0.5)
    job = shapebias.Job.of(leaves, "whole", **TINY | ON_GPU | {"epochs": 4, "stimuli": shapes})
    shapebias.train_together([replace(job, out="parts", config=replace(job.config, epochs=2))])
    whole, parts = shapebias.train_together([job, replace(job, out="parts")])
    assert parts.metrics()[-1]["loss"] == pytest.approx(whole.metrics()[-1]["loss"], abs=0.05)


def test_a_finished_run_frees_its_memory(leaves):
    train(leaves, "warm", **ON_GPU)
    gc.collect()
    before = torch.cuda.memory_allocated()
    train(leaves, "run", **ON_GPU)
    assert torch.cuda.memory_allocated() - before < 150e6  # weights, gradients and moments are 180 MB


def test_measures_are_those_of_a_cpu(leaves, shapes):
    run = train(leaves, "run", **ON_GPU)
    cpu, gpu = (shapebias.evaluate(run, stimuli=shapes, downstream=shapes, device=name) for name in ("cpu", "cuda"))
    assert np.abs(gpu.embeddings - cpu.embeddings).max() < 1e-4 * np.abs(cpu.embeddings).max()  # TF32 gives 1e-3
    assert gpu["probe"]["converged_top1"] == pytest.approx(cpu["probe"]["converged_top1"], abs=0.08)


@pytest.mark.parametrize(("precision", "gap"), [("float32", 0.01), ("bfloat16", 1.5)])
def test_the_random_prior_is_the_cpus(precision, gap):
    source = synthgen.StyleGAN(prior="random", n=4, size=16)
    expected = synthgen.render_range(source.on("cpu", "float32"), 0, 4)["images"]
    found = synthgen.render_range(source.on("cuda", precision), 0, 4)["images"]
    assert np.abs(expected.astype(int) - found).mean() < gap
