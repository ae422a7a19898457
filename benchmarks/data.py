"""synthgen's tools. Their baselines are the plain single loops that people write."""

import hashlib
import shutil
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import synthgen
from benchmarks.timing import command, fresh, row, timed
from synthgen.stimuli.corruptions import CORRUPTIONS


def plain_export(folder, out):
    for shard in sorted(folder.glob("*.h5")):
        with h5py.File(shard) as file:
            for index, image in enumerate(file["images"][:]):
                Image.fromarray(image).save(out / f"{shard.stem}-{index}.png")


def plain_import(folder, out):
    with h5py.File(out / "images.h5", "w") as file:
        file["images"] = np.stack([Image.open(path).convert("RGB") for path in sorted(folder.rglob("*.png"))])


def plain_verify(folder):
    return [hashlib.sha256(path.read_bytes()).digest() for path in folder.glob("*.h5")]


def plain_reads(folder, rows):
    files = [h5py.File(path)["images"] for path in sorted(folder.glob("*.h5"))]
    return [files[index // 10_000][index % 10_000] for index in rows]


def tools(options):
    for count in (500, 95_000 if options.large else 20_000):
        dataset = synthgen.generate(synthgen.StyleGAN(prior="oriented", n=count), fresh())
        data, files = dataset.folder, fresh()
        exporting = timed(plain_export, data, files)[0]
        cases = {
            "verify": (lambda data=data: synthgen.verify(data), [data], timed(plain_verify, data)[0]),
            "export": (lambda data=data: synthgen.export(data, fresh()), [data, "--out", fresh()], exporting),
            "import": (
                lambda files=files: synthgen.generate(synthgen.ImageImport(source=str(files)), fresh()),
                [files, "--out", fresh()],
                timed(plain_import, files, fresh())[0],
            ),
            "stats": (lambda data=data: synthgen.stats(data), [data], None),
            "preview": (lambda data=data: synthgen.preview(data), [data], None),
            "info": (lambda data=data: synthgen.open_dataset(data), [data], None),
        }
        for name, (function, arguments, baseline) in cases.items():
            row(f"{name}, {count:,} images, Python", timed(function)[0], baseline=baseline)
            seconds, peak = command("synthgen", name, *arguments)
            row(f"{name}, {count:,} images, command", seconds, baseline=baseline, peak=peak)
        rows = np.random.default_rng(0).permutation(count)
        row(
            f"random reads, {count:,} images, Python",
            timed(dataset.images, rows)[0],
            count,
            timed(plain_reads, data, rows)[0],
        )


def corruptions(options):
    from imagecorruptions import corrupt

    per_class = 50 if options.large else 4
    photos = synthgen.generate(synthgen.Spectrum(n=19 * per_class), fresh())
    folder = fresh()
    for index, (image, _) in enumerate(photos):
        Path(folder, str(index % 19)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{index % 19}/{index}.png")

    def plain_loop(images):
        return [corrupt(image, severity, name) for image in images for name in CORRUPTIONS for severity in range(1, 6)]

    plain_loop(photos.images([0]))
    baseline = timed(plain_loop, photos.images(slice(19)))[0] * per_class
    seconds, peak = command("synthgen", "corrupt", folder, "--per-class", per_class, "--out", fresh())
    row(
        f"corrupt, {len(photos) * 95:,} images, command",
        seconds,
        len(photos) * 95,
        baseline,
        peak,
        "(baseline scaled from 19 photographs)",
    )


def scale(options):
    """Time should grow in proportion to the count, and memory should not."""
    for count in (95_000, 950_000):
        data, exported = fresh(), fresh()
        training = [
            "--model",
            "timm:test_vit",
            "--size",
            16,
            "--batch-size",
            1024,
            "--epochs",
            1,
            "--stimuli",
            "none",
            "--stream",
            "on",
        ]
        steps = {
            "fractals": ("synthgen", "fractals", "--n", count, "--out", data),
            "verify": ("synthgen", "verify", data),
            "export": ("synthgen", "export", data, "--format", "webdataset", "--out", exported),
            "train a tiny ViT": (
                "shapebias",
                "train",
                "--data",
                data,
                "--objective",
                "supervised",
                *training,
                "--out",
                fresh(),
            ),
        }
        for name, line in steps.items():
            seconds, peak = command(*line)
            row(f"{name}, {count:,} images", seconds, count, peak=peak)
        shutil.rmtree(data)
        shutil.rmtree(exported)
