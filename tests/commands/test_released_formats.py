"""Files of format version 1, which every later release must open. Never write them again."""

import shutil

import h5py
import numpy as np
import pytest

import shapebias
import synthgen
from helpers import ROOT


@pytest.fixture(autouse=True)
def copied(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/version-1", tmp_path, dirs_exist_ok=True)


def test_the_dataset_opens_whole():
    synthgen.verify("dataset")
    dataset = synthgen.open_dataset("dataset")
    with h5py.File("dataset/shard-00001.h5") as shard:
        assert np.array_equal(dataset.images(slice(20, None)), shard["images"])
        assert np.array_equal(dataset.column("texture_labels")[20:], shard["texture_labels"])
    assert (len(dataset), dataset.classes[0], dataset.labels[:3].tolist()) == (32, "aeroplane", [0, 1, 2])


def test_the_run_gives_its_stored_embeddings_and_resumes():
    run = shapebias.Run("run")
    stored, rows = np.load(run.embeddings_path(1))["embeddings"], run.metrics()
    assert shapebias.evaluate(run, stimuli="dataset").embeddings == pytest.approx(stored, abs=1e-4)
    assert shapebias.evaluate(run.embeddings_path(1))["knn"]["shape_correct"] == rows[1]["knn"]["shape_correct"]
    longer = shapebias.train("dataset", "run", model="timm:network", epochs=2, stimuli="none", device="cpu").metrics()
    assert longer[:2] == rows and len(longer) == 3
