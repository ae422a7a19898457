"""Time a call or a whole command, and print a row of the table."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(function, *arguments, **options):
    """(seconds, result)"""
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def command(program, *arguments):
    """(seconds, peak megabytes) of a whole command, start-up included."""
    # A child's peak starts at its parent's, so a small process stands between us and it.
    parent = (
        "import resource as r, subprocess as s, sys, time; t = time.perf_counter(); s.run(sys.argv[1:], check=True, "
    )
    parent += "stdout=s.DEVNULL); print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    line = [sys.executable, "-S", "-c", parent, Path(sys.executable).with_name(program), *map(str, arguments)]
    ran = subprocess.run(line, capture_output=True, text=True)
    if ran.returncode:
        raise RuntimeError(ran.stderr)
    seconds, peak = map(float, ran.stdout.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def fresh():
    """A new folder inside the scratch folder that the benchmarks run in."""
    return Path(tempfile.mkdtemp(dir=os.curdir)).absolute()


def row(what, seconds, images=None, baseline=None, peak=None, note=""):
    rate = f"{images / seconds:,.0f}/s" if images else ""
    against = f"{baseline / seconds:.2f}x baseline ({baseline:.2f} s)" if baseline else ""
    print(
        f"{what:58} {seconds:8.2f} s {rate:>10} {f'{peak:,.0f} MB' if peak else '':>9}  {against} {note}".rstrip(),
        flush=True,
    )
