"""What both programs share: one-line errors, and options made from a config's fields."""

import atexit
import errno
import functools
import gc
import io
import logging
import sys
from collections.abc import Callable, Container, Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import click

import synthgen
from synthgen.support.errors import InputError, is_out_of_memory
from synthgen.support.settings import Settings

CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}
NEW_OBJECTS_BETWEEN_COLLECTIONS = 20_000
PATH = click.Path(path_type=Path)
JSON = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stderr)


class Command(click.Command):
    """A command whose failures are one line on standard error."""

    def invoke(self, ctx: click.Context) -> Any:
        log = logging.getLogger("shapebias")
        log.handlers[:] = [_AboveBars() if sys.stderr.isatty() else logging.StreamHandler(sys.stderr)]
        log.setLevel(logging.INFO)
        log.propagate = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="surrogateescape")  # a path that is not UTF-8 is printed as it is spelt
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(error.format_message()) from error  # without a context, no usage lines
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            message = " ".join(str(error).splitlines())
            if getattr(error, "errno", None) == errno.ENOSPC:
                message += ": free some space, and run the command again"
            raise click.ClickException(message) from error
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise click.ClickException("out of memory: use a smaller size or batch") from error


class Program(Command, click.Group):
    """A group of commands whose failures are one line."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As a process of its own. Searching torch's objects for cycles took 0.6 s of its import, and 1 s at exit."""
        gc.set_threshold(NEW_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        return super().__call__(*arguments, **options)


def slurm_options(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command's function `slurm`: a `synthgen.Slurm`, or None."""

    @click.option("--slurm", is_flag=True, help="Run as a Slurm job array, and wait for it.")
    @click.option("--sbatch", multiple=True, metavar="KEY=VALUE", help="An sbatch option, such as partition=gpu.")
    @functools.wraps(function)
    def wrapped(*arguments: Any, slurm: bool, sbatch: tuple[str, ...], **values: Any) -> None:
        if sbatch and not slurm:
            raise InputError("--sbatch needs --slurm")
        function(*arguments, slurm=synthgen.Slurm.from_pairs(sbatch) if slurm else None, **values)

    return wrapped


def table_options(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command's function `table` and `rename`."""

    @click.option("--table", type=PATH, help="Also write the table for a paper: a .csv, .tex or .md file.")
    @click.option("--rename", multiple=True, nargs=2, metavar="NAME SHOWN", help="A display name for that table.")
    @functools.wraps(function)
    def wrapped(*arguments: Any, rename: tuple[tuple[str, str], ...], **values: Any) -> None:
        function(*arguments, rename=dict(rename), **values)

    return wrapped


def parameters_of(settings: type[Settings], skip: Container[str] = ()) -> list[click.Parameter]:
    """An option for each field. The config checks the values, so that Python callers get the same messages."""
    parameters: list[click.Parameter] = []
    for field in settings.declarations():
        if field.name in skip:
            continue
        if field.option.positional:
            parameters.append(click.Argument([field.name], type=field.type))
            continue
        flag = field.name.replace("_", "-")
        extra: dict[str, Any] = {"required": True} if field.default is MISSING else {"default": field.default}
        if field.option.choices:
            extra["metavar"] = "|".join(map(str, field.option.choices))
        spelling = f"--{flag}/--no-{flag}" if field.type is bool and field.default else f"--{flag}"
        if field.type is bool:
            extra["is_flag"] = True
        parameters.append(click.Option([spelling], type=field.type, help=field.option.help, **extra))
    return parameters


def options_of(*configs: type[Settings], skip: Container[str] = ()) -> Callable[[click.Command], click.Command]:
    """Decorate a command with `parameters_of`."""

    def decorate(command: click.Command) -> click.Command:
        command.params += [parameter for settings in configs for parameter in parameters_of(settings, skip)]
        return command

    return decorate


def given_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that the user left at their defaults, which must not override a recipe."""
    source_of = click.get_current_context().get_parameter_source
    return {name: value for name, value in values.items() if source_of(name) != click.core.ParameterSource.DEFAULT}
