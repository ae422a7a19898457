"""The `shapebias` command. Each checks its options before it imports torch, which takes seconds."""

import json
import os
from pathlib import Path
from typing import Any

import click

import shapebias
from shapebias.data.settings import ViewSettings
from shapebias.evaluation.config import EvalConfig, RelianceConfig, Weights
from shapebias.studies.config import DiversityConfig, ScoreConfig
from shapebias.training.config import Execution, Job, Monitoring, TrainConfig
from shapebias.training.recipes import DEFAULT_RECIPE
from shapebias_cli.common import CONTEXT, JSON, PATH, Program, given_options, options_of, slurm_options, table_options
from shapebias_cli.study import study
from synthgen.support.errors import InputError
from synthgen.support.outputs import plot_format
from synthgen.support.version import VERSION

DATA = click.option(
    "--data", required=True, help="A dataset, an image folder or archive, or a name such as tiny-imagenet."
)


@click.group(cls=Program, context_settings=CONTEXT)
@click.version_option(VERSION)
def main() -> None:
    """Train encoders, and measure their shape bias and transfer. A command that is run again resumes."""


@options_of(TrainConfig, Monitoring, Execution)
@main.command()
@DATA
@click.option("--recipe", default=DEFAULT_RECIPE, help="paper, quick, baradad or a TOML file. Options override it.")
@click.option("--out", type=PATH, help="Run folder.  [default: under runs/]")
def train(data: str, out: Path | None, **settings: Any) -> None:
    """Train a model, logging its shape bias from epoch 0 on.

    The defaults that are shown are those of the paper recipe.
    """
    from shapebias.runs.curves import in_words
    from synthgen.importing.resolve import require_findable

    given = given_options(settings)
    Job.of(data, out, **given).monitoring.require_datasets()
    require_findable(data)
    run = shapebias.train(data, out, **given)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, the leader speaks for all
        click.echo(f"{run.folder}: {in_words(run.metrics()[-1])}")


@options_of(ScoreConfig, Execution, skip=("device",))
@main.command()
@click.argument("datasets", metavar="DATASET...", nargs=-1, required=True)
@click.option("--out", type=PATH, help="Folder for the runs and the plot.  [default: studies/score]")
@click.option("--device", default="auto", help="One or more, with commas. auto is every GPU, and cpu:all each core.")
@JSON
@slurm_options
@table_options
def score(datasets: tuple[str, ...], out: Path | None, as_json: bool, **settings: Any) -> None:
    """Say how good datasets are to pre-train on, in a few minutes each.

    DATASET is a dataset, an image folder or archive, a name such as tiny-imagenet, a recipe for `synthgen mix`, or a
    generator: fractals, stylegan-oriented, dead-leaves:leaves=squares or FILE.py:Class.
    With --json, each gets one line, in the order given.
    """
    from shapebias.studies.scoring.score import ranked
    from shapebias.studies.scoring.table import ranking_table

    ranking = ranked(datasets, out, **settings)
    click.echo("\n".join(map(json.dumps, ranking.to_json())) if as_json else ranking_table(ranking))


@options_of(EvalConfig)
@main.command("eval")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--out", type=PATH, help="Folder for the result, the per-image CSV and the plots.")
@JSON
@table_options
def evaluate(models: tuple[str, ...], out: Path | None, as_json: bool, **settings: Any) -> None:
    """Measure shape bias and transfer.

    MODEL is a run folder, timm:NAME, torchvision:NAME, hf:NAME, open_clip:ARCH/TAG, pixels, or an .npz with
    `embeddings` and `names`. --stimuli may list several sets, with commas between.
    With --json, each model gets one line for each set.
    """
    from shapebias.evaluation.evaluate import typed_results
    from shapebias.evaluation.tables import evaluation_table

    results = typed_results(models, out, **settings)
    lines = (json.dumps(result.to_json()) for result in results)
    click.echo("\n".join(lines) if as_json else evaluation_table(results, len(results) // len(models)))


@options_of(RelianceConfig)
@main.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--data", required=True, help="Labelled photographs: a dataset, a folder, an archive or a name.")
@click.option("--out", type=PATH, help="The curves: .png, .pdf or .svg.  [default: reliance.png]")
@JSON
def reliance(models: tuple[str, ...], data: str, out: Path | None, as_json: bool, **settings: Any) -> None:
    """Measure what a model loses without shape, texture or colour.

    MODEL is as for eval. One that can't answer with the data's classes decides by a linear probe.
    """
    config = RelianceConfig.from_dict(settings)
    if out and not config.curves:
        raise InputError("--out is for the curves: leave it out, or --no-curves")
    plot_format(out or "reliance.png")
    from shapebias.evaluation.reliance import measure_reliance
    from shapebias.evaluation.reliance_report import reliance_table, save_curves
    from shapebias.measures.values import to_json

    results = [measure_reliance(model, data, config) for model in models]
    click.echo("\n".join(json.dumps(to_json(result)) for result in results) if as_json else reliance_table(results))
    if config.curves:
        click.echo(f"Curves: {save_curves(results, out)}", err=as_json)


@options_of(EvalConfig, skip=("downstream", "baselines"))
@main.command()
@click.argument("models", metavar="MODEL_OR_RESULT...", nargs=-1, required=True)
@JSON
@table_options
def compare(models: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Give paired differences, and test a ranking under other measures.

    Each argument is a model, as for eval, or a result that eval saved.
    """
    from shapebias.evaluation.comparison import comparison_table, typed_comparison

    comparison = typed_comparison(models, **given_options(settings))
    click.echo(json.dumps(comparison.to_json()) if as_json else comparison_table(comparison))


@options_of(DiversityConfig)
@main.command()
@DATA
@click.option("--out", type=PATH, help="Folder for the runs and the plot.  [default: under studies/]")
@JSON
def diversity(data: str, out: Path | None, as_json: bool, **settings: Any) -> None:
    """Estimate a dataset's diversity: the slope of bias against the amount of data, and the Vendi score."""
    DiversityConfig.from_dict(settings)
    from shapebias.studies.diversity import diversity_table

    result = shapebias.diversity(data, out, **settings)
    click.echo(json.dumps(result) if as_json else diversity_table(result))


@options_of(Weights)
@main.command()
@click.argument("model")
@click.option("--images", default="navon", help="navon, an image file, or a folder, archive or dataset.")
@click.option("--count", default=8, help="Images to measure. Eight at most are drawn.")
@click.option("--layer", default=-1, help="The block, from 0; -1 is the last.")
@click.option("--size", type=int, help="Input side.  [default: the model's own]")
@click.option("--heads", is_flag=True, help="Draw each head too.")
@click.option("--device", default="auto", help="cpu, cuda, cuda:1 or mps.")
@click.option("--out", type=PATH, help="The figure: .png, .pdf or .svg.  [default: attention.png]")
@JSON
def attention(model: str, heads: bool, out: Path | None, as_json: bool, **settings: Any) -> None:
    """Draw where a ViT's class token looks."""
    plot_format(out or "attention.png")
    from shapebias.evaluation.attention_plot import save_attention
    from synthgen.support.text import number

    maps = shapebias.attend(model, **settings)
    out = save_attention(maps, out, heads=heads)
    found = maps.summary()
    found["plot"] = str(out)
    shares = f"share on the figure {number(found['figure_attention'])}, of the area {number(found['figure_area'])}"
    click.echo(json.dumps(found) if as_json else f"{out}: entropy {found['entropy']:.3f} (1 is uniform), {shares}")


@main.command()
@DATA
@click.option("--augment", "schemes", multiple=True, help="A scheme to show; repeat it for more.  [default: all]")
@click.option("--strength", default=0.5, help="Of the colour step.")
@click.option("--out", type=PATH, help="The sheet: .png, .pdf or .svg.  [default: augment.png]")
def augment(data: str, **settings: Any) -> None:
    """Show what augmentation schemes do to images."""
    for scheme in settings["schemes"]:
        ViewSettings(augment=scheme)
    click.echo(shapebias.preview_augmentation(data, **settings))


@main.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, help="A new folder.  [default: inside RUN]")
@click.option("--epoch", type=int, help="A kept epoch.  [default: the last]")
def export(run: Path, out: Path | None, epoch: int | None) -> None:
    """Write a run as a folder for timm.create_model("local-dir:...")."""
    click.echo(shapebias.export(run, out, epoch))


main.add_command(study)
