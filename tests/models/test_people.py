"""Decisions, and their agreement with people's."""

import csv
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shapebias
from helpers import STIMULUS_NAMES, TINY, noise_image, refuses, succeeds, train, write_tree
from shapebias.measures.people import error_consistency
from shapebias.models import inference
from synthgen.stimuli.cues import Cues


def kappa(first, second):
    cues = Cues.from_categories(np.arange(len(first)).astype(str), np.arange(len(first)) % 2)
    return error_consistency(np.array([first], bool), np.array([second], bool), cues)


def test_the_case_worked_by_hand():
    counts = [192, 41, 695, 352]
    found = kappa(np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts))
    assert found.value == pytest.approx(0.0766, abs=5e-5)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=4, max_size=50))
def test_kappa_is_symmetric_bounded_and_one_with_itself(pairs):
    first, second = np.transpose(pairs)
    assert kappa(first, second).value == pytest.approx(kappa(second, first).value) and kappa(first, first).value == 1
    assert -1 - 1e-9 <= kappa(first, second).value <= 1


def test_the_interval_of_kappa_covers_its_value():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        first = rng.random(160) < 0.7
        second = np.where(rng.random(160) < 0.4, first, rng.random(160) < 0.7)  # so kappa is 0.4
        low, high = kappa(first, second).interval(-1, 1)
        covered.append(low <= 0.4 <= high)
    assert 0.91 < np.mean(covered) < 0.98


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SHAPEBIAS_CACHE", str(tmp_path / "cache"))


def guessing(images):
    return images.flatten(1)[:, 20000:21000]


GUESSING = shapebias.Encoder(guessing, imagenet_indices=range(1000))


def test_peoples_known_answers_on_the_outlines(reference, own_cache):
    zipfile.ZipFile(reference("geirhos-outlines.zip")).extractall("copy")
    succeeds("synthgen", "fetch", "edges", "--from", "copy")
    results = shapebias.evaluate_all([GUESSING], stimuli="edges,filled-silhouettes")
    found = [(result["people"]["human_accuracy"], result["people"]["human_error_consistency"]) for result in results]
    assert np.ravel(found) == pytest.approx([0.871, 0.318, 0.753, 0.476], abs=0.001)
    by_path = shapebias.evaluate(GUESSING, stimuli=next(Path("copy").rglob("edges")))
    assert by_path["people"] == results[0]["people"] and "people, with each other" in str(by_path)
    refuses("--head-data", "shapebias", "eval", "pixels", "--stimuli", "edges")


def test_all_1280_images_count_on_cue_conflict(reference, own_cache):
    succeeds("synthgen", "fetch", "cue-conflict-people", "--from", reference("geirhos-decisions.zip"))
    tabby = 99 * torch.eye(1000)[281]
    cat = shapebias.Encoder(lambda x: x.flatten(1)[:, :1000] + tabby, imagenet_indices=range(1000), size=32)
    found = shapebias.evaluate(cat, stimuli=reference("cue-conflict-64.zip"), baselines=False)
    with zipfile.ZipFile(reference("geirhos-decisions.zip")) as archive:
        tables = [archive.read(name).decode() for name in archive.namelist() if "subject" in name]
    kappas = []
    for table in tables:
        trials = [(row["category"], row["object_response"]) for row in csv.DictReader(io.StringIO(table))]
        ours, theirs = np.array([(shape == "cat", shape == answer) for shape, answer in trials]).T
        expected = ours.mean() * theirs.mean() + (1 - ours.mean()) * (1 - theirs.mean())
        kappas.append(((ours == theirs).mean() - expected) / (1 - expected))
    people = found["people"]
    assert (people["n"], found["decision"]["n"], people["accuracy"]) == (1280, 1200, 1 / 16)
    assert people["error_consistency"] == pytest.approx(np.mean(kappas))
    assert people["human_error_consistency"] == pytest.approx(0.331, abs=0.001)


COLOURS = {"cat": (200, 0, 0), "car": (0, 200, 0), "dog": (0, 0, 200), "oven": (200, 200, 200)}
WORDNET = {"cat": "n02123045", "car": "n04285008", "dog": "n02099601", "oven": "n04111531"}


def coloured(label, seed):
    noise = np.random.default_rng(seed).integers(50, size=(16, 16, 3))
    return Image.fromarray((COLOURS[label] + noise).astype(np.uint8))


@pytest.mark.parametrize("folders", [dict(zip(COLOURS, COLOURS, strict=True)), WORDNET])
def test_a_fitted_head_decides_by_what_its_photographs_taught(folders):
    write_tree(
        "photos", {f"{folders[name]}/{seed}.png": coloured(name, seed) for name in COLOURS for seed in range(20)}
    )
    seen_as = [name[:3] if place < 9 else name[5:-5] for place, name in enumerate(STIMULUS_NAMES)]
    write_tree("few", {name: coloured(seen_as[place], 99 + place) for place, name in enumerate(STIMULUS_NAMES)})
    line = ["eval", "pixels", "--stimuli", "few", "--head-data", "photos"]
    found = json.loads(succeeds("shapebias", *line, "--json"))
    score = found["decision_partial"]
    assert (score["shape_correct"], score["texture_correct"], score["covered"]) == (9, 3, sorted(COLOURS))
    assert found["protocol"]["head"]["accuracy"] == 1 and "100.0% top-1 on photos" in succeeds("shapebias", *line)
    write_tree("photos", {f"{folders['cat']}/leak{n}.png": Path("few/cat1-dog1.png").read_bytes() for n in range(5)})
    refuses("holds 1 of the stimuli", "shapebias", *line)


def test_a_run_logs_the_decisions_of_a_head_as_eval_gives_them(leaves):
    write_tree("photos", {f"{name}/{seed}.png": coloured(name, seed) for name in COLOURS for seed in range(20)})
    seen_as = [name[:3] if place < 9 else name[5:-5] for place, name in enumerate(STIMULUS_NAMES)]
    write_tree("few", {name: coloured(seen_as[place], 99 + place) for place, name in enumerate(STIMULUS_NAMES)})
    assert "decision_partial" not in train(leaves, "run", stimuli="few", size=16).metrics()[-1]
    run = train(leaves, "run", stimuli="few", size=16, head_data="photos")
    logged = run.metrics()[-1]["decision_partial"]
    assert (logged["shape_correct"], logged["texture_correct"]) == (9, 3)
    assert logged == shapebias.evaluate(run, stimuli="few", head_data="photos")["decision_partial"]
    assert logged["categories"]["cat"]["interval"][0] < 1 == logged["categories"]["cat"]["shape_bias"]


def test_a_head_and_a_probe_share_a_pass_and_runs_share_their_start(leaves, monkeypatch):
    write_tree("photos", {f"{name}/{seed}.png": coloured(name, seed) for name in COLOURS for seed in range(20)})
    write_tree("few", {name: noise_image(place) for place, name in enumerate(STIMULUS_NAMES)})
    passes, run_model = [], inference.run_model
    monkeypatch.setattr(
        inference, "run_model", lambda *given, **more: passes.append(given) or run_model(*given, **more)
    )
    measuring = {"stimuli": "few", "size": 16, "head_data": "photos", "downstream": "photos"}
    jobs = [shapebias.Job.of(leaves, f"run{lr}", lr=lr, **TINY | measuring) for lr in (0.01, 0.1)]
    runs = shapebias.train_together(jobs)
    assert len(passes) == 3 * 3  # the stimuli and two splits, for one start and two ends
    for run in runs:
        alone, logged = shapebias.evaluate(run, **measuring, baselines=False), run.metrics()[-1]
        assert all(logged[name] == alone[name] for name in ("knn", "decision_partial"))
        assert logged["probe"]["converged_top1"] == alone["probe"]["converged_top1"]
        assert run.embeddings_path(0).exists()


def test_a_head_on_other_classes_is_refused(few_stimuli, shapes):
    refuses("don't cover", "shapebias", "eval", "pixels", "--stimuli", few_stimuli, "--head-data", shapes)


def test_a_folder_for_each_category_gives_an_accuracy():
    files = {f"{name.title()}/{seed}.png": coloured(name, seed) for name in ("cat", "car") for seed in range(5)}
    write_tree("mine", files | {"Cat/odd.png": coloured("car", 0)})
    encoder = shapebias.Encoder(lambda images: images.mean((2, 3))[:, :2], classes=["cat", "car"])
    found = shapebias.evaluate(encoder, stimuli="mine")["accuracy"]
    assert (found["correct"], found["n"]) == (10, 11)
