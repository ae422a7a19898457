"""Optimisers, schedules, losses and recipes, each against a plain version or the published one."""

import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.optim import lr_scheduler
from torch.utils._python_dispatch import TorchDispatchMode

import shapebias
import synthgen
from helpers import TINY, plan_of, refuses, succeeds, train, trainer_of, weights, write_tree
from shapebias.data.images import SizedImages
from shapebias.training import checkpoints
from shapebias.training.config import OPTIMISERS
from shapebias.training.objectives.align_uniform import align_uniform
from shapebias.training.schedules import SCHEDULES, rate_shares
from shapebias.training.trainer import Trainer

SMALL = {"model": "convnet", "size": 32, "view_size": 16}
MIXED = {"objective": "supervised", "mixup": 0.8, "cutmix": 1.0, "label_smoothing": 0.1}


def rates_of(make_scheduler, steps):
    optimiser = torch.optim.SGD([torch.zeros(1)], 1.0)
    scheduler, rates = make_scheduler(optimiser), []
    for _ in range(steps):
        rates.append(optimiser.param_groups[0]["lr"])
        optimiser.step()
        scheduler.step()
    return rates


def test_schedules_are_torchs():
    linear = rates_of(lambda optimiser: lr_scheduler.LinearLR(optimiser, 1.0, 0.0, 90), 90)
    cosine = rates_of(lambda optimiser: lr_scheduler.CosineAnnealingLR(optimiser, 90), 90)
    warmup = [step / 10 for step in range(1, 11)]
    for name, expected in [("linear", linear), ("cosine", cosine), ("constant", [1] * 90)]:
        assert rate_shares(name, 0.1, np.arange(100), 100) == pytest.approx(warmup + expected)


@given(st.sampled_from(list(SCHEDULES)), st.floats(0, 1), st.integers(1, 300))
def test_every_step_has_a_rate_that_rises_and_then_falls(name, warmup, total):
    shares = rate_shares(name, warmup, np.arange(total), total)
    peak = shares.argmax()
    assert shares.min() > 0 and shares[peak] == 1
    assert (np.diff(shares[: peak + 1]) > 0).all() and (np.diff(shares[peak:]) <= 0).all()


@given(st.integers(0, 99), st.integers(2, 9))
def test_alignment_and_uniformity_is_the_papers_formula(seed, count):
    views = torch.randn(2, count, 5, generator=torch.Generator().manual_seed(seed))
    first, second = F.normalize(views, dim=2)
    uniformity = sum(torch.pdist(view).square().mul(-2).exp().mean().log() for view in (first, second)) / 2
    alignment = (first - second).norm(dim=1).square().mean()
    assert align_uniform(views).item() == pytest.approx((alignment + uniformity).item(), abs=1e-5)


def orthogonalised(matrix):
    """Jordan's quintic, on the singular values."""
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def plain_step(optimizer, weight, gradient, velocity, rate, decay):
    """The new weight and velocity, at a momentum of 0.8."""
    if optimizer == "muon":
        velocity = 0.8 * velocity + gradient
        ahead = (gradient + 0.8 * velocity).flatten(1)
        direction = orthogonalised(ahead).view(weight.shape) * max(1, len(ahead) / ahead.shape[1]) ** 0.5
        return weight - rate * (direction + decay * weight), velocity
    trust = 1
    if optimizer == "lars" and weight.ndim > 1:  # You et al. 2017, eq. 6
        trust = 0.001 * weight.norm() / (gradient.norm() + decay * weight.norm())
    velocity = 0.8 * velocity + trust * (gradient + decay * weight)
    return weight - rate * velocity, velocity


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize("optimizer", ["sgd", "lars", "muon"])
def test_each_optimiser_takes_its_published_step(leaves, optimizer, decay):
    trainer = trainer_of(leaves, **SMALL, optimizer=optimizer, lr=0.5, momentum=0.8, weight_decay=decay)
    found = [values for values in trainer.network.parameters() if optimizer != "muon" or values.ndim > 1]
    starts = [values.detach().double().contiguous() for values in found]
    expected = [(start, 0) for start in starts]
    torch.manual_seed(0)
    for share in (0.25, 1.0, 0.5):
        for values in trainer.model.parameters():
            values.grad = torch.randn_like(values)
        expected = [
            plain_step(optimizer, weight, values.grad.double(), velocity, 0.5 * share, decay * (values.ndim > 1))
            for values, (weight, velocity) in zip(found, expected, strict=True)
        ]
        trainer.optimiser.step(torch.tensor(share))
    for values, start, (weight, _) in zip(found, starts, expected, strict=True):
        assert (values - weight).norm() < 1e-3 * (weight - start).norm()


def test_muon_leaves_norms_and_the_classifier_to_adam(shapes):
    trainer = trainer_of(shapes, **SMALL, objective="supervised", optimizer="muon", lr=0.1, adam_lr=0.003)
    before = copy.deepcopy(trainer.network)
    next(trainer.feed.steps(1))
    trainer.step()
    for (name, start), values in zip(before.named_parameters(), trainer.network.parameters(), strict=True):
        is_adams_first_step = (values - start).abs().max().item() == pytest.approx(0.003, rel=0.01)
        assert is_adams_first_step == (start.ndim != 4), name


@pytest.mark.parametrize(("optimizer", "vectors_rate"), [("adamw", 0.1), ("muon", 0.003)])
def test_the_classifier_can_have_a_rate_of_its_own(shapes, optimizer, vectors_rate):
    """Adam's first step is as long as its rate."""
    rates = {"lr": 0.1, "adam_lr": 0.003, "classifier_lr": 0.02}
    trainer = trainer_of(shapes, **SMALL, **rates, objective="supervised", optimizer=optimizer)
    before = copy.deepcopy(trainer.network)
    next(trainer.feed.steps(1))
    trainer.step()
    classifier = set(trainer.network.get_classifier().parameters())
    for (name, start), values in zip(before.named_parameters(), trainer.network.parameters(), strict=True):
        moved = (values - start).abs().max().item()
        assert (moved == pytest.approx(0.02, rel=0.01)) == (values in classifier), name
        if values not in classifier and start.ndim == 1:
            assert moved == pytest.approx(vectors_rate, rel=0.01), name


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_model_that_cannot_name_its_missing_classifier_trains(leaves, optimizer):
    trainer = trainer_of(leaves, model="timm:shvit_s1", size=32, optimizer=optimizer)
    start = next(trainer.network.parameters()).clone()
    next(trainer.feed.steps(1))
    trainer.step()
    assert not torch.equal(start, next(trainer.network.parameters()))


class Tape(TorchDispatchMode):
    """A stand-in for a CUDA graph: it replays operations on the same memory, with the Python numbers that they had."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        self.operations.append((operation, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, result in self.operations:
            if operation.namespace == "aten" and not operation.is_view and "empty" not in str(operation):
                fresh = operation(*arguments, **options)
                for place, values in zip(*map(torch.utils._pytree.tree_leaves, (result, fresh)), strict=True):
                    if isinstance(place, torch.Tensor) and place is not values:
                        place.copy_(values)


@pytest.mark.parametrize("optimizer", OPTIMISERS)
def test_a_recorded_optimiser_step_follows_the_schedule_when_replayed(leaves, optimizer):
    settings = SMALL | {"optimizer": optimizer, "lr": 0.1, "weight_decay": 0.01}
    replayed, eager = (trainer_of(leaves, **settings) for _ in range(2))
    share, tape = torch.tensor(1.0), Tape()
    for trainer in (replayed, eager):
        for values in trainer.model.parameters():
            values.grad = values.detach().sin()
        trainer.optimiser.step(share)
    with tape:
        replayed.optimiser.step(share)
    eager.optimiser.step(share)
    for value in (0.5, 0.01):
        eager.optimiser.step(share.fill_(value))
        tape.replay()
    assert not any("_local_scalar_dense" in str(operation[0]) for operation in tape.operations)
    assert all(map(torch.equal, replayed.model.parameters(), eager.model.parameters()))


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "quick", "size": 32},
        SMALL | {"optimizer": "lars", "lr": 1.0, "schedule": "cosine", "weight_decay": 1e-3},
        SMALL | MIXED | {"optimizer": "sgd", "lr": 0.1, "classifier_lr": 0.3, "schedule": "step", "warmup": 0.2},
    ],
)
@pytest.mark.parametrize("stop_at", [9, 13])
def test_a_scheduled_run_resumes_bit_for_bit(shapes, settings, stop_at, monkeypatch):
    settings = settings | {"model": "convnet", "steps": 16, "epochs": 2, "images": 48}
    whole, step, taken = train(shapes, "whole", **settings), Trainer.step, []

    def step_until_stopped(self):
        taken.append(step(self))
        if len(taken) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "LONGEST_UNSAVED_SECONDS", 0)
    monkeypatch.setattr(Trainer, "step", step_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        train(shapes, "parts", **settings)
    assert weights(train(shapes, "parts", **settings)) == weights(whole) and len(taken) == 17


def test_steps_are_the_same_whatever_the_datas_size(shapes):
    for images in (16, 40, 256):
        feed = trainer_of(shapes, steps=10, images=images).feed
        counts = np.bincount(np.concatenate(list(feed.order(1))))
        assert list(feed.steps(1)) == list(range(10)) and counts.sum() == 160 and counts.max() <= 160 / images + 1


def test_a_run_with_a_schedule_cannot_be_extended(leaves):
    train(leaves, "run", schedule="cosine")
    with pytest.raises(ValueError, match="epochs is 1 there, 2 here"):
        train(leaves, "run", schedule="cosine", epochs=2)


@pytest.mark.parametrize("model", ["resnet18", "timm:test_vit"])
def test_a_network_trains_on_small_views_and_is_measured_at_its_size(shapes, model):
    trainer, sides = trainer_of(shapes, model=model, view_size=16), []
    trainer.network.register_forward_pre_hook(lambda _, given: sides.append(given[0].shape[-1]))
    next(trainer.feed.steps(1))
    trainer.step()
    run = train(shapes, "run", model=model, view_size=16, steps=2, stimuli=shapes)
    assert sides == [16] and run.metrics()[-1]["stimuli"]["size"] == run.encoder().size == 32


def test_smoothing_and_mixing_reach_the_loss(shapes):
    trainer = trainer_of(shapes, **MIXED, augment="none")
    next(trainer.feed.steps(1))
    images, draws, labels = trainer.feed.next_batch()
    views = trainer.plan.augmentation.normalised(images, draws[:, :-5], trainer.loss.statistics)
    mixed, targets = trainer.plan.mixing(views, labels, draws[:, -5:])
    expected = -((0.9 * targets + 0.1 / 16) * trainer.network(mixed).log_softmax(1)).sum(1).mean()
    assert targets.max(1).values.min() < 0.8
    assert trainer.loss(images, draws, labels).item() == pytest.approx(expected.item(), abs=1e-5)


def test_the_paper_recipe_is_the_defaults_and_options_override_any_recipe():
    def config(**settings):
        return shapebias.Job.of(None, **settings).config

    assert config() == config(recipe="paper") == shapebias.TrainConfig(model="resnet18")
    quick = config(recipe="quick")
    assert config(recipe="quick", lr=1e-4, warmup=0) == replace(quick, lr=1e-4, warmup=0)
    assert config(recipe="quick", epochs=5) == replace(quick, epochs=5, steps=None)
    assert (config(recipe="baradad", steps=7).steps, config(recipe="baradad", steps=7).epochs) == (7, 1)
    assert config(recipe="quick", objective="supervised").projector == "none"
    assert config(recipe="quick", init="runs/earlier").model is None


def test_a_users_recipe_and_an_option_at_its_default_value(leaves):
    text = '\ufeffmodel = "convnet"\r\nbatch-size = 8\r\nsteps = 2\r\nlr = 0.5\r\nschedule = "cosine"\r\n'
    Path("mine.toml").write_text(text)
    arguments = ["--data", leaves, "--recipe", "mine.toml", "--stimuli", "none", "--out", "run"]
    succeeds("shapebias", "train", *arguments, "--lr", "1e-4")
    trained = shapebias.Run("run").config["train"]
    assert [trained[key] for key in ("model", "batch_size", "lr", "schedule")] == ["convnet", 8, 1e-4, "cosine"]


def test_a_recipe_is_an_axis_of_a_study_and_an_edit_to_it_is_noticed(leaves):
    manifest = f"""[experiments.main]
data = "{leaves}"
recipe = ["quick", "mine.toml"]
steps = 2
stimuli = "none"
figure = "table"
"""
    write_tree("work", {"study.toml": manifest.encode(), "mine.toml": b'model = "convnet"'})
    assert "distinct runs 2 0 0" in " ".join(succeeds("shapebias", "study", "run", "work/study.toml").split())
    Path("work/mine.toml").write_text('model = "convnet"\nlr = 0.1')
    assert "distinct runs 1 0 1" in " ".join(succeeds("shapebias", "study", "status", "work/study.toml").split())


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("did you mean 'quick'", ["--recipe", "quik"]),
        ("bad.toml: unknown key 'optimiser': did you mean 'optimizer'", ["--recipe", "bad.toml"]),
        ("10 steps can't be cut into 3", ["--steps", 10, "--epochs", 3]),
        ("need --objective supervised", ["--mixup", 1]),
        ("--classifier-lr needs --objective supervised", ["--classifier-lr", 1]),
        ("can't take views of 16", ["--model", "alexnet", "--view-size", 16]),
        ("can't take views of 18", ["--model", "vit-p8", "--view-size", 18]),
    ],
)
def test_refusals(leaves, cause, arguments):
    Path("bad.toml").write_text('optimiser = "sgd"')
    refuses(cause, "shapebias", "train", "--data", leaves, "--stimuli", "none", *arguments)


def describe(layer):
    if isinstance(layer, nn.Conv2d):
        return f"conv {layer.out_channels} {layer.kernel_size[0]} {layer.stride[0]} {layer.bias is not None}"
    if isinstance(layer, nn.Linear):
        return f"linear {layer.in_features} {layer.out_features} {layer.bias is not None}"
    if isinstance(layer, nn.MaxPool2d):
        return f"max {layer.kernel_size} {layer.stride}"
    return {nn.BatchNorm1d: "norm", nn.BatchNorm2d: "norm", nn.ReLU: "relu"}.get(type(layer))


def test_baradad_is_the_published_protocol(leaves):
    plan = plan_of(shapebias.Job.of(leaves, recipe="baradad"))
    network = plan.initial_network()
    objective = plan.objective_for(network)
    layers = [*network.modules(), *objective.modules()]
    assert ", ".join(filter(None, map(describe, layers))) == (
        "conv 96 3 1 False, norm, relu, max 3 2, conv 192 3 1 False, norm, relu, max 3 2, "
        "conv 384 3 1 False, norm, relu, conv 384 3 1 False, norm, relu, conv 192 3 1 False, norm, relu, max 3 2, "
        "linear 9408 4096 False, norm, relu, linear 4096 4096 False, norm, relu, linear 4096 128 True"
    )
    deviations = [layer.weight.std().item() for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)]
    assert deviations == pytest.approx([0.02] * 8, rel=0.05)
    probed = network.eval().forward_head(network.forward_features(torch.randn(2, 3, 64, 64)), pre_logits=True)
    assert probed.shape == (2, 4096) and probed.min() == 0
    views = torch.randn(2, 6, 128)
    assert objective.loss(views, None) == align_uniform(views)

    settings = plan.optimiser
    assert (settings.optimizer, settings.lr, settings.momentum, settings.weight_decay) == ("sgd", 0.36, 0.9, 1e-4)
    assert (plan.settings["batch_size"], plan.epochs, plan.data.augment) == (768, 200, "crop+flip+jitter+grey")
    by_epoch = rates_of(lambda optimiser: lr_scheduler.MultiStepLR(optimiser, [155, 170, 185], 0.1), 200)
    found = rate_shares(settings.schedule, settings.warmup, np.arange(200 * 136), 200 * 136)
    assert settings.decay_all and found == pytest.approx(np.repeat(by_epoch, 136))


def test_the_loss_of_baradad_falls():
    data = synthgen.generate(synthgen.StyleGAN(prior="oriented", n=256, size=16), "data")

    def last_losses(lr):
        trainer = trainer_of(data, recipe="baradad", model="alexnet", size=16, batch_size=32, lr=lr, steps=16)
        return np.array([trainer.step() or 16 * trainer.take_loss() for _ in trainer.feed.steps(1)])[-8:]

    # On the same batches, and at the published rate for this batch size.
    assert (last_losses(0.36 * 32 / 768) < last_losses(1e-12) - 0.05).all()


def test_a_network_that_timm_lacks_is_reloaded_and_not_exported(leaves, shapes):
    run = shapebias.train(leaves, "run", **TINY | {"recipe": "quick", "model": "convnet", "steps": 3, "size": 32})
    assert math.isfinite(run.metrics()[1]["loss"])
    images = torch.rand(2, 3, 32, 32)
    assert run.encoder().model(images).shape == (2, run.encoder().model.num_features)
    assert (
        train(shapes, "tuned", init="run", model=None, label="shape", freeze=True).config["train"]["model"] == "convnet"
    )
    refuses("timm has no convnet like ours", "shapebias", "export", "run")


def test_two_maps_change_the_embedding_and_not_the_training(leaves):
    settings = TINY | {"recipe": "quick", "steps": 3, "size": 32}
    one, two = (shapebias.train(leaves, name, **settings | {"model": name}) for name in ("convnet", "convnet-two-maps"))
    torch.testing.assert_close(two.encoder().model.state_dict(), one.encoder().model.state_dict())
    images = SizedImages(synthgen.as_dataset(leaves), 32)
    tapped = [replace(one.encoder(), layer=f"blocks.{block}").encode(images).embeddings for block in (2, 3)]
    np.testing.assert_allclose(two.encoder().encode(images).embeddings, np.hstack(tapped), atol=1e-5)
