"""The one rule for outputs: we replace only what we wrote for the same job, and never read what we wrote as input.

A folder is known by the JSON record that it holds. A file that stands alone is known by a hidden receipt beside it.
"""

import hashlib
import posixpath
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from synthgen.support.errors import InputError
from synthgen.support.files import LOCK_NAME, PathLike, digest_of, is_partial, sha256_of, write_bytes
from synthgen.support.settings import differences

RECEIPT_SUFFIX = ".shapebias"
PLOT_FORMATS = ("png", "pdf", "svg")


@dataclass(frozen=True)
class FolderKind:
    noun: str
    records: tuple[str, ...]  # the names that its record may have
    keys: tuple[str, ...]  # at the top level of that record
    parts: tuple[tuple[str, "FolderKind"], ...] = ()  # subfolders, as patterns, that mark it where no record does

    def is_record(self, content: bytes) -> bool:
        """Spelt as `write_json` spells it. A user's file of that name is not, even if it holds our printed JSON."""
        return all(f'\n "{key}": '.encode() in content for key in self.keys)

    def is_at(self, folder: Path) -> bool:
        if records := [folder / name for name in self.records if (folder / name).is_file()]:
            return all(self.is_record(path.read_bytes()) for path in records)
        return any(kind.is_at(part) for pattern, kind in self.parts for part in folder.glob(pattern))

    def claim(self, folder: Path) -> bool:
        """Whether the folder already holds such an output. If it holds anything else, it is refused."""
        if self.is_at(folder):
            return True
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file: choose another --out")
        if names := sorted(path.name for path in folder.glob("*") if not is_litter(path.name)):
            found = [f"{name} is not ours, or is damaged" for name in self.records if name in names] or names
            raise InputError(f"{folder} holds something other than {self.named} ({found[0]}): choose another --out")
        return False

    def require_same_job(self, folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        if difference := differences(stored, wanted):
            raise self.other_job(folder, difference)

    def other_job(self, folder: Path, difference: str) -> InputError:
        return InputError(f"{folder} holds another {self.noun} ({difference}): choose another --out, or delete it")

    @property
    def named(self) -> str:
        return f"an {self.noun}" if self.noun[0] in "aeiou" else f"a {self.noun}"


DATASET = FolderKind("dataset", ("manifest.json", "unfinished.json"), ("format_version", "checksum", "count"))
EXPORT = FolderKind("export", ("export.json",), ("format", "checksum", "classes"))
RUN = FolderKind("run", ("config.json",), ("format_version", "train", "identity"))
MODEL_EXPORT = FolderKind("export", ("config.json",), ("architecture", "weights_checksum"))
EVALUATION = FolderKind("evaluation", ("result.json",), ("model", "protocol"))
EVALUATIONS = FolderKind("set of evaluations", (), (), parts=(("model-[0-9]*", EVALUATION),))
STUDY = FolderKind("study", ("study.json",), ("datasets", "runs"), parts=((f"runs/*-{'[0-9a-f]' * 10}-*ep", RUN),))
NEVER_INPUT = (DATASET, RUN, MODEL_EXPORT, EVALUATION, STUDY)


def is_litter(name: str) -> bool:
    return name in (LOCK_NAME, ".DS_Store") or is_partial(name)


def _receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{RECEIPT_SUFFIX}")


def _may_write(path: Path, job: str, checksum: str) -> bool:
    if not path.is_file():
        return not path.exists()
    found, receipt = sha256_of(path), _receipt_of(path)
    return found == checksum or (receipt.is_file() and receipt.read_bytes() == f"{found} {job}".encode())


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def _taken(path: Path, option: str) -> InputError:
    return InputError(f"{path} exists, and this same command did not write it: choose another {option}, or delete it")


def require_free(path: Path, job: Any, option: str) -> None:
    """Refuse, before any work is done, a file that `write_output` would not replace."""
    if not _may_write(path, digest_of(job), ""):
        raise _taken(path, option)


def write_output(out: PathLike | None, default: PathLike, job: Any, write: Callable[[Path], object]) -> Path:
    """Have `write` make a file that stands alone, and return its path. `job` is what was asked for, as JSON values.

    An `out` that is taken is refused. Without one, the default name gets a number where it is taken.
    """
    wanted, job = Path(out or default), digest_of(job)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, wanted.name)
        write(draft)
        content = draft.read_bytes()
    checksum = hashlib.sha256(content).hexdigest()
    for path in [wanted] if out else _numbered(wanted):
        if _may_write(path, job, checksum):
            write_bytes(path, content)
            write_bytes(_receipt_of(path), f"{checksum} {job}".encode())
            return path
    raise _taken(wanted, "--out")


def plot_format(path: PathLike) -> str:
    if (ending := Path(path).suffix[1:].lower()) not in PLOT_FORMATS:
        raise InputError(f"{Path(path).name} must end in .png, .pdf or .svg")
    return ending


def write_plot(out: PathLike | None, default: PathLike, job: Any, draw: Callable[[Path], object]) -> Path:
    """As `write_output`, with a PDF for print beside it."""
    path = write_output(out, default, job, draw)
    if plot_format(path) != "pdf":
        write_output(None, path.with_suffix(".pdf"), job, draw)
    return path


def _folders_of(kind: FolderKind, names: Collection[str], read: Callable[[str], bytes]) -> Iterator[str]:
    for name in names:
        if name.endswith(kind.records) and posixpath.basename(name) in kind.records and kind.is_record(read(name)):
            yield name.removesuffix(posixpath.basename(name))


def own_files(names: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Those of a tree's files that we wrote. `names` have forward slashes, and include the receipts."""
    folders = tuple(folder for kind in NEVER_INPUT for folder in _folders_of(kind, names, read))
    own = {name for name in names if name.startswith(folders)} if folders else set()
    for receipt in (name for name in names if name.endswith(RECEIPT_SUFFIX)):
        name = re.sub(r"(^|/)\.([^/]*)$", r"\1\2", receipt.removesuffix(RECEIPT_SUFFIX))
        if name in names and read(receipt).startswith(hashlib.sha256(read(name)).hexdigest().encode()):
            own.add(name)
        own.add(receipt)
    return own


def exported_files(names: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    folders = tuple(_folders_of(EXPORT, names, read))
    return {name for name in names if name.startswith(folders)} if folders else set()
