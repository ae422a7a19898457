import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms.functional import normalize

import shapebias
import synthgen
from helpers import (
    TINY,
    flip_byte,
    noise_image,
    pixels_of,
    refuses,
    snapshot,
    succeeds,
    train,
    trainer_of,
    weights,
    write_tree,
)
from shapebias.data.images import SizedImages
from shapebias.data.selection import select
from shapebias.data.settings import SubsetSettings
from shapebias.models.build import Architecture
from shapebias.models.names import IMAGENET_MEAN, IMAGENET_STD
from shapebias.training import feed
from shapebias.training.objectives.simclr import nt_xent
from synthgen.stimuli.cues import with_cues


def test_the_loss_has_its_known_values():
    assert nt_xent(torch.eye(2).repeat(2, 1, 1), 0.5).item() == pytest.approx(0.2395, abs=1e-4)
    assert nt_xent(torch.ones(2, 64, 8), 0.5).item() == pytest.approx(math.log(127), abs=1e-5)
    views = torch.randn(2, 4, 8).bfloat16()
    views[0, 0] = 0
    loss = nt_xent(views.requires_grad_(), 0.01)
    assert loss.isfinite() and torch.autograd.grad(loss, views)[0].isfinite().all()


@pytest.mark.parametrize(
    ("name", "parameters", "tokens"),
    [
        ("resnet18", 11_176_512, 0),
        ("resnet50", 23_508_032, 0),
        ("vit-p8", 22_200_320, 64),
        ("vit-p16", 22_224_896, 256),
    ],
)
def test_the_four_models(name, parameters, tokens):
    with torch.device("meta"):
        network = Architecture.named(name, 64).build()
    assert sum(values.numel() for values in network.parameters()) == parameters
    if tokens:
        assert (network.patch_embed.num_patches, len(network.blocks), network.blocks[0].attn.num_heads) == (
            tokens,
            7,
            8,
        )


@pytest.mark.parametrize(("lr", "weight_decay"), [(1e-3, 0), (3e-3, 0.5)])
def test_steps_are_those_of_plain_adam_at_a_real_rate(leaves, lr, weight_decay):
    settings = {"model": "timm:test_vit", "lr": lr, "weight_decay": weight_decay, "size": 32, "schedule": "linear"}
    trainer, twin = (trainer_of(leaves, **settings) for _ in range(2))
    network, losses = twin.plan.initial_network().double(), []
    start = {name: values.detach().clone() for name, values in network.named_parameters()}
    first, second = (dict.fromkeys(start, 0) for _ in range(2))
    for step, _ in zip(trainer.feed.steps(1), twin.feed.steps(1), strict=True):
        rate = lr * (1 - step / 6)
        trainer.step()
        views = normalize(twin.plan.augmentation(*twin.feed.next_batch()[:2]), IMAGENET_MEAN, IMAGENET_STD)
        rows = F.normalize(network(views.double()))
        powers = (rows @ rows.T / 0.5).exp()
        loss = sum(-(powers[i, (i + 16) % 32] / (powers[i].sum() - powers[i, i])).log() for i in range(32)) / 32
        network.zero_grad()
        loss.backward()
        losses.append(loss.item())
        for name, values in network.named_parameters():  # Loshchilov and Hutter 2019, algorithm 2
            first[name] = 0.9 * first[name] + 0.1 * values.grad
            second[name] = 0.999 * second[name] + 0.001 * values.grad**2
            mean, square = first[name] / (1 - 0.9 ** (step + 1)), second[name] / (1 - 0.999 ** (step + 1))
            is_decayed = name.endswith(".weight") and "norm" not in name
            values.data -= rate * (mean / (square.sqrt() + 1e-8) + (weight_decay if is_decayed else 0) * values.data)
    assert trainer.take_loss() == pytest.approx(np.mean(losses), abs=1e-5) and losses[-1] < losses[0] - 0.01
    for (name, expected), found in zip(network.named_parameters(), trainer.network.parameters(), strict=True):
        if not name.endswith("qkv.bias"):  # the keys' bias has no gradient, and Adam magnifies its rounding
            assert (found - expected).norm() < 0.005 * (expected - start[name]).norm(), name


def test_simclr_learns(leaves):
    losses = [
        row["loss"] for row in train(leaves, "run", epochs=12, lr=3e-3, projector="mlp", augment="crop-flip").metrics()
    ]
    assert losses[0] is None and losses[-1] < math.log(31) - 0.5


def test_supervised_training_on_tiny_imagenet_is_far_above_chance(reference):
    run = train(
        reference("tiny-imagenet-subset.zip"),
        "run",
        objective="supervised",
        size=32,
        epochs=3,
        eval_every=3,
        lr=3e-3,
        batch_size=64,
        augment="flip",
    )
    assert run.metrics()[0]["val_accuracy"] < 0.012 and run.metrics()[-1]["val_accuracy"] > 5 / 200


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "resnet18", "images": 32, "projector": "mlp"},
        {"model": "timm:test_efficientnet", "augment": "simclr+noise"},
    ],
)
def test_two_and_two_epochs_equal_four_bit_for_bit(leaves, settings):
    train(leaves, "parts", epochs=2, **settings)
    parts, whole = (train(leaves, out, epochs=4, **settings) for out in ("parts", "whole"))
    assert weights(parts) == weights(whole)
    assert [row["loss"] for row in parts.metrics()] == [row["loss"] for row in whole.metrics()]


def test_measuring_streaming_and_company_leave_the_weights_unchanged(leaves, shapes, monkeypatch):
    monkeypatch.setattr(feed, "MOST_CHUNK_STEPS", 4)
    alone = weights(train(leaves, "alone", epochs=2))
    measured = train(leaves, "measured", epochs=2, stimuli=shapes, downstream=shapes, keep_every=1, tensorboard=True)
    assert weights(measured) == weights(train(leaves, "streamed", epochs=2, stream="on")) == alone
    rows = measured.metrics()
    assert all("knn_source_disjoint" in row and "probe" in row for row in rows) and [row["epoch"] for row in rows] == [
        0,
        1,
        2,
    ]
    assert measured.curves_path.exists() and list(Path("measured/tensorboard").glob("events*"))
    for again in (
        shapebias.evaluate("measured", stimuli=shapes, epoch=1),
        shapebias.evaluate(measured.embeddings_path(1)),
    ):
        assert again["knn"]["shape_bias"] == rows[1]["knn"]["shape_bias"]
    assert shapebias.evaluate("measured", stimuli=shapes)["baselines"]["untrained"]["knn"] == rows[0]["knn"]

    small = TINY | {"model": "resnet18", "images": 32}
    jobs = [
        shapebias.Job.of(data, f"together-{seed}", **small, seed=seed)
        for seed, data in enumerate([leaves, "missing/data", leaves])
    ]
    first, failed, last = shapebias.train_together(jobs)
    assert isinstance(failed, synthgen.InputError) and weights(first) != weights(last) == weights(
        train(leaves, "single", **small, seed=2)
    )


@pytest.mark.parametrize(("count", "steps", "batch"), [(65, 1, 64), (10, 1, 10)])
def test_few_images_still_train(leaves, count, steps, batch):
    trainer = trainer_of(leaves, images=count, batch_size=64)
    assert np.shape(list(trainer.feed.order(1))) == (steps, batch)
    run = train(leaves, "run", images=count, batch_size=64, keep_every=1)
    assert weights(run) != run.weights_path(0).read_bytes() and run.metrics()[1]["loss"] > 0


def test_views_and_epochs_differ_and_each_image_comes_once_with_its_label(shapes):
    source, seen = trainer_of(shapes).feed, {}
    for epoch in (1, 2):
        batches = [source.next_batch() for _ in source.steps(epoch)]
        images, draws, labels = (torch.stack(parts) for parts in zip(*batches, strict=True))
        assert torch.equal(images[:, :16], images[:, 16:]) and len(draws.flatten(0, 1).unique(dim=0)) == 512
        seen[epoch] = [
            (image.numpy().tobytes(), int(label))
            for image, label in zip(images[:, :16].flatten(0, 1), labels.flatten(), strict=True)
        ]
    assert seen[1] != seen[2] and sorted(seen[1]) == sorted(
        (image.tobytes(), label) for image, label in synthgen.open_dataset(shapes)
    )


@given(st.floats(0.02, 1), st.floats(0.02, 1), st.integers(0, 99), st.sampled_from([None, "shape", "texture"]))
def test_subsets_are_nested_and_keep_clear_of_validation(shapes, one, two, seed, label):
    dataset, cues = with_cues(synthgen.open_dataset(shapes))
    small, large = (
        select(dataset, SubsetSettings(fraction=fraction, label=label), seed, uses_labels=bool(label))
        for fraction in sorted([one, two])
    )
    rows = small.train.images.rows
    assert set(rows) <= set(large.train.images.rows)
    if label:
        own, other = (cues.shapes, cues.textures) if label == "shape" else (cues.textures, cues.shapes)
        assert np.array_equal(small.train.labels, own[rows]) and len(set(own[rows])) == 16
        assert set(other[rows]) == set(range(16)) - set(other[small.val.images.rows])
    else:
        assert len(rows) == round(min(one, two) * 256) and np.ptp(np.bincount(small.train.labels, minlength=16)) <= 1


def test_the_controls_for_subsets(shapes):
    assert np.shape(list(trainer_of(shapes, fraction=0.25).feed.order(1))) == (4, 16)
    order = np.stack(list(trainer_of(shapes, fraction=0.25, equal_steps=True).feed.order(1)))
    assert np.bincount(order.ravel()).tolist() == [4] * 64
    assert np.bincount(trainer_of(shapes, fraction=0.25, subset_by="class").feed.labels).max() == 16


def test_base_to_novel_trains_on_base_classes_only(shapes):
    chosen = select(synthgen.open_dataset(shapes), SubsetSettings(label="shape", shots=3), 0, uses_labels=True)
    parts = [chosen.train, chosen.val, *chosen.novel]
    base, base_val, novel, novel_val = (set(part.images.labels) for part in parts)
    assert base == base_val and novel == novel_val and len(base) == len(novel) == 8 and not base & novel
    assert len({row for part in parts for row in part.images.rows}) == 2 * (24 + 16)
    row = train(shapes, "run", label="shape", shots=3).metrics()[-1]
    assert row["harmonic_mean"] == pytest.approx(
        2 * row["val_accuracy"] * row["novel_accuracy"] / (row["val_accuracy"] + row["novel_accuracy"])
    )


def test_a_frozen_encoder_keeps_its_parameters_and_buffers(leaves, shapes):
    first = train(leaves, "first")
    second = train(shapes, "second", model=None, init="first", freeze=True, keep_every=1)
    before, start, after = map(load_file, (first.weights_path(), second.weights_path(0), second.weights_path()))
    assert all(torch.equal(values, after[name]) for name, values in before.items())
    assert not torch.equal(start["fc.weight"], after["fc.weight"])


def test_a_pretrained_classifier_keeps_its_rows_for_imagenet_classes():
    published = timm.create_model("test_resnet")
    published.pretrained_cfg["mean"] = (0.1, 0.2, 0.3)
    timm.models.save_for_hf(published, "published", safe_serialization=True)
    wnids = {"n02123045": 281, "n02690373": 404, "n03041632": 499}  # tabby, airliner and cleaver
    write_tree("photos", {f"{wnid}/{seed}.png": noise_image(seed, 32) for wnid in wnids for seed in range(2)})
    write_tree(
        "stimuli",
        {f"{a}{n}-{b}{n}.png": noise_image(n, 32) for a in ("cat", "dog") for b in ("knife", "oven") for n in range(3)},
    )
    run = train(
        "photos", "run", model="timm:published", pretrained=True, objective="supervised", epochs=0, stimuli="stimuli"
    )
    assert torch.equal(
        run.encoder().model.fc.weight, published.fc.weight[list(wnids.values())]
    ) and run.encoder().mean == [0.1, 0.2, 0.3]
    row = run.metrics()[0]
    assert "decision" not in row and (row["decision_partial"]["covered"], row["decision_partial"]["n"]) == (
        ["airplane", "cat", "knife"],
        3,
    )


def test_normalising_by_the_data(shapes):
    pixels, constants = pixels_of(shapes).reshape(-1, 3) / 255, trainer_of(shapes, normalise="data").plan.preprocessing
    assert constants["mean"] == pytest.approx(pixels.mean(0)) and constants["std"] == pytest.approx(pixels.std(0))


def test_divergence_keeps_the_last_good_checkpoint(leaves):
    with pytest.raises(synthgen.InputError, match="diverged in epoch 1"):
        train(leaves, "run", lr=1e12, weight_decay=10, epochs=3)
    assert all(values.isfinite().all() for values in load_file("run/checkpoint.safetensors").values())
    assert shapebias.Run("run").encoder().provenance["epoch"] == 0


def test_damage_is_named_or_repaired_and_other_runs_are_left_alone(leaves):
    run = train(leaves, "run", epochs=2)
    clean, rows = weights(run), run.metrics()
    flip_byte(run.weights_path())
    refuses("model.safetensors is cut or altered", "shapebias", "eval", "run")
    run.metrics_path.write_text('{"epoch": 0, "lo')
    assert weights(train(shutil.copytree(leaves, "moved"), "run", epochs=2)) == clean and run.metrics() == rows
    flip_byte(run.checkpoint_path)
    before = snapshot("run")
    for settings, cause in [
        ({"epochs": 3}, "checkpoint.safetensors is cut or altered"),
        ({"seed": 1}, "seed is 0 there, 1 here"),
    ]:
        with pytest.raises(synthgen.InputError, match=cause):
            train(leaves, "run", **settings)
    assert snapshot("run") == before
    run.config_path.write_text(run.config_path.read_text().replace('"size": 32', '"size": 64'))
    refuses("config.json is damaged", "shapebias", "eval", "run")
    refuses("no classes", "shapebias", "train", "--data", leaves, "--objective", "supervised")


def test_bfloat16_follows_float32(leaves):
    losses = [train(leaves, name, precision=name, images=32).metrics()[1]["loss"] for name in ("float32", "bfloat16")]
    assert losses[0] == pytest.approx(losses[1], abs=0.02) and losses[0] != losses[1]


def test_two_ranks_give_one_ranks_loss_and_gradients(leaves):
    # After one step, Adam's first moment is a tenth of the gradient.
    options = [
        "--model",
        "timm:test_vit",
        "--batch-size",
        16,
        "--images",
        16,
        "--epochs",
        1,
        "--stimuli",
        "none",
        "--device",
        "cpu",
        "--precision",
        "float32",
    ]
    arguments = [*map(str, ["train", "--data", leaves, *options]), "--out"]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run(
        [*launcher, "--no-python", Path(sys.executable).with_name("shapebias"), *arguments, "two"],
        check=True,
        timeout=300,
    )
    succeeds("shapebias", *arguments, "one")
    one, two = (shapebias.Run(name) for name in ("one", "two"))
    assert two.config["execution"]["ranks"] == 2 and two.metrics()[1]["loss"] == pytest.approx(
        one.metrics()[1]["loss"], abs=1e-5
    )
    moments = [
        torch.cat([v.flatten() for k, v in sorted(load_file(run.checkpoint_path).items()) if "/exp_avg/" in k])
        for run in (one, two)
    ]
    assert (moments[0] - moments[1]).norm() < 1e-3 * moments[0].norm()


@pytest.mark.parametrize(
    "settings", [{"model": "vit-p8"}, {"model": "resnet18", "objective": "supervised", "normalise": "data"}]
)
def test_timm_loads_an_export_with_its_preprocessing(shapes, settings):
    run = train(shapes, "run", images=16, **settings)
    succeeds("shapebias", "export", "run", "--out", "exported")
    model = timm.create_model("local-dir:exported", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = np.stack([noise_image(seed, 48) for seed in range(2)])
    expected = model.forward_head(
        model.forward_features(torch.stack([transform(Image.fromarray(image)) for image in images])), pre_logits=True
    )
    for source in (run, "timm:exported"):
        encoder = shapebias.load_encoder(source)
        assert encoder.encode(SizedImages(images, encoder.size)).embeddings == pytest.approx(
            expected.detach().numpy(), abs=1e-4
        )
    assert json.loads(Path("exported/config.json").read_text())["num_classes"] == model.num_classes
