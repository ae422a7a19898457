"""File habits that every command shares: whole files or none, one writer to a folder, one cache."""

import csv
import hashlib
import importlib.resources
import json
import os
import re
import shutil
import tomllib
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from synthgen.support.errors import InputError, unknown
from synthgen.support.progress import log

PathLike = str | os.PathLike[str]
LOCK_NAME = ".lock"
PARTIAL_SUFFIX = ".partial"
QUIET_WAIT_SECONDS = 1


def cache_folder(*parts: str) -> Path:
    """A folder under $SHAPEBIAS_CACHE, or under the user's cache folder."""
    if not (root := os.environ.get("SHAPEBIAS_CACHE")):
        import platformdirs

        root = platformdirs.user_cache_dir("shapebias")
    folder = Path(root, *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch_path(beside: Path) -> Iterator[Path]:
    """Yield a free path. What is left there is removed, after a kill by the folder's next `sole_writer`."""
    beside.parent.mkdir(parents=True, exist_ok=True)
    scratch = beside.with_name(f".{beside.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
    finally:
        _remove(scratch)


@contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` only if the block ends well."""
    with scratch_path(Path(path)) as partial:
        yield partial
        partial.replace(path)


def is_partial(name: str) -> bool:
    """Whether `scratch_path` gave this name."""
    return bool(re.fullmatch(rf"\..*\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}", name))


def remove_partial_files(folder: Path) -> None:
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        if is_partial(leftover.name):
            with suppress(FileNotFoundError):
                _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    """Replace a file in one step. It is synced first, so that a power cut leaves the old or the new one."""
    with whole_file(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: PathLike, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}): restore it, or make it again in a new folder") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} is damaged: it should hold a JSON object")
    return value


def write_csv(path: PathLike, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows under a header. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    table = [{as_text(key): as_text(cell) for key, cell in row.items()} for row in rows]
    with (
        whole_file(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, list({key: None for row in table for key in row}))
        writer.writeheader()
        writer.writerows(table)


def sha256_of(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _remembered_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    return sha256_of(path)


def sha256_once(path: Path) -> str:
    """This process reads the file again only if it has been written since."""
    found = path.stat()
    return _remembered_sha256(path.absolute(), (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def digest_of(value: Any) -> str:
    """A checksum of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def cached_json(folder: str, key: Any, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """What `compute` returns, kept under `key` in this folder of the cache."""
    path = cache_folder(folder) / f"{digest_of(key)[:24]}.json"
    if not path.exists():
        write_json(path, compute())
    return read_json(path)


@contextmanager
def sole_writer(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Hold a folder's lock, and clear what a killed writer left."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(timeout=QUIET_WAIT_SECONDS if wait else 0)
    except filelock.Timeout:
        # On a disk without flock the file itself is the lock, and outlives a command that was killed.
        stale = f"If none is running, delete {folder / LOCK_NAME}"
        if not wait:
            raise InputError(
                f"another command is writing to {folder}: wait, or choose another --out. {stale}"
            ) from None
        log.warning(f"Waiting for another command, which is writing to {folder}. {stale}")
        lock.acquire()
    try:
        remove_partial_files(folder)
        yield
    finally:
        lock.release()


def require_space(folder: Path, needed: int) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise InputError(
            f"{folder} needs {needed / 1e9:,.2f} GB but its disk has {free / 1e9:,.2f} GB free: "
            "free some space, or choose another --out"
        )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from error


def read_lines(path: Path) -> list[str]:
    """Those that aren't blank, without the space around them."""
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def packaged(*parts: str) -> Path:
    """A file or folder of `data_manifests`."""
    return Path(str(importlib.resources.files("data_manifests")), *parts)


def named_toml(name: PathLike, folder: str) -> Path:
    """The user's file, or else the packaged one of that name."""
    if Path(name).is_file():
        return Path(name)
    known = {path.stem: path for path in sorted(packaged(folder).glob("*.toml"))}
    if str(name) not in known:
        raise InputError(f"{name} is not a file, and is an {unknown('name', name, known)}")
    return known[str(name)]
