"""Runs and studies show what was asked for, on the inputs as they are now, and train nothing twice."""

import csv
import json
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import shapebias
import synthgen
from helpers import cli, flip_byte, noise_image, refuses, succeeds, train, trainer_of, weights, write_tree
from shapebias.training.plan import Plan
from shapebias.training.trainer import Trainer
from synthgen.support import files

DEFAULTS = """
[defaults]
model = "timm:test_vit"
batch_size = 16
epochs = 2
stimuli = "none"
figure = "table"
"""


@pytest.fixture
def trained(monkeypatch):
    """The folders' plans that a trainer was made for."""
    plans, start = [], Trainer.__init__
    monkeypatch.setattr(Trainer, "__init__", lambda self, plan, *rest: plans.append(plan) or start(self, plan, *rest))
    return plans


@pytest.fixture(scope="module")
def other_shapes(tmp_path_factory):
    return synthgen.generate(synthgen.Silhouettes(n=128, size=32, seed=1), tmp_path_factory.mktemp("other")).folder


def photos(folder, seed=0):
    return write_tree(folder, {f"{n}.png": noise_image(100 * seed + n, 32) for n in range(16)})


def study(action, text=None, *options, manifest="study.toml"):
    if text:
        write_tree(".", {manifest: (text + DEFAULTS).encode()})
    return succeeds("shapebias", "study", action, manifest, *options)


def states(*options, manifest="study.toml"):
    status = json.loads(study("status", None, "--json", *options, manifest=manifest))
    return {name: [state for state, count in counts.items() if count] for name, counts in status["experiments"].items()}


def table(experiment):
    return list(csv.DictReader(Path(f"studies/study/report/{experiment}.csv").read_text().splitlines()))


def page():
    return Path("studies/study/report/index.html").read_text()


@pytest.mark.parametrize("steps", [[()], [("--only", "first"), ("--only", "second")]])
def test_experiments_that_share_a_run_each_get_what_they_asked_for(leaves, shapes, other_shapes, trained, steps):
    text = f"""
        experiments.first = {{ data = "{leaves}", stimuli = "{shapes}", downstream = "{shapes}", eval_every = 2 }}
        experiments.second = {{ data = "{leaves}", stimuli = "{other_shapes}", downstream = "{shapes}", probe_holdout = true, probe_images = 99 }}
        experiments.third = {{ data = "{leaves}" }}
    """  # noqa: E501
    for options in steps:
        study("run", text, *options)
    (run,) = Path("studies/study/runs").iterdir()
    asked = {
        "first": {"stimuli": shapes},
        "second": {"stimuli": other_shapes, "probe_holdout": True, "probe_images": 99},
    }
    for name, settings in asked.items():
        expected, rows = shapebias.evaluate(run, downstream=shapes, baselines=False, **settings), table(name)
        assert int(rows[2]["knn.shape_correct"]) == expected["knn"]["shape_correct"]
        assert float(rows[2]["probe.converged_top1"]) == expected["probe"]["converged_top1"]
        assert bool(rows[1]["knn.shape_correct"]) == (name == "second")
    assert len(trained) == 1 and "knn.shape_bias" not in table("third")[0]
    assert table("first")[2]["knn.shape_correct"] != table("second")[2]["knn.shape_correct"]


def test_a_finished_run_is_measured_at_every_kept_epoch(leaves, shapes, other_shapes, trained):
    settings = {"epochs": 3, "keep_every": 2}
    live = train(leaves, "live", stimuli=shapes, downstream=shapes, **settings).metrics()
    before = weights(train(leaves, "late", **settings))
    late = train(leaves, "late", stimuli=shapes, downstream=shapes, **settings)
    assert weights(late) == before and len(trained) == 2 and "knn" not in late.metrics()[1]
    for epoch in (0, 2, 3):
        assert all(late.metrics()[epoch][key] == live[epoch][key] for key in ("knn", "probe", "stimuli"))
    for stimuli, count in [(other_shapes, 128), (shapes, 256)]:
        run = train(leaves, "late", stimuli=stimuli, **settings)
        assert run.metrics()[3]["knn"]["n"] == len(np.load(run.embeddings_path(3))["embeddings"]) == count
    assert len(list(run.measurements())) == 3


def test_a_study_measures_finished_runs_on_new_stimuli_and_says_so(leaves, shapes, trained):
    study("run", f'experiments.one = {{ data = "{leaves}" }}')
    Path("study.toml").write_text(f'experiments.one = {{ data = "{leaves}", stimuli = "{shapes}" }}{DEFAULTS}')
    assert states() == {"one": ["pending"]}
    assert "measured after training" in study("run") and "measured after training" in page()
    assert [bool(row["knn.shape_bias"]) for row in table("one")] == [True, False, True] and len(trained) == 1


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_cut_shard_of_the_downstream_data_is_an_error(leaves, shapes, when, monkeypatch):
    shard = shutil.copytree(shapes, "downstream") + "/shard-00000.h5"
    take_loss = Trainer.take_loss

    def cut():
        with Path(shard).open("r+b") as file:
            file.truncate(9000)

    if when == "before":
        cut()
    monkeypatch.setattr(Trainer, "take_loss", lambda self: cut() or take_loss(self))
    Path("study.toml").write_text(f'experiments.one = {{ data = "{leaves}", downstream = "downstream" }}{DEFAULTS}')
    ran = cli("shapebias", "study", "run", "study.toml")
    assert ran.exit_code == 1 and "shard-00000.h5 is cut" in ran.stdout and "shard-00000.h5 is cut" in page()


def test_collapsed_embeddings_stop_no_run_and_no_other_measure(shapes, monkeypatch):
    class Collapsed(shapebias.Encoder):
        def encode(self, *arguments, **options):
            features = super().encode(*arguments, **options)
            return features._replace(embeddings=np.ones_like(features.embeddings))

    monkeypatch.setattr("shapebias.training.plan.Encoder", Collapsed)
    row = train(shapes, "run", label="shape", stimuli=shapes).metrics()[1]
    assert "constant" in row["not_measured"] and "val_accuracy" in row and "knn" not in row


def test_a_new_setting_leaves_stored_runs_alone_while_it_has_its_default(leaves, trained, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Later(shapebias.TrainConfig):
        warmup: float = synthgen.option(0.0, "A setting of a later release.", 0, 1)

    train(leaves, "run")
    study("run", f'experiments.one = {{ data = "{leaves}" }}')
    monkeypatch.setattr("shapebias.training.config.TrainConfig", Later)
    train(leaves, "run", warmup=0.0)
    assert states() == {"one": ["done"]} and study("run") and len(trained) == 2
    with pytest.raises(synthgen.InputError, match=r"warmup is None there, 0\.1 here"):
        train(leaves, "run", warmup=0.1)


def test_a_local_copy_in_the_place_of_a_stand_in():
    text = """
        datasets.p = { generator = "atoms", n = 16, size = 32, stand_in = "atoms" }
        experiments.e1 = { data = "p" }
        experiments.e2 = { data = "p", seed = 1 }
        experiments.look = { data = "p", figure = "attention" }
    """
    study("run", text)
    entropy, losses = table("look")[0]["entropy"], table("e2")
    assert "Stand-ins:" in page() and Path("studies/study/report/look-1.png").exists()
    use = ("--use", f"p={photos('real')}")
    study("run", None, *use, "--only", "e1")
    assert states(*use) == states() == {"e1": ["done"], "e2": ["pending"], "look": ["pending"]}
    assert "Stand-ins:" not in page() and "loss" not in table("e2")[0] and "entropy" not in table("look")[0]
    assert not Path("studies/study/report/look-1.png").exists()
    study("run", None, *use, "--only", "look")
    assert table("look")[0]["entropy"] != entropy
    study("run", None, "--only", "e1")
    assert "Stand-ins:" in page() and (table("look")[0]["entropy"], table("e2")) == (entropy, losses)


def test_manifests_of_one_name_do_not_share_results(trained):
    text = 'experiments.one = { data = "images" }'
    for seed, project in enumerate(["p1", "p2"]):
        photos(f"{project}/images", seed)
        write_tree(project, {"study.toml": (text + DEFAULTS).encode()})
        assert states(manifest=f"{project}/study.toml") == {"one": ["pending"]}
        study("run", manifest=f"{project}/study.toml")
    assert states(manifest="p1/study.toml") == {"one": ["done"]} and len(trained) == 2


@pytest.mark.parametrize("change", ["image", "recipe", "init"])
def test_a_changed_input_is_not_done(leaves, change):
    photos("images")
    Path("recipe.toml").write_text('[[parts]]\ngenerator = "atoms"')
    train(leaves, "first", model="timm:test_vit")
    text = """
        datasets.mixed = { generator = "mix", recipe = "recipe.toml", n = 16, size = 32 }
        experiments.image = { data = "images" }
        experiments.recipe = { data = "mixed" }
        experiments.init = { data = "leaves", init = "first" }
    """
    study("run", f'{text}\ndatasets.leaves.source = "{leaves}"')
    Path("images/study.log").write_text("no input")
    if change == "image":
        noise_image(999, 32).save("images/3.png")
    elif change == "recipe":
        Path("recipe.toml").write_text('[[parts]]\ngenerator = "dead-leaves"')
    else:
        train(leaves, "first", model="timm:test_vit", epochs=2)
    assert states() == {name: ["pending" if name == change else "done"] for name in ("image", "recipe", "init")}


def test_other_weights_in_a_models_folder_are_another_run(leaves, trained):
    text = f'experiments.one = {{ data = "{leaves}", model = "timm:mine", pretrained = true, epochs = 0 }}'
    Path("study.toml").write_text(text + DEFAULTS)
    for _ in range(2):
        timm.models.save_for_hf(timm.create_model("test_resnet"), "mine", safe_serialization=True)
        assert states() == {"one": ["pending"]}
        study("run")
    assert len(trained) == 2 and states() == {"one": ["done"]}


def test_results_whose_data_is_gone_are_shown_and_marked():
    photos("images")
    study("run", 'datasets.mine.source = "images"\nexperiments.one = { data = "mine" }')
    shutil.rmtree("images")
    study("report")
    assert states() == {"one": ["done"]} and "images is not here" in page()


def test_two_datasets_with_one_title_are_two_rows():
    text = """
        generated = { n = 16, size = 32 }
        datasets.a = { generator = "atoms", title = "Same" }
        datasets.b = { generator = "dead-leaves", title = "Same" }
        experiments.one = { data = ["a", "b"] }
    """
    study("run", text)
    assert "<td>Same [a]</td>" in page() and "<td>Same [b]</td>" in page() and " ± 0" not in page()


def test_a_study_repairs_altered_weights(leaves):
    study("run", f'experiments.one = {{ data = "{leaves}" }}')
    (path,) = Path("studies/study/runs").glob("*/model.safetensors")
    whole = path.read_bytes()
    flip_byte(path, 0.9)
    study("run")
    assert path.read_bytes() == whole


def test_a_study_hashes_each_shard_once_and_plans_each_run_once(monkeypatch):
    synthgen.as_dataset(photos("images", seed=77))
    counts, sha256_of, plan = Counter(), files.sha256_of, Plan.of
    monkeypatch.setattr(files, "sha256_of", lambda path: counts.update([Path(path).name]) or sha256_of(path))
    monkeypatch.setattr(Plan, "of", lambda *arguments: counts.update(["plans"]) or plan(*arguments))
    study("run", 'experiments.one = { data = "images", seed = [0, 1, 2], objective = "simclr", epochs = 0 }')
    assert counts == {"shard-00000.h5": 1, "plans": 3}


def test_a_vit_sees_the_whole_of_an_image_that_its_patches_do_not_divide():
    marked = np.zeros((40, 40, 3), np.uint8)
    marked[36:, 36:] = 255

    class Marked(synthgen.Generator):
        name = "marked"

        def render(self, start, stop):
            return {"images": np.stack([marked] * (stop - start))}

    data = synthgen.generate(Marked(n=2, size=40), "data")
    trainer, seen = trainer_of(data, model="timm:vit_tiny_patch16_224", augment="none"), []
    trainer.network.patch_embed.proj.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    next(trainer.feed.steps(1))
    trainer.step()
    assert seen[0].shape[2:] == (32, 32) and seen[0][0, 0, -1, -1] > 2
    refuses(
        "give a --size that 16 divides",
        "shapebias",
        "train",
        "--data",
        "data",
        "--model",
        "timm:test_vit",
        "--size",
        40,
    )


@pytest.mark.parametrize("model", ["timm:test_vit", "timm:test_resnet"])
def test_weight_decay_spares_norms_biases_and_position_embeddings(leaves, model):
    trainer = trainer_of(leaves, model=model, weight_decay=1.0, lr=0.5, projector="mlp")
    for values in trainer.model.parameters():
        values.data.fill_(1)
        values.grad = torch.zeros_like(values)
    trainer.optimiser.step(torch.ones(()))
    layers = [layer for layer in trainer.model.modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    decayed = {id(layer.weight) for layer in layers}
    assert all(values.mean() == (0.5 if id(values) in decayed else 1) for values in trainer.model.parameters())


def test_eval_never_probes_a_run_on_images_whose_labels_it_learnt(shapes):
    train(shapes, "run", objective="supervised")
    refuses("that the run trains on", "shapebias", "eval", "run", "--stimuli", "none", "--downstream", shapes)
