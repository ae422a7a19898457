"""`shapebias score`, and the intervals that it prints."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import shapebias
import synthgen
from helpers import ROOT, noise_image, pixels_of, refuses, snapshot, succeeds, write_tree
from shapebias.data.downstream import load_downstream
from shapebias.evaluation.instruments import ProbeInstrument
from shapebias.measures.accuracy import accuracy_interval, difference_interval, packed, unpacked
from shapebias.studies.config import ScoreConfig
from shapebias.studies.scoring import score as scoring
from shapebias.training.trainer import Trainer

STRIPES = f"{ROOT / 'examples' / 'stripes.py'}:Stripes"


@pytest.fixture
def small(shapes):
    """Settings for a ranking in a second or two."""
    Path("small.toml").write_text('model = "convnet"\nsize = 32\nview_size = 16\nbatch_size = 16\nsteps = 3\nlr = 0.01')
    return {"recipe": "small.toml", "downstream": shapes, "stimuli": shapes, "images": 32, "precision": "float32"}


def options(settings):
    return [part for key, value in settings.items() for part in (f"--{key.replace('_', '-')}", value)]


def simulated(rng, seeds, seed_deviation):
    """Two datasets' answers, where images differ in how hard they are, and in which dataset suits them."""
    hardness, suits = rng.uniform(0.2, 0.6, 400), rng.uniform(-0.15, 0.15, 400)
    chances = [hardness + sign * suits + rng.normal(0, seed_deviation, (seeds, 1)) for sign in (1, -1)]
    return [rng.random((seeds, 400)) < chance for chance in chances]


@pytest.mark.parametrize(("seeds", "seed_deviation"), [(1, 0), (3, 0), (3, 0.02), (10, 0.05)])
def test_intervals_cover_the_truth_95_times_in_100(seeds, seed_deviation):
    rng = np.random.default_rng(0)
    pairs = [simulated(rng, seeds, seed_deviation) for _ in range(1000)]
    accuracies = np.array([accuracy_interval(first) for first, _ in pairs])
    differences = np.array([difference_interval(*pair) for pair in pairs])
    for intervals, truth in [(accuracies, 0.4), (differences, 0)]:
        assert 0.925 < ((intervals[:, 0] < truth) & (truth < intervals[:, 1])).mean() < 0.98


@given(st.integers(0, 3000))
def test_one_seeds_interval_is_wilsons(count):
    right = np.arange(3000) < count
    expected = binomtest(count, 3000).proportion_ci(method="wilson")
    assert accuracy_interval(right[None]) == pytest.approx(list(expected), abs=1e-4)
    assert np.array_equal(unpacked(packed(right[:count]), count), right[:count])


def test_the_json_has_a_line_for_each_dataset_and_the_probe_of_eval(small, leaves, shapes):
    given = [str(leaves), "fractals:classes=4", "spectrum:colour=false,canvas=32", str(leaves)]
    printed = succeeds("shapebias", "score", *given, *options(small), "--seeds", 2, "--json")
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [line["data"] for line in lines] == given and lines[0] == lines[3]
    assert lines == shapebias.score(given, **small, seeds=2)
    assert [line["top1"] for line in sorted(lines, key=lambda line: line["rank"])] == sorted(
        (line["top1"] for line in lines), reverse=True
    )

    found = [shapebias.evaluate(run, downstream=shapes, stimuli=shapes) for run in lines[1]["runs"]]
    assert lines[1]["top1"] == pytest.approx(np.mean([result["probe"]["converged_top1"] for result in found]))
    assert lines[1]["interval"][0] < lines[1]["top1"] < lines[1]["interval"][1]
    biases = [result["knn_source_disjoint"]["shape_bias"] for result in found]
    assert lines[1]["knn_source_disjoint"]["shape_bias"] == pytest.approx(np.mean(biases))
    twins = [shapebias.Run(run).encoder() for run in lines[1]["runs"]]
    twins = [shapebias.Encoder(twin.untrained(), size=32) for twin in twins]
    untrained = [shapebias.evaluate(twin, downstream=shapes, stimuli="none") for twin in twins]
    assert lines[1]["untrained_top1"] == pytest.approx(np.mean([r["probe"]["converged_top1"] for r in untrained]))


def test_every_dataset_gets_one_augmentation_and_one_count_of_steps(small, leaves):
    Path("small.toml").write_text('model = "convnet"\nbatch_size = 16\nepochs = 2')
    lines = shapebias.score([leaves, "fractals:classes=2,n=16"], **small)
    trained = [shapebias.Run(line["runs"][0]).config["train"] for line in lines]
    assert trained[0] == trained[1] and (trained[0]["steps"], trained[0]["augment"]) == (4, "crop+flip+colour+blur")
    assert scoring.common_training(ScoreConfig(recipe="baradad")).steps == 200 * (105_000 // 768)


def test_runs_are_shared_and_the_untrained_network_is_probed_once(small, leaves, monkeypatch):
    probes, embed = [], ProbeInstrument.embed
    monkeypatch.setattr(ProbeInstrument, "embed", lambda *given: probes.append(1) or embed(*given))
    first, _ = shapebias.score([leaves, "oriented"], **small)
    assert len(probes) == 3
    monkeypatch.setattr(Trainer, "step", None)
    (again,) = shapebias.score(synthgen.open_dataset(leaves), **small)
    assert again["runs"] == first["runs"] and again["top1"] == first["top1"] and len(probes) == 3
    assert Path(again["plot"]).is_file() and again["plot"] != first["plot"]


def test_the_photographs_are_none_of_the_probes(small, shapes, leaves, monkeypatch):
    monkeypatch.setattr(scoring, "FEWEST_PHOTOGRAPHS", 10)
    table = succeeds("shapebias", "score", leaves, shapes, *options(small | {"images": 256, "probe_images": 100}))
    rows = table.splitlines()
    assert f"other images of {shapes.name}" in rows[1] and "untrained network" in rows[4]
    assert f"{shapes} may hold the probe's own images" in table and "give --seeds 3" in rows[-1]

    probe = load_downstream(str(shapes), 32, images=100)
    runs = [shapebias.Run(folder).config["data"] for folder in Path("studies/score/runs").iterdir()]
    (copy,) = (data for data in runs if data["config"]["generator"] == "copy")
    folder = synthgen.support.files.cache_folder("datasets", copy["name"])
    trained, probed = ({image.tobytes() for image in images} for images in (pixels_of(folder), probe.train.images()))
    probed |= {image.tobytes() for image in probe.val.images()}
    assert not trained & probed and len(trained | probed) == 256


def test_it_tells_data_that_teaches_from_data_that_does_not(leaves):
    shapes = synthgen.generate(synthgen.Silhouettes(n=1536, size=32, seed=1), "shapes").folder
    blank = write_tree("blank", {f"{seed}.png": noise_image(seed, 1).resize((32, 32)) for seed in range(32)})
    recipe = (ROOT / "data_manifests/training/quick.toml").read_text()
    Path("mine.toml").write_text(
        recipe.replace("size = 64", "size = 32").replace("batch_size = 128", "batch_size = 32")
    )
    settings = {"recipe": "mine.toml", "downstream": shapes, "stimuli": "none", "steps": 60, "seeds": 2}
    table = succeeds("shapebias", "score", blank, leaves, *options(settings))
    assert table.splitlines()[-1].startswith(f"Training on {leaves} clearly helps")
    assert table.endswith("It is clearly above the other dataset.\n")
    assert [line["clearly_above"] for line in shapebias.score([blank, leaves], **settings)] == [[], ["blank"]]


def test_a_users_own_generator_recipe_or_selection(small, leaves, registries):
    Path("mixed.toml").write_text(f'[[parts]]\ngenerator = "{STRIPES}"\n[[parts]]\ngenerator = "dead-leaves"')
    some = synthgen.open_dataset(leaves).select(slice(20))
    lines = shapebias.score([f"{STRIPES}:cycles=3", "mixed.toml", synthgen.DeadLeaves(n=24), some], **small)
    made = [shapebias.Run(line["runs"][0]).config["data"]["config"] for line in lines]
    assert [config["generator"] for config in made] == ["stripes", "mix", "dead-leaves", "copy"]
    assert made[0]["cycles"] == 3 and [line["images"] for line in lines] == [32, 32, 24, 20]


def test_a_manifest_takes_a_generator_beside_it_and_notices_an_edit():
    code = (ROOT / "examples/stripes.py").read_text().replace("@synthgen.register\n", "")
    code = code.replace("    def render", '    def concurrency(self):\n        return "processes"\n\n    def render')
    manifest = """[datasets]
mine = { generator = "own.py:Stripes", n = 300, size = 16 }
[experiments.main]
data = "mine"
model = "convnet"
steps = 1
stimuli = "none"
figure = "table"
"""
    write_tree("work", {"own.py": code.encode(), "study.toml": manifest.encode()})
    assert shapebias.run_study(shapebias.load_study("work/study.toml"))["runs"]["done"] == 1
    Path("work/own.py").write_text(code.replace("127.5", "100.0"))
    assert shapebias.study_status(shapebias.load_study("work/study.toml"))["runs"]["pending"] == 1


def test_without_the_stimuli_it_still_scores(small, leaves, messages):
    (line,) = shapebias.score(leaves, **small | {"stimuli": None})
    assert line["knn_source_disjoint"] is None and any("won't be measured" in message for message in messages)


@pytest.mark.parametrize(
    ("cause", "dataset"),
    [
        ("did you mean 'fractals'", "fractal"),
        ("data/gone does not exist", "data/gone"),
        ("did you mean 'squares'", "dead-leaves:leaves=square"),
        ("is not KEY=VALUE", "dead-leaves:squares"),
        ("classes must be of type int", "fractals:classes=many"),
        ("name the generator's class too", "own.py"),
        ("did you mean 'Other'", "own.py:Others"),
        ("own.py:Other is not a generator", "own.py:Other"),
        ("broken.py fails at line 2 (ZeroDivisionError", "broken.py:Mine"),
        ("gone.py does not exist", "gone.py:Mine"),
    ],
)
def test_a_bad_dataset_is_refused_before_any_other_is_trained(small, leaves, cause, dataset):
    write_tree(".", {"own.py": b"class Other: pass", "broken.py": b"\n1 / 0"})
    refuses(cause, "shapebias", "score", leaves, dataset, *options(small))
    assert not Path("studies").exists()


def test_other_refusals(small, leaves):
    before = snapshot(write_tree("taken", {"notes.txt": b"mine"}))
    refuses("holds something other", "shapebias", "score", leaves, *options(small), "--out", "taken")
    refuses("has no classes to probe", "shapebias", "score", leaves, *options(small | {"downstream": leaves}))
    assert snapshot("taken") == before


def test_runs_that_were_searched_on_the_holdout_are_scored_on_validation_without_training(leaves, small):
    shapebias.score(leaves, "searched", **small, probe_images=50, probe_holdout=True)
    (again,), (fresh,) = (shapebias.score(leaves, out, **small) for out in ("searched", "fresh"))
    assert (again["top1"], again["untrained_top1"]) == (fresh["top1"], fresh["untrained_top1"])
    assert len(list(Path("searched/runs").iterdir())) == 1
