"""The `shapebias study` commands."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import shapebias
from shapebias.studies.config import Sharing
from shapebias.training.config import Execution
from shapebias_cli.common import JSON, PATH, options_of, slurm_options
from synthgen.support.errors import InputError


def _manifest_options(function: Callable[..., None]) -> Callable[..., None]:
    @click.argument("manifest")
    @click.option("--scale", help="One of the manifest's scales.  [default: its first]")
    @click.option("--seeds", type=int, help="Give every experiment this many seeds.")
    @click.option("--use", multiple=True, metavar="NAME=PATH", help="A local copy of one of the manifest's datasets.")
    @click.option("--out", type=PATH, help="Study folder.  [default: studies/NAME-SCALE]")
    @functools.wraps(function)
    def wrapped(
        manifest: str, scale: str | None, seeds: int | None, use: tuple[str, ...], out: Path | None, **values: Any
    ) -> None:
        copies = {name: path for name, _, path in (pair.partition("=") for pair in use)}
        if "" in copies.values():
            raise InputError("--use takes NAME=PATH, such as tiny-imagenet=data/tiny-imagenet-200")
        function(shapebias.load_study(manifest, out, scale=scale, seeds=seeds, use=copies), **values)

    return wrapped


def _print_status(status: dict[str, Any], as_json: bool = False) -> None:
    from shapebias.studies.state import status_table

    click.echo(json.dumps(status) if as_json else status_table(status))
    if status["failures"]:
        raise click.ClickException(f"{len(status['failures'])} runs failed")


@click.group()
def study() -> None:
    """Run a TOML manifest of experiments, and report on it.

    MANIFEST is a file, or a packaged one: benarous, texture or generators.
    """


@options_of(Sharing, Execution, skip=("device",))
@study.command()
@_manifest_options
@click.option("--only", multiple=True, metavar="EXPERIMENT", help="Run just this experiment.")
@click.option("--controls", is_flag=True, help="Run the control experiments too.")
@click.option("--datasets-only", is_flag=True, help="Make or fetch the datasets, and train nothing.")
@click.option("--dry-run", is_flag=True, help="List the runs with an estimate of the time, and write nothing.")
@click.option(
    "--device", "devices", default="auto", help="One or more, with commas. auto is every GPU, and cpu:all each core."
)
@slurm_options
def run(loaded: Any, dry_run: bool, **values: Any) -> None:
    """Make what is missing, then write the report."""
    # These refuse bad options before torch loads.
    loaded.chosen(values["only"])
    Sharing.picked_from(values)
    Execution.picked_from(values | {"device": values["devices"]})
    if dry_run:
        from shapebias.studies import estimate

        click.echo(estimate.dry_run(loaded, values["only"], controls=values["controls"], devices=values["devices"]))
        return
    status = shapebias.run_study(loaded, **values)
    if not values["datasets_only"]:
        click.echo(shapebias.write_report(loaded))
    _print_status(status)


@study.command()
@_manifest_options
@JSON
def status(loaded: Any, as_json: bool) -> None:
    """Count the runs that are done, started, pending and failed."""
    _print_status(shapebias.study_status(loaded), as_json)


@study.command()
@_manifest_options
def report(loaded: Any) -> None:
    """Write the report, also while the study is running."""
    click.echo(shapebias.write_report(loaded))
