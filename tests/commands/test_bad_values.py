"""Every option of every command gets zero, negative, huge and misspelt values."""

import importlib
import subprocess
import sys
from pathlib import Path

import click
import pytest

import shapebias
from helpers import TINY, cli, succeeds
from synthgen.registry import GENERATORS

BAD = {click.INT: ["0", "-7", "9" * 30, "sevn"], click.FLOAT: ["0", "-7", "1e300", "nan"], click.STRING: ["nonsens"]}
# Zero has a meaning for these, and so may be accepted.
ZERO_IS_VALID = (
    "seed epochs epoch fold version layer weight_decay strength min_fill min_variant_fill noise_strength bias_range "
    "label_smoothing mixup cutmix momentum warmup"
)
SMALL = {
    "stylegan": "--prior sparse --n 2 --size 8",
    "navon": "--dry-run",
    "corrupt": "DATA --per-class 1 --classes 2 --dry-run",
}
LINES = [
    *(f"synthgen {name} {SMALL.get(name, '--n 2 --size 8')}" for name in GENERATORS if name != "import"),
    "synthgen import IMAGES",
    "synthgen preview DATA",
    "synthgen stats DATA",
    "synthgen export DATA --out exported",
    "shapebias train --data DATA --model timm:test_vit --epochs 0 --stimuli none",
    "shapebias eval RUN --stimuli DATA --no-baselines",
    "shapebias compare RUN pixels --stimuli DATA",
    "shapebias attention RUN --images DATA",
    "shapebias augment --data DATA",
    "shapebias export RUN --out exported",
    "shapebias diversity --data DATA --encoder pixels --model timm:test_vit --epochs 1 --stimuli DATA "
    "--fractions 0.5,1 --images 32",
    "shapebias study run study.toml",
    "shapebias score DATA --downstream DATA --stimuli none --steps 1 --images 16 --probe-images 32",
]


@pytest.fixture(scope="module")
def places(shapes, tmp_path_factory):
    import synthgen

    run = shapebias.train(shapes, tmp_path_factory.mktemp("run"), **TINY | {"model": "timm:test_vit", "epochs": 0})
    return {"DATA": shapes, "RUN": run.folder, "IMAGES": synthgen.export(shapes, tmp_path_factory.mktemp("images"))}


@pytest.mark.parametrize("line", LINES)
def test_a_bad_value_is_one_clear_error(line, places, record_property):
    program, *words = (str(places.get(word, word)) for word in line.split())
    Path("study.toml").write_text(
        f"[experiments.one]\ndata = '{places['DATA']}'\nmodel = 'timm:test_vit'\nepochs = 0\nstimuli = 'none'"
    )
    command = importlib.import_module(f"shapebias_cli.{program}").main
    for word in words:
        command = command.get_command(None, word) if isinstance(command, click.Group) else command
    options = [option for option in command.params if isinstance(option, click.Option)]
    cases = [(option, value) for option in options for value in BAD.get(option.type, [])]
    has_out = any(option.name == "out" for option in options)
    succeeds(program, *words, *(["--out", "base.png"] if has_out else []))
    for number, (option, value) in enumerate(cases):
        out = ["--out", f"out-{number}.png"] if has_out else []
        result = cli(program, *words, *out, f"{option.opts[0]}={value}")
        if result.exit_code == 0:
            assert value == "0" and option.name in ZERO_IS_VALID.split(), (option.name, value)
        else:
            error = result.stderr.splitlines()[-1]
            assert error.startswith("Error: ") and "Traceback" not in result.stderr
            assert any(clue in error for clue in (option.name, option.opts[0], "nonsens")), (option.name, error)
    record_property("bad_values", len(cases))


BEFORE_TORCH = """
import sys
from click.testing import CliRunner
from shapebias_cli.shapebias import main

for line in sys.argv[1:]:
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code and "Error: " in result.stderr and "torch" not in sys.modules, (line, result.output)
"""


def test_bad_options_are_refused_before_torch_loads(shapes):
    lines = [
        *(f"train --data {shapes} {bad}" for bad in ("--lr -1", "--model resnet19", "--recipe quik", "--device gpu")),
        *(f"train --data {shapes} {bad}" for bad in ("--augment crpo", "--objective simclear", "--stimuli nowhere/")),
        "train --data nowhere/",
        *(f"eval timm:resnet18 {bad}" for bad in ("--k 0", "--table t.xls", "nowhere", "--device gpu")),
        "eval timm:resnet18 --stimuli nowhere/",
        "compare timm:resnet18 nowhere",
        "compare timm:resnet18 pixels --size 1",
        *(f"score fractals {bad}" for bad in ("--seeds 0", "fractls", "--table t.xls", "--device cpu,gpu")),
        f"reliance timm:resnet18 --data {shapes} --out curves.txt",
        f"diversity --data {shapes} --epochs 0",
        "attention timm:test_vit --out maps.txt",
        f"augment --data {shapes} --augment crpo",
        *(
            f"study run benarous {bad}"
            for bad in ("--scale tiny", "--only figure9", "--precision half", "--together 0")
        ),
    ]
    subprocess.run([sys.executable, "-c", BEFORE_TORCH, *lines], check=True)
