import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import synthgen
from helpers import encoded, noise_image, pixels_of, refuses, succeeds, write_tree
from shapebias.data.images import SizedImages, open_sized


def imported(source, **options):
    return synthgen.generate(synthgen.ImageImport(source=str(source), **options), f"{source}-shards")


def test_both_layouts_of_tiny_imagenet_agree():
    classes, images = ["n02", "n01", "n03"], [noise_image(seed) for seed in range(9)]
    common = {f"train/{name}/images/{name}_0.JPEG": images[place] for place, name in enumerate(classes)}
    common |= {"test/images/test_0.JPEG": images[8], "wnids.txt": "\r\n".join(classes).encode()}
    lines = [f"val_{place}.JPEG\t{name}\t0\t0\t9\t9" for place, name in enumerate(classes)]
    flat = {f"val/images/val_{place}.JPEG": images[3 + place] for place in range(3)}
    flat["val/val_annotations.txt"] = "\r\n".join(["\ufefffile\tclass", *lines, "", ""]).encode()
    nested = {f"val/{name}/val_{place}.JPEG": images[3 + place] for place, name in enumerate(classes)}
    for name, files in {"flat café": flat, "nested": nested}.items():
        dataset = imported(write_tree(name, common | files))
        val = dataset.split("val")
        assert dataset.classes == ["n01", "n02", "n03"] and len(dataset) == 3 and dataset.split("test").labels is None
        assert val.labels.tolist() == [0, 1, 2] and np.array_equal(
            val.images(), np.stack([images[4], images[3], images[5]])
        )


def test_the_real_tiny_imagenet_subset(reference):
    dataset = synthgen.as_dataset(reference("tiny-imagenet-subset.zip"))
    assert (
        np.bincount(dataset.labels).tolist() == [50] * 200
        and np.bincount(dataset.split("val").labels).tolist() == [20] * 200
    )


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_gives_what_its_folder_gives(kind):
    folder = write_tree(
        "pets", {f"{name}/{seed}.png": noise_image(seed) for seed, name in enumerate(["cat", "dog", "cat"])}
    )
    archive = Path(shutil.make_archive("packed", kind, ".", "pets"))
    assert imported(archive).checksum == imported(folder).checksum and imported(archive).labels.tolist() == [0, 0, 1]
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 3])
    refuses("archive", "synthgen", "import", archive, "--out", "cut")


def test_every_kind_of_image_file_loads_rightly():
    colour, upright = Image.new("RGB", (16, 16), (200, 100, 50)), noise_image(0)
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "1-grey.png": Image.new("L", (16, 16), 77),
        "2-palette.PNG": colour.quantize(),
        "3-clear.png": Image.new("RGBA", (16, 16), (9, 9, 9, 0)),
        "4-cmyk.tif": encoded(colour.convert("CMYK"), "TIFF"),
        "5-deep.png": Image.fromarray(np.full((16, 16), 77 * 257, np.uint16)),
        "6-turned.png": encoded(upright.rotate(90), exif=exif),
    }
    litter = dict.fromkeys([".DS_Store", "._1-grey.png", "__MACOSX/a.png"], b"litter")
    images = imported(write_tree("files", files | litter)).images()
    assert images[:5, 0, 0].tolist() == [[77] * 3, [200, 100, 50], [255] * 3, [200, 100, 50], [77] * 3]
    assert len(images) == 6 and np.array_equal(images[5], upright)
    write_tree("files", {"7-broken.png": encoded(upright)[:200]})
    refuses("7-broken.png", "synthgen", "import", "files", "--out", "broken")


def test_a_checkerboard_is_flat_grey_on_every_path():
    import torch

    from shapebias.data.augment import Augmentation

    board = (np.indices((224, 224)).sum(0) % 2 * 255).astype(np.uint8)
    write_tree("boards", {"board.png": Image.fromarray(board)})
    succeeds("synthgen", "import", "boards", "--out", "small")
    succeeds("synthgen", "import", "boards", "--out", "large", "--size", 224)
    augmentation = Augmentation("none", 224, 64)
    paths = [
        pixels_of("small"),
        SizedImages(*open_sized("boards", 64, None)).read([0]),
        SizedImages(*open_sized("large", 64, None)).read([0]),
        255
        * augmentation(
            torch.from_numpy(pixels_of("large")), torch.from_numpy(augmentation.draw(np.random.default_rng(), 1))
        ).numpy(),
    ]
    assert all(found.size == 64 * 64 * 3 and np.abs(found - 127.5).max() < 4 for found in paths)


def test_photographs_are_cropped_and_thumbnails_are_not_enlarged_unasked():
    wide = np.zeros((20, 60, 3), np.uint8)
    wide[:, 20:40] = 200
    write_tree("photos", {"wide.png": Image.fromarray(wide)})
    assert synthgen.as_dataset("photos").images().tolist() == np.full((1, 20, 20, 3), 200).tolist()
    assert [open_sized("photos", 224, asked)[1] for asked in (None, 224)] == [20, 224]


def test_the_cache_follows_the_content():
    for seed in (0, 1):
        write_tree("photos", {"a.png": noise_image(seed)})
        assert np.array_equal(synthgen.as_dataset("photos")[0][0], noise_image(seed))


@pytest.mark.parametrize("spelling", ["./{}/0.png", "{}//0.png", "{}/./0.png", ".\\{}\\0.png"])
def test_a_zip_may_spell_its_paths_in_any_way(spelling):
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for seed, name in enumerate(("cat", "dog")):
            archive.writestr(spelling.format(name), encoded(noise_image(seed), "PNG"))
    assert synthgen.ImageImport(source="photos.zip").listing.names == ["cat/0.png", "dog/0.png"]


def test_the_folders_of_a_published_archive_are_not_classes():
    with zipfile.ZipFile("published.zip", "w") as archive:
        for seed in range(2):
            archive.writestr(f"set/{seed * 1000:010d}/{seed}.jpg", encoded(noise_image(seed), "JPEG"))
    succeeds("synthgen", "fetch", "shaders21k-stylegan", "--from", "published.zip", "--out", "out")
    dataset = synthgen.open_dataset("out")
    assert (len(dataset), dataset.labels, dataset.layout.kind) == (2, None, "generated")
