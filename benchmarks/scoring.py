"""`shapebias score`: how long it takes, and how its ranking compares with the published ones."""

from itertools import permutations
from statistics import stdev
from typing import NamedTuple

import shapebias
import synthgen
from benchmarks.evaluation import labelled_data
from benchmarks.timing import command, fresh, row, timed
from shapebias.measures.trends import rank_correlation
from shapebias.studies.scoring.score import IMAGES

CLEAR_GAP = 2.0  # points, in both published tables


class Published(NamedTuple):
    """AlexNet's linear top-1 on ImageNet-100. The first is read from a chart, to within 0.2."""

    baradad: float  # Baradad et al. 2021
    choi: float | None  # Choi et al. 2026, arXiv 2611.11962, table 2
    tuned_on: bool  # whether `quick` was chosen with this dataset in view


PUBLISHED = {
    "spectrum:colour=false": Published(30.6, 30.7, True),
    "fractals": Published(33.3, None, True),
    "stylegan-random": Published(34.0, 35.3, True),
    "dead-leaves:leaves=squares": Published(35.1, 38.6, True),
    "spectrum": Published(36.7, 37.9, False),
    "dead-leaves:leaves=rotated": Published(37.4, 40.9, False),
    "dead-leaves": Published(38.9, 40.8, False),
    "dead-leaves:leaves=textured": Published(40.8, 41.0, True),
    "stylegan-sparse": Published(42.0, 38.8, False),
    "stylegan-high-freq": Published(42.1, 39.6, False),
    "stylegan-oriented": Published(43.4, 39.1, True),
}
UNPUBLISHED = ("atoms", "coloured-fractals", "programs", "best")


def speed(options):
    """One dataset and one seed, with the untrained network's probe and the stimuli."""
    data = synthgen.generate(synthgen.StyleGAN(prior="oriented", n=IMAGES), fresh()).folder
    settings = {"downstream": labelled_data(options), "stimuli": options.stimuli} | (
        {} if options.large else {"steps": 200}
    )
    flags = [part for key, value in settings.items() for part in (f"--{key}", value)]
    what = "score" if options.large else "score, 200 steps"
    seconds, peak = command("shapebias", "score", data, *flags, "--no-photographs", "--out", out := fresh())
    row(what, seconds, peak=peak)
    row(
        "  again, with nothing to train",
        command("shapebias", "score", data, *flags, "--no-photographs", "--out", out)[0],
    )
    row("  Python", timed(shapebias.score, data, fresh(), photographs=False, **settings)[0])


def agreed_pairs():
    """(better, worse), where both published tables agree."""
    in_both = {name: found for name, found in PUBLISHED.items() if found.choi}
    return [
        (better, worse)
        for (better, high), (worse, low) in permutations(in_both.items(), 2)
        if round(min(high.baradad - low.baradad, high.choi - low.choi), 1) >= CLEAR_GAP
    ]


def _print_line(line):
    published, bias = PUBLISHED.get(line["data"]), line["knn_source_disjoint"]
    cells = [
        f"`{line['data']}`",
        f"{100 * line['top1']:.1f} [{100 * line['interval'][0]:.1f}, {100 * line['interval'][1]:.1f}]",
        f"{100 * stdev(line['top1_by_seed']):.2f}",
        f"{bias['shape_bias']:.2f}" if bias else "",
        *((published.baradad, published.choi or "", "yes" if published.tuned_on else "no") if published else [""] * 3),
    ]
    print("|", " | ".join(map(str, cells)), "|")


def ranking(options):
    """Every generator at three seeds. With --out it resumes."""
    downstream = options.downstream or "tiny-imagenet"
    lines = shapebias.score(
        [*PUBLISHED, *UNPUBLISHED],
        options.out or fresh(),
        downstream=downstream,
        stimuli=options.stimuli,
        seeds=3,
        device=options.device,
    )
    print("| Dataset | Top-1 [95%] | Deviation | Shape bias | Baradad | Choi | Tuned on |")
    for line in sorted(lines, key=lambda line: line["rank"]):
        _print_line(line)
    print(f"Untrained {lines[0]['untrained_top1']}, photographs {lines[0]['photographs_top1']}")

    by_name = {line["data"]: line for line in lines}
    unseen = [name for name, found in PUBLISHED.items() if not found.tuned_on]
    for names in (list(PUBLISHED), unseen):
        ours, theirs = [by_name[name]["top1"] for name in names], [PUBLISHED[name].baradad for name in names]
        print(f"Spearman's correlation with Baradad over {len(names)} datasets: {rank_correlation(ours, theirs):.2f}")
    pairs = agreed_pairs()
    missed = [(better, worse) for better, worse in pairs if by_name[better]["top1"] <= by_name[worse]["top1"]]
    print(f"{len(pairs) - len(missed)} of the {len(pairs)} pairs on which both tables agree")
    for better, worse in missed:
        is_clear = better in by_name[worse]["clearly_above"]
        print(f"  {better} is {'clearly below' if is_clear else 'level with'} {worse}")
