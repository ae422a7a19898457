"""Classes that a user names as FILE.py:Class."""

import runpy
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import Any

from synthgen.support.errors import InputError, unknown
from synthgen.support.files import sha256_once
from synthgen.support.text import first_line


def is_in_a_file(name: object) -> bool:
    return isinstance(name, str) and name.rpartition(":")[0].endswith(".py")


def beside(name: Any, folder: Path) -> Any:
    """With its file looked for in this folder first. Any other name is left as it is."""
    return str(folder / name) if is_in_a_file(name) and (folder / name.rpartition(":")[0]).is_file() else name


@cache
def _names_in(path: Path, checksum: str) -> dict[str, Any]:
    """It is left out of `sys.modules`, so that worker processes and Slurm jobs are sent its classes whole."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{path} fails{where} ({type(error).__name__}: {first_line(error)})") from error


def class_in_file(name: str) -> type:
    """This runs the file, once for each version of it."""
    file, _, wanted = name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"{file} does not exist")
    names = _names_in(Path(file).resolve(), sha256_once(Path(file)))
    classes = {key: value for key, value in names.items() if isinstance(value, type)}
    if wanted not in classes:
        raise InputError(f"{file} has an {unknown('class', wanted, classes)}" if classes else f"{file} has no class")
    return classes[wanted]
