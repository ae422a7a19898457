"""Evaluation, against a plain float32 loop over the images."""

import shutil
from pathlib import Path

import numpy as np
import timm
import torch

import shapebias
import synthgen
from benchmarks.simulation import simulated
from benchmarks.timing import command, fresh, row, timed
from shapebias.data.downstream import load_downstream
from shapebias.data.images import SizedImages
from shapebias.data.stimuli import load_stimuli
from shapebias.data.suppressed import conditions
from shapebias.measures.knn import RULES, find_neighbours
from shapebias.measures.score import paired_difference
from synthgen.support.devices import choose_device
from synthgen.support.files import cache_folder


@torch.no_grad()
def plain_loop(model, images, batch):
    device = choose_device()
    model, config = model.eval().to(device), model.pretrained_cfg
    mean, std = (torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))
    parts = (torch.from_numpy(images[start : start + batch]).to(device) for start in range(0, len(images), batch))
    inputs = ((part.permute(0, 3, 1, 2).contiguous() / 255 - mean) / std for part in parts)
    return torch.cat([model.forward_head(model.forward_features(x), pre_logits=True) for x in inputs]).cpu().numpy()


def models(options):
    name = "resnet50.tv_in1k" if options.large else "resnet18.a1_in1k"
    stimuli = load_stimuli(options.stimuli, 224)
    model, pixels = timm.create_model(name, pretrained=True), stimuli.images.read(slice(None))
    trials = {batch: timed(plain_loop, model, pixels[:64], batch)[0] * len(pixels) / 64 for batch in (1, 32)}
    baseline, embeddings = timed(plain_loop, model, pixels, min(trials, key=trials.get))
    seconds, found = timed(shapebias.evaluate, model, stimuli=options.stimuli, baselines=False)
    scores = (found.typed.scores["knn"], find_neighbours(embeddings, stimuli.cues)["knn"].score())
    counts = [f"{score.shape_correct}/{score.texture_correct}" for score in scores]
    row(f"eval {name}, Python", seconds, len(pixels), baseline, note=f"counts {counts[0]}, baseline's {counts[1]}")
    row(
        "  the same, against the loop at batch 32",
        seconds,
        len(pixels),
        trials[32],
        note="(baseline scaled from 64 images)",
    )
    seconds, peak = command("shapebias", "eval", f"timm:{name}", "--stimuli", options.stimuli, "--no-baselines")
    row(f"eval {name} --no-baselines, command", seconds, len(pixels), baseline, peak)
    saved = found.save(fresh()) / "embeddings.npz"
    row("eval of embeddings, Python", timed(shapebias.evaluate, saved)[0])
    row("eval of embeddings, command", command("shapebias", "eval", saved)[0])
    row("compare two sets of embeddings, Python", timed(shapebias.compare, [saved, saved])[0])
    row("compare two sets of embeddings, command", command("shapebias", "compare", saved, saved)[0])
    row("  with a table, Python", timed(shapebias.compare, [saved, saved], table="python.tex")[0])
    row("  with a table, command", command("shapebias", "compare", saved, saved, "--table", "command.tex")[0])
    small = load_stimuli(options.stimuli, 64).images.read(slice(None))
    meter, baseline = shapebias.Meter(options.stimuli, size=64), timed(plain_loop, model, small, 64)[0]
    row("a Meter at 64 px, Python", min(timed(meter, model)[0] for _ in range(2)), len(small), baseline)


def labelled_data(options):
    return options.downstream or str(synthgen.generate(synthgen.Silhouettes(n=3000, seed=1), fresh()).folder)


def probe(options):
    """All three probes with their features, against our own forward pass, whose time is taken inside the same call."""
    encoder, forward, data = shapebias.load_encoder("timm:resnet18.a1_in1k"), [], labelled_data(options)
    downstream = load_downstream(data, 64)

    class Timed(shapebias.Encoder):
        def encode(self, *arguments, **settings):
            seconds, features = timed(super().encode, *arguments, **settings)
            forward.append(seconds)
            return features

    seconds, evaluation = timed(shapebias.evaluate, Timed(**vars(encoder)), stimuli="none", downstream=data, size=64)
    found = evaluation["probe"]
    count, sample = len(downstream.train) + len(downstream.val), SizedImages(downstream.train, 64).read(slice(2048))
    plain = timed(plain_loop, encoder.model, sample, 256)[0] * count / len(sample)
    scores = ", ".join(f"{key} {found[key]:.3f}" for key in ("top1", "converged_top1", "knn_top1"))
    row(
        f"probe on {count:,} images, Python",
        seconds,
        count,
        plain,
        note=f"{seconds / sum(forward):.2f} of our forward pass; {scores}",
    )


def _as_image_folder(source):
    synthgen.export(synthgen.generate(source, fresh()).folder, out := fresh())
    return str(out)


def commands(options):
    """The remaining commands, on inputs so small that start-up is most of the time."""
    data = synthgen.generate(synthgen.Silhouettes(n=256, size=32), fresh()).folder
    tiny = {"model": "timm:test_vit", "epochs": 1, "stimuli": str(data)}
    flags = [f"--{key}={value}" for key, value in tiny.items()]
    Path("study.toml").write_text(
        f"[experiments.one]\ndata = '{data}'\n" + "".join(f"{key} = {value!r}\n" for key, value in tiny.items())
    )
    study, run = shapebias.load_study("study.toml", fresh()), fresh()
    shown, fitted = (_as_image_folder(synthgen.Silhouettes(n=256, size=32, seed=seed)) for seed in (1, 2))
    by_head = {"stimuli": shown, "head_data": fitted}
    cases = [
        (lambda: shapebias.train(data, run, **tiny), ["train", "--data", data, *flags]),
        (lambda: shapebias.evaluate(run, **by_head), ["eval", run, "--stimuli", shown, "--head-data", fitted]),
        (lambda: shapebias.export(run, fresh()), ["export", run]),
        (lambda: shapebias.attend(run, data), ["attention", run, "--images", data]),
        (lambda: shapebias.preview_augmentation(data), ["augment", "--data", data]),
        (
            lambda: shapebias.diversity(data, slope=False, encoder="pixels"),
            ["diversity", "--data", data, "--no-slope", "--encoder", "pixels"],
        ),
        (lambda: shapebias.run_study(study), ["study", "run", "study.toml"]),
        (lambda: shapebias.study_status(study), ["study", "status", "study.toml"]),
        (lambda: shapebias.write_report(study), ["study", "report", "study.toml"]),
    ]
    for function, line in cases:
        name = {"study": f"study {line[1]}", "eval": "eval with a head"}.get(line[0], line[0])
        row(f"{name}, Python", timed(function)[0])
        seconds, peak = command("shapebias", *line)
        row(f"{name}, command", seconds, peak=peak)


def coverage(options):
    """How often a 95% interval holds the mean over fresh sources. A pair is two models of the same images."""
    rng, trials = np.random.default_rng(1), 2000 if options.large else 500
    for signals in [(0.45, 0.45, 0.3), (0.45, 0.45, 0.6), (0.3, 0.7, 1.0)]:
        found = {name: [] for name in (*RULES, "paired difference")}
        for _ in range(trials):
            embeddings, cues = simulated(rng, *signals, width=36)
            first, second = (find_neighbours(view, cues) for view in (embeddings[:, :24], embeddings[:, 12:]))
            for rule in RULES:
                found[rule].append([first[rule].outcomes.bias, *first[rule].score().interval])
            paired = paired_difference(first["knn"].outcomes, second["knn"].outcomes)
            found["paired difference"].append([paired.difference, *paired.interval])
        shares = []
        for name, results in found.items():
            values, low, high = np.transpose(results)
            shares.append(f"{name} {np.mean((low <= values.mean()) & (values.mean() <= high)):.1%}")
        print(f"shape, texture and source signals {signals}, {trials} trials: {', '.join(shares)}", flush=True)


def zero_shot(options):
    """CLIP on the three sets, against open_clip's own way: 1,000 classes at 77 tokens, timed on a part of each.

    It empties the cache of prompts.
    """
    import open_clip

    name, sets = "ViT-B-32-quickgelu", "cue-conflict,edges,filled-silhouettes"
    model, tokenizer = open_clip.create_model(name, "openai").eval(), open_clip.get_tokenizer(name)
    names, templates = open_clip.IMAGENET_CLASSNAMES, open_clip.OPENAI_IMAGENET_TEMPLATES
    with torch.no_grad():
        text = timed(open_clip.build_zero_shot_classifier, model, tokenizer, names[:4], templates, 2)[0] * 1000 / 4
        images = min(timed(model.encode_image, torch.randn(32, 3, 224, 224))[0] for _ in range(2)) * 1600 / 32
    shutil.rmtree(cache_folder("prompts"), ignore_errors=True)
    for what, baseline in (("from cold", text + images), ("again", images)):
        seconds, peak = command("shapebias", "eval", f"open_clip:{name}/openai", "--stimuli", sets, "--no-baselines")
        row(f"eval CLIP on three sets, {what}, command", seconds, 1600, baseline, peak)


def reliance(options):
    """Against one plain pass for each condition, without the time that it would take to suppress anything."""
    name, data, count = "timm:resnet18.a1_in1k", labelled_data(options), 1000
    model, images = shapebias.load_encoder(name).model, synthgen.as_dataset(data).sample(count).images()
    plain = timed(plain_loop, model, images, 256)[0] * (2 + len(conditions(64, curves=True)))
    seconds = timed(shapebias.reliance, name, data, probe=True, probe_images=count)[0]
    row("reliance with curves, Python", seconds, baseline=plain)
    seconds, peak = command("shapebias", "reliance", name, "--data", data, "--probe", "--probe-images", count)
    row("reliance with curves, command", seconds, baseline=plain, peak=peak)
