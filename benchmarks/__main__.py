"""python -m benchmarks [GROUP...] [--large]"""

import argparse
import contextlib
import logging
import os
import pkgutil
import platform
import tempfile
from pathlib import Path

from synthgen.support.parallel import available_cores

GROUPS = {
    "generators": "generators:commands",
    "stream": "generators:stream",
    "tools": "data:tools",
    "corruptions": "data:corruptions",
    "evaluation": "evaluation:models",
    "probe": "evaluation:probe",
    "reliance": "evaluation:reliance",
    "commands": "evaluation:commands",
    "training": "training:speed",
    "score": "scoring:speed",
}
ON_REQUEST = {
    "agreement": "training:agreement",
    "coverage": "evaluation:coverage",
    "ranking": "scoring:ranking",
    "scale": "data:scale",
    "winograd": "winograd:on_and_off",
    "zero-shot": "evaluation:zero_shot",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", help=f"{', '.join(GROUPS)}; and only when named, {', '.join(ON_REQUEST)}")
parser.add_argument("--large", action="store_true", help="full-size inputs")
parser.add_argument("--stimuli", default="procedural", help="for the evaluation, score and ranking groups")
parser.add_argument(
    "--downstream", help="a labelled dataset to probe; without it, silhouettes, or for the ranking tiny-imagenet"
)
parser.add_argument("--out", type=lambda text: Path(text).absolute(), help="a folder that keeps the ranking's runs")
parser.add_argument("--device", default="auto", help="for the ranking: one or more, with commas between")
options = parser.parse_args()
if unknown := set(options.groups) - {*GROUPS, *ON_REQUEST}:
    parser.error(f"unknown group {min(unknown)}")
for name in ("stimuli", "downstream"):
    if (value := getattr(options, name)) and Path(value).exists():
        setattr(options, name, os.fspath(Path(value).absolute()))

logging.getLogger("shapebias").setLevel(logging.ERROR)
print(f"{platform.machine()}, {available_cores()} cores")
for group in options.groups or GROUPS:
    function = pkgutil.resolve_name(f"benchmarks.{(GROUPS | ON_REQUEST)[group]}")
    print(f"\n{group}", flush=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        function(options)
