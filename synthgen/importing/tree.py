"""A folder, zip or tar archive, seen as a list of named files."""

import os
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import xxhash

from synthgen.support.errors import InputError
from synthgen.support.files import PathLike, cache_folder, digest_of, require_space, sha256_of, write_bytes
from synthgen.support.outputs import RECEIPT_SUFFIX, exported_files, own_files

SMALL_FILE_BYTES, MAX_FILE_BYTES = 2**16, 2**30


def _is_litter(name: str) -> bool:
    return (name.startswith(".") and not name.endswith(RECEIPT_SUFFIX)) or name in ("__MACOSX", "Thumbs.db")


def is_archive(path: PathLike) -> bool:
    return tarfile.is_tarfile(path) or zipfile.is_zipfile(path)


def _scratch_folder(owner: object) -> Path:
    """It lasts as long as its owner. If we are killed, loky's tracker process removes it."""
    from loky.backend import resource_tracker

    folder = tempfile.mkdtemp(prefix="synthgen-")
    resource_tracker.register(folder, "folder")
    weakref.finalize(owner, resource_tracker.unregister, folder, "folder")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class FileTree:
    """`names` are sorted and use forward slashes. Hidden files, macOS's litter and our own outputs are left out."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise InputError(f"{path} does not exist")
        # A tar of zip files ends like a zip, so tar is asked first.
        is_tar = self.path.is_file() and tarfile.is_tarfile(self.path)
        self._is_zip = self.path.is_file() and not is_tar and zipfile.is_zipfile(self.path)
        if not (self.path.is_dir() or is_tar or self._is_zip):
            raise InputError(f"{path} is not a folder, nor a whole zip or tar archive")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_zip"}

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.path)
        except zipfile.BadZipFile as error:
            raise InputError(f"{self.path} is a damaged archive ({error})") from error

    @cached_property
    def _root(self) -> Path:
        """The folder itself, or a tar archive unpacked for as long as we live: it has no random access."""
        if self.path.is_dir():
            return self.path
        root = _scratch_folder(self)
        try:
            with tarfile.open(self.path) as archive:
                for member in archive:
                    self._refuse_escape(member.name)
                    require_space(root, member.size)
                    archive.extract(member, root, filter="data")
                archive.fileobj.seek(archive.offset)
                if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("it has no end marker")
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise InputError(f"{self.path} is a damaged or unsafe archive ({error})") from error
        return root

    def _refuse_escape(self, name: str) -> None:
        if name.startswith("/") or ".." in name.split("/"):
            raise InputError(f"{self.path} is an unsafe archive: its member {name!r} points outside it")

    @cached_property
    def _members(self) -> dict[str, str]:
        """Each file's name, and the name under which it is stored."""
        if self._is_zip:
            members = {}
            for stored in self._zip.namelist():
                name = stored.replace("\\", "/")
                self._refuse_escape(name)
                parts = [part for part in name.split("/") if part not in ("", ".")]
                if not name.endswith("/") and not any(map(_is_litter, parts)):
                    members["/".join(parts)] = stored
            return members

        def fail(error: OSError) -> None:
            raise error

        names = []
        for folder, subfolders, files in os.walk(self._root, onerror=fail, followlinks=True):
            here = Path(folder)
            ancestors = {parent.resolve() for parent in here.parents} if here.is_symlink() else set()
            if here.resolve() in ancestors:
                raise InputError(f"{here} is a link to a folder above it: remove the link")
            subfolders[:] = [name for name in subfolders if not _is_litter(name)]
            prefix = "".join(f"{part}/" for part in here.relative_to(self._root).parts)
            names += [prefix + name for name in files if not _is_litter(name)]
        return {name: name for name in names}

    @cached_property
    def names(self) -> list[str]:
        """An export is made to be read, so it stays unless it lies among other images."""
        from synthgen.support.decoding import IMAGE_ENDINGS

        names = self._members.keys() - own_files(self._members, self.read)
        others = names - exported_files(names, self.read)
        return sorted(others if any(name.lower().endswith(IMAGE_ENDINGS) for name in others) else names)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    @property
    def own_count(self) -> int:
        return sum(not name.endswith(RECEIPT_SUFFIX) for name in self._members) - len(self.names)

    def unpack(self) -> None:
        """So that workers share one copy of a tar. Another machine's copy is of no use here."""
        if not self._is_zip and not self._root.exists():
            del self._root
            self.unpack()

    def _open_plain(self, name: str, buffering: int = -1) -> IO[bytes]:
        # pathlib would cost as much as a small file's read.
        return open(f"{self._root}/{name}", "rb", buffering)  # noqa: PTH123

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._zip.open(self._members[name]) if self._is_zip else self._open_plain(name) as file:
                yield file
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(f"{name} in {self.path} can't be unpacked ({error})") from error

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            content = file.read(SMALL_FILE_BYTES)  # asking for the limit at once would reserve that much memory
            if len(content) == SMALL_FILE_BYTES:
                content += file.read(MAX_FILE_BYTES)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{name} in {self.path} is larger than the limit of 1 GiB for a file")
        return content

    def read_text(self, name: str) -> str:
        try:
            return self.read(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{name} in {self.path} is not UTF-8 text: save it as UTF-8") from None

    @cached_property
    def checksum(self) -> str:
        return self.checksum_of(self.names if self.path.is_dir() else [])

    def checksum_of(self, names: list[str]) -> str:
        """Of these files of a folder, or of a whole archive. It is remembered until a size, time or inode changes."""
        paths = [f"{self.path}/{name}" for name in names] if self.path.is_dir() else [str(self.path)]
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, paths)]
        if len(paths) < 2000 and sum(stamp[0] for stamp in stamps) < 2**26:
            return self._read_checksum(names)
        memo = cache_folder("checksums") / digest_of([str(self.path.resolve()), paths, stamps])
        if not memo.exists():
            write_bytes(memo, self._read_checksum(names).encode())
        return memo.read_text()

    def _read_checksum(self, names: list[str]) -> str:
        if self.path.is_file():
            return sha256_of(self.path)
        hashes = []
        for name in names:
            with self._open_plain(name, buffering=0) as file:
                digest = xxhash.xxh3_128()
                while chunk := file.read(SMALL_FILE_BYTES):
                    digest.update(chunk)
            hashes.append((name, digest.hexdigest()))
        return digest_of(hashes)
