"""The `synthgen` command."""

import inspect
import json
from pathlib import Path
from typing import Any

import click

import synthgen
from shapebias_cli.common import CONTEXT, JSON, PATH, Command, Program, parameters_of, slurm_options
from synthgen.registry import GENERATORS, generator_class
from synthgen.source import Source
from synthgen.support.version import VERSION

DATASET = click.argument("folder", metavar="DIR", type=PATH)


def generator_command(settings: type[Source]) -> click.Command:
    """The command of any generator, a user's own too. Calling it parses the command line and runs it."""

    @click.command(
        settings.name, Command, context_settings=CONTEXT, params=parameters_of(settings), help=inspect.getdoc(settings)
    )
    @click.option("--out", type=PATH, help="Output folder.  [default: under data/]")
    @click.option("--workers", type=int, help="Threads or processes.  [default: one for each core]")
    @click.option("--shard-size", type=int, help="Images in a shard.  [default: 10,000, and 256 MB at most]")
    @click.option("--dry-run", is_flag=True, help="Print the count and the bytes, and write nothing.")
    @slurm_options
    def command(
        out: Path | None, workers: int | None, shard_size: int | None, dry_run: bool, slurm: Any, **values: Any
    ) -> None:
        from synthgen.generation import default_folder, plan_dataset, write_shards
        from synthgen.support.progress import log
        from synthgen.tools.summary import headline

        source = settings(**values)
        out = out or default_folder(source)
        if dry_run:
            plan = plan_dataset(source, shard_size, workers)
            for note in source.notes():
                log.info(note)
            click.echo(f"Would write {out}: {headline(plan)}")
        else:
            writer = slurm.write_shards if slurm else write_shards
            dataset = synthgen.generate(source, out, workers=workers, shard_size=shard_size, writer=writer)
            click.echo(f"{out}: {headline(dataset.manifest)}")

    return command


class Synthgen(Program):
    """Builds a generator's command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*GENERATORS, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return generator_command(generator_class(cmd_name)) if cmd_name in GENERATORS else self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Make a dataset"):
            formatter.write_dl([(name, summary) for name, (_, summary) in GENERATORS.items()])
        with formatter.section("Other commands"):
            formatter.write_dl([(name, command.get_short_help_str(90)) for name, command in self.commands.items()])


@click.group(cls=Synthgen, context_settings=CONTEXT)
@click.version_option(VERSION)
def main() -> None:
    """Make, import and inspect image datasets. A command that is run again resumes."""


@main.command()
@DATASET
@JSON
def info(folder: Path, as_json: bool) -> None:
    """Say what a dataset holds, and how it was made."""
    from synthgen.tools.summary import describe

    facts = describe(folder)
    click.echo(json.dumps(facts) if as_json else "\n".join(f"{key:16} {value}" for key, value in facts.items()))


@main.command()
@DATASET
def verify(folder: Path) -> None:
    """Check every shard against its checksum."""
    manifest = synthgen.verify(folder)
    click.echo(f"{folder}: ok, {len(manifest.shards)} of {manifest.shard_count} shards match their checksums")


@main.command()
@DATASET
@click.option("--out", type=PATH, help="Image file.  [default: DIR/preview.png]")
@click.option("--count", default=96, help="Images on the sheet.")
def preview(folder: Path, out: Path | None, count: int) -> None:
    """Draw a contact sheet."""
    click.echo(synthgen.preview(folder, out, count))


@main.command()
@click.argument("name", required=False)
@click.option("--out", type=PATH, help="Output folder.  [default: data/NAME]")
@click.option("--size", type=int, help="Side in pixels.  [default: 64; stimuli keep their own]")
@click.option("--from", "local_copy", type=PATH, help="A local copy to check and use, when offline.")
def fetch(name: str | None, out: Path | None, size: int | None, local_copy: Path | None) -> None:
    """Download, check and import real data by name. Without a name, list what there is."""
    from synthgen.importing.catalogue import catalogue

    if name:
        click.echo(synthgen.fetch(name, out, size, local_copy))
    else:
        click.echo("\n".join(f"{key:26} {entry.about}. Terms: {entry.terms}" for key, entry in catalogue().items()))


@main.command()
@click.argument("datasets", metavar="DIR...", nargs=-1, required=True)
@click.option("--count", default=5000, help="Images to sample from each.")
@click.option("--out", type=PATH, help="The plot: .png, .pdf or .svg.  [default: stats.png]")
@JSON
def stats(datasets: tuple[str, ...], count: int, out: Path | None, as_json: bool) -> None:
    """Compare datasets by their spectra, gradients, colours and duplicates."""
    from synthgen.support.progress import log
    from synthgen.tools.statistics import save_plot, stats_table

    results = [synthgen.stats(dataset, count) for dataset in datasets]
    log.info(f"The plot is in {save_plot(results, out)}")
    click.echo("\n".join(map(json.dumps, results)) if as_json else stats_table(results))


@main.command()
@DATASET
@click.option("--format", "kind", default="imagefolder", metavar="imagefolder|webdataset", help="What to write.")
@click.option("--out", type=PATH, required=True, help="A new folder.")
def export(folder: Path, kind: str, out: Path) -> None:
    """Write a dataset as PNG files in class folders, or as WebDataset shards."""
    click.echo(synthgen.export(folder, out, kind))
