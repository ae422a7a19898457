"""Every generator's whole command at two sizes, beside a plain script, and `Stream` beside the command."""

import shutil
import time
from statistics import fmean

import numpy as np
import torch

import synthgen
from benchmarks import plain
from benchmarks.timing import command, fresh, row, timed
from synthgen.registry import source_from
from synthgen.support.devices import one_torch_thread
from synthgen.support.parallel import available_cores

SIZES = (64, 224)
BASELINE_SECONDS = 1
# The settings, a count for each size that takes some seconds, and the plain way to make each of its equal parts.
GENERATORS = [
    ({"generator": "fractals"}, (95_000, 10_000), plain.fractal),
    *(
        ({"generator": "stylegan", "prior": prior}, (20_000, 800), plain.stylegan)
        for prior in ("high-freq", "sparse", "oriented")
    ),
    ({"generator": "stylegan", "prior": "random"}, (400, 60), plain.stylegan),
    ({"generator": "dead-leaves"}, (10_000, 4000), plain.leaves),
    ({"generator": "spectrum"}, (6000, 600), plain.coloured_noise),
    ({"generator": "atoms"}, (6000, 4000), plain.atom),
    ({"generator": "coloured-fractals"}, (6000, 4000), plain.coloured_fractals),
    ({"generator": "programs"}, (8000, 3000), plain.program),
    ({"generator": "best"}, (9600, 1600), plain.stylegan, plain.program, plain.leaves, plain.coloured_noise),
    ({"generator": "silhouettes"}, (1280, 1280)),
]


def plain_seconds(render, size):
    """For an image. It is timed on one core, and is granted all of them."""
    rng, count = np.random.default_rng(0), 0
    with one_torch_thread(True):
        render(rng, 8)
        began = time.perf_counter()
        while time.perf_counter() - began < BASELINE_SECONDS:
            render(rng, size)
            count += 1
    return (time.perf_counter() - began) / count / available_cores()


def commands(options):
    for program in ("synthgen", "shapebias"):
        row(f"{program} --help", min(command(program, "--help")[0] for _ in range(3)))
    for settings, counts, *parts in GENERATORS:
        name = " ".join(settings.values())
        synthgen.generate(source_from(settings | {"n": 4}), fresh())  # warms Numba's cache
        row(f"{name}, 40 images, Python", timed(synthgen.generate, source_from(settings | {"n": 40}), fresh())[0], 40)
        flags = [f"--{key}={value}" for key, value in settings.items() if key != "generator"]
        for size, count in zip(SIZES, counts, strict=True):
            count, out = count * (10 if options.large else 1), fresh()
            seconds, peak = command(
                "synthgen", settings["generator"], *flags, "--n", count, "--size", size, "--out", out
            )
            plainly = count * fmean(plain_seconds(part, size) for part in parts) if parts else None
            row(f"{name}, {count:,} images of {size} px, command", seconds, count, plainly, peak)
            shutil.rmtree(out)
    seconds, peak = command("synthgen", "navon", "--out", fresh())
    row("navon, command", seconds, 3250, peak=peak)


def _as_tensor(picture):
    return torch.from_numpy(np.array(picture))


def stream(options):
    """Through a DataLoader with a worker for each core. The baseline is the command."""
    for name, settings, count in [("stylegan", {"prior": "oriented"}, 40_000), ("programs", {}, 16_000)]:
        count *= 5 if options.large else 1
        source = source_from({"generator": name, "n": count, **settings})
        source.render(0, 1)
        flags = [f"--{key}={value}" for key, value in settings.items()]
        baseline = command("synthgen", name, *flags, "--n", count, "--out", out := fresh())[0]
        shutil.rmtree(out)
        loader = torch.utils.data.DataLoader(synthgen.Stream(source, _as_tensor), 256, num_workers=available_cores())
        seconds, _ = timed(lambda batches: sum(len(labels) for _, labels in batches), loader)
        row(f"Stream of {name}, {count:,} images", seconds, count, baseline)
