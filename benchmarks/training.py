"""SimCLR at batch 64 and 64 px, against what a careful researcher writes today.

The baseline has the same model, a DataLoader with a worker for each core, torchvision's per-image transforms and eager
mode. On a GPU it has bfloat16 autocast, channels-last and fused Adam. On a CPU it is float32.
"""

import time

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as T

import shapebias
import synthgen
from benchmarks.evaluation import labelled_data
from benchmarks.timing import fresh, row, timed
from shapebias.data.augment import Augmentation
from shapebias.models.build import Architecture
from shapebias.models.names import IMAGENET_MEAN, IMAGENET_STD
from shapebias.studies.estimate import duration, forward_flops, matrix_rate
from shapebias.training.objectives.simclr import nt_xent
from synthgen.support.devices import choose_device, choose_dtype
from synthgen.support.parallel import available_cores

DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
VIEW = T.Compose([
    T.RandomResizedCrop(64), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.4), T.RandomGrayscale(0.2),
    T.ToTensor(), T.Normalize(IMAGENET_MEAN, IMAGENET_STD),
])  # fmt: skip


def two_views(image):
    picture = Image.fromarray(image)
    return VIEW(picture), VIEW(picture)


def baseline(folder, model, epochs, seed=0):
    """The network, and the last epoch's loss and seconds."""
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if ON_GPU else torch.contiguous_format
    network = Architecture.named(model).build(seed=seed).to(DEVICE, memory_format=layout)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4, fused=ON_GPU or None)
    loader = torch.utils.data.DataLoader(
        synthgen.open_dataset(folder, transform=two_views), 64, shuffle=True, drop_last=True,
        num_workers=available_cores(), persistent_workers=True, pin_memory=ON_GPU,
    )  # fmt: skip
    for _ in range(epochs):
        began, total = time.perf_counter(), 0
        for views, _ in loader:
            batch = torch.cat([view.to(DEVICE, non_blocking=True) for view in views]).contiguous(memory_format=layout)
            with torch.autocast("cuda", torch.bfloat16, enabled=ON_GPU):
                embeddings = network(batch)
            loss = nt_xent(embeddings.unflatten(0, (2, -1)), 0.5)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach()
        mean_loss = float(total) / len(loader)
    return network, mean_loss, time.perf_counter() - began


def epoch_seconds(folder, runs=1, **settings):
    """Of the second epoch, with `runs` at once."""
    jobs = [shapebias.Job.of(folder, fresh(), epochs=2, stimuli="none", seed=seed, **settings) for seed in range(runs)]
    rates = []
    for run in shapebias.train_together(jobs):
        if isinstance(run, Exception):
            raise run
        rates.append(run.metrics()[-1]["images_per_second"])
    return len(synthgen.open_dataset(folder)) / min(rates)


def speed(options):
    rate = matrix_rate(DEVICE, choose_dtype(DEVICE))
    print(f"{DEVICE}, {choose_dtype(DEVICE)}: {rate / 1e9:,.0f} GFLOP/s in a large matrix product")
    steps = {"resnet18": 8, "resnet50": 3, "vit-p8": 1, "vit-p16": 1}
    for model in steps if ON_GPU or options.large else ["resnet18"]:
        count = 64 * (400 if ON_GPU else steps[model])
        data = synthgen.generate(synthgen.StyleGAN(prior="sparse", n=count), fresh()).folder
        plain = baseline(data, model, 2)[2]
        for compiled in ("off", "on") if ON_GPU else ("off",):
            seconds = epoch_seconds(data, model=model, compile=compiled)
            share = 6 * forward_flops(model, 64) * count / seconds / rate
            note = f"{share:.0%} of the matrix rate; 100 epochs of 95,000 in {duration(seconds / count * 9.5e6)}"
            row(f"{model}, compiled" if compiled == "on" else model, seconds, count, plain, note=note)
        if model == "resnet18":
            resident, streamed = (epoch_seconds(data, model=model, stream=mode) for mode in ("off", "on"))
            row("  streamed", streamed, count, note=f"{resident / streamed:.0%} of the in-memory rate")
            if ON_GPU:
                row("  four runs at once", epoch_seconds(data, 4, model=model), 4 * count, 4 * plain)
            network, stimuli = (
                Architecture.named(model).build(),
                {"stimuli": options.stimuli, "size": 64, "baselines": False},
            )
            measuring = min(timed(shapebias.evaluate, network, **stimuli)[0] for _ in range(2))
            row("  shape bias", measuring, note=f"{measuring / (resident / count * 95_000):.1%} of an epoch of 95,000")
            if not ON_GPU:
                augmentation = Augmentation("baradad", 64, 64)
                batch = (
                    synthgen.open_dataset(data).images(slice(128)),
                    augmentation.draw(np.random.default_rng(0), 128),
                )
                statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
                tensors = [*map(torch.from_numpy, batch), statistics]
                cost = min(timed(augmentation.normalised, *tensors)[0] for _ in range(5))
                row("  augmenting a batch", cost, note=f"{cost / (resident / count * 64):.1%} of a step")


def agreement(options):
    """Whether the fast path learns what the baseline learns, over three seeds."""
    count, epochs = (20_000, 5) if ON_GPU or options.large else (1024, 2)
    data = synthgen.generate(synthgen.StyleGAN(prior="oriented", n=count), fresh()).folder
    probing, found = (
        {"stimuli": "none", "downstream": labelled_data(options), "probe_images": 3000},
        {"baseline": [], "ours": []},
    )
    for seed in range(3):
        network, loss, _ = baseline(data, "resnet18", epochs, seed)
        run = shapebias.train(data, fresh(), epochs=epochs, seed=seed, stimuli="none")
        for name, model, last_loss in (("baseline", network, loss), ("ours", run, run.metrics()[-1]["loss"])):
            found[name].append((last_loss, shapebias.evaluate(model, size=64, **probing)["probe"]["converged_top1"]))
    for name, results in found.items():
        losses, accuracies = np.round(np.transpose(results), 4)
        print(f"{name}, {count:,} images for {epochs} epochs: loss {losses}, converged probe {accuracies}")
