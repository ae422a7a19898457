"""The `shapebias` command."""

import json
from pathlib import Path
from typing import Any

import click

import shapebias
from shapebias.evaluation.config import EvalConfig
from shapebias.training.config import Execution, Monitoring, TrainConfig
from shapebias_cli.common import CONTEXT, JSON, PATH, Program, options_of

DATA = click.option(
    "--data", required=True, help="A dataset, an image folder or archive, or a name such as tiny-imagenet."
)


@click.group(cls=Program, context_settings=CONTEXT)
@click.version_option(package_name="shapebias")
def main() -> None:
    """Train encoders, and measure their shape bias and transfer. A command that is run again resumes."""


@options_of(TrainConfig, Monitoring, Execution)
@main.command()
@DATA
@click.option("--out", type=PATH, help="Run folder.  [default: under runs/]")
def train(data: str, out: Path | None, **settings: Any) -> None:
    """Train a model, logging its shape bias from epoch 0 on."""
    from shapebias.training.recorder import in_words

    run = shapebias.train(data, out, **settings)
    click.echo(f"{run.folder}: {in_words(run.metrics()[-1])}")


@options_of(EvalConfig)
@main.command("eval")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--out", type=PATH, help="Folder for the result, the per-image CSV and the plots.")
@JSON
def evaluate(models: tuple[str, ...], out: Path | None, as_json: bool, **settings: Any) -> None:
    """Measure shape bias and transfer.

    MODEL is a run folder, timm:NAME, timm:FOLDER, pixels, or an .npz with `embeddings` and `names`.
    With --json, each model gets one line.
    """
    from shapebias.evaluation.tables import evaluation_table

    results = shapebias.evaluate_all(models, out, **settings)
    click.echo("\n".join(map(json.dumps, results)) if as_json else evaluation_table(results))


@options_of(EvalConfig, skip=("downstream", "probe_images", "probe_holdout", "baselines"))
@main.command()
@click.argument("models", metavar="MODEL_OR_RESULT...", nargs=-1, required=True)
@JSON
def compare(models: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Give paired differences, and test a ranking under other measures.

    Each argument is a model, as for eval, or a result that eval saved.
    """
    from shapebias.evaluation.tables import comparison_table

    comparison = shapebias.compare(models, **settings)
    click.echo(json.dumps(comparison) if as_json else comparison_table(comparison))
