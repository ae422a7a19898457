import io
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import Image
from torchvision.datasets import ImageFolder

import synthgen
from helpers import refuses, snapshot, succeeds, write_tree
from synthgen import exports


def test_torchvision_reads_an_image_folder_with_the_same_pixels_and_labels(shapes):
    succeeds("synthgen", "export", shapes, "--format", "imagefolder", "--out", "out")
    dataset, folder = synthgen.open_dataset(shapes), ImageFolder("out")
    assert len(folder) == len(dataset)
    for (path, _), (image, label) in zip(folder.samples, folder, strict=True):
        pixels, expected = dataset[int(Path(path).stem)]
        assert np.array_equal(image, pixels) and label == expected


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_reads_grey_images_and_labels():
    dataset = synthgen.generate(synthgen.Atoms(n=9, classes=4, size=16), "atoms")
    shards = sorted(map(str, synthgen.export("atoms", "out", "webdataset").glob("*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).to_tuple("png", "cls"))
    assert np.array_equal([Image.open(io.BytesIO(png)) for png, _ in samples], dataset.images()[..., 0])
    assert [int(label) for _, label in samples] == dataset.labels.tolist()


def test_an_interrupted_export_resumes_and_nothing_else_is_overwritten(shapes, monkeypatch):
    monkeypatch.setattr(exports, "MOST_PIECE_IMAGES", 50)
    write, written = exports._write_tar, []

    def fails_once(dataset, folder, split, number, *rest):
        written.append(number)
        if written.count(3) == 1 and number == 3:
            raise OSError("No space left on device")
        return write(dataset, folder, split, number, *rest)

    monkeypatch.setattr(exports, "_write_tar", fails_once)
    refuses("No space", "synthgen", "export", shapes, "--format", "webdataset", "--out", "out")
    assert not Path("out").exists()
    resumed = snapshot(synthgen.export(shapes, "out", "webdataset"))
    assert written.count(0) == 1
    assert {p.name: c for p, c in resumed.items()} == {
        p.name: c for p, c in snapshot(synthgen.export(shapes, "clean", "webdataset")).items()
    }
    refuses("something other", "synthgen", "export", shapes, "--out", write_tree("mine", {"notes.txt": b""}))


def test_class_names_cannot_leave_the_folder():
    names = exports.class_folders(["..", "../up", "a/b"])
    assert names == sorted(names) and all(Path(name).name == name and name[0] != "." for name in names)
