"""The one filesystem layer: local paths and URIs, on the driver, executors and trainers.

Every call to a store is retried. See `retries`.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import fs

from graphpipe.errors import InputError
from graphpipe.storage import s3
from graphpipe.storage.retries import is_misuse, retried
from graphpipe.storage.uris import split_uri

_PIECE_BYTES = 2**24


def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    """Return the filesystem at `scheme://authority`, and the prefix of its paths."""
    scheme, _, authority = root.partition("://")
    try:
        if scheme in s3.SCHEMES:
            return s3.filesystem(authority), authority
        return _connect(root)
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and not is_misuse(error):
            raise
        raise InputError(f"Cannot open {root}: {error}. Give a path or a supported URI.") from None


@functools.cache
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    if not root:
        return fs.LocalFileSystem(), ""
    filesystem, prefix = retried(fs.FileSystem.from_uri, f"{root}/")
    return filesystem, prefix.rstrip("/")


class _RetriedFile(io.RawIOBase):
    """Reads by range, so that a failed read can be made again."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size())[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size() - self._position, 0)
        count = left if size < 0 else min(size, left)
        data: bytes = retried(self._file.read_at, count, self._position) if count else b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self._file.close()
        super().close()


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (is_misuse(error) and os.path.isdir(path)):  # Some mounts cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def cache_folder() -> Location:
    """Return where this machine keeps downloaded jars and shards."""
    shared = Location.parse(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return shared / "graphpipe"


@dataclass(frozen=True)
class Location:
    """A file or folder. It pickles as two strings, so tasks can carry it."""

    root: str
    """`scheme://authority`, or empty for this machine's filesystem."""
    path: str

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Location:
        root, path = split_uri(os.fspath(text))
        return cls(root, path.rstrip("/") if root else os.path.abspath(os.path.expanduser(path)))

    def __truediv__(self, name: str) -> Location:
        return Location(self.root, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.root + self.path

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def is_s3(self) -> bool:
        return self.root.partition("://")[0] in s3.SCHEMES

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.root, self.path.rpartition("/")[0] or "/")

    @property
    def spark(self) -> str:
        """This location as Spark must be given it: with a scheme, and not percent-encoded."""
        return re.sub("^s3:", "s3a:", self.root or "file://") + self.path

    @property
    def spark_pattern(self) -> str:
        """For Spark's file readers, which take some signs in a path as patterns."""
        return re.sub(r"([\[\]{}*?\\])", r"\\\1", self.spark)

    def connect(self) -> tuple[fs.FileSystem, str]:
        """Return the filesystem and the path in it. A store that is not supported is refused."""
        filesystem, prefix = _filesystem(self.root)
        return filesystem, prefix + self.path

    def _info(self) -> fs.FileInfo:
        filesystem, path = self.connect()
        return retried(filesystem.get_file_info, path)

    def listing(self, recursive: bool) -> dict[str, fs.FileInfo]:
        """By the path below this folder. A file, or what does not exist, has nothing below it."""
        filesystem, path = self.connect()
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        try:
            found = retried(filesystem.get_file_info, selector)
        except NotADirectoryError:
            return {}
        return {info.path.removeprefix(path).strip("/"): info for info in found}

    def exists(self) -> bool:
        return bool(self._info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._info().type == fs.FileType.Directory)

    def size(self) -> int | None:
        """Return a file's size, or None if it does not exist."""
        size: int | None = self._info().size
        return size

    def modified(self) -> float:
        if (nanoseconds := self._info().mtime_ns) is None:
            raise FileNotFoundError(str(self))
        return float(nanoseconds / 1e9)

    def files(self) -> dict[str, int]:
        """Return the size of every file below a folder, by its path from there."""
        return {
            path: info.size for path, info in self.listing(recursive=True).items() if info.is_file
        }

    def names(self) -> list[str]:
        """List a folder; one that does not exist is empty."""
        return sorted(self.listing(recursive=False))

    def open(self) -> pa.NativeFile:
        """Open for random access. A local file is mapped, so reading copies nothing."""
        return retried(pa.memory_map, self.path) if self.is_local else self.stream()

    def stream(self) -> pa.NativeFile:
        filesystem, path = self.connect()
        return pa.PythonFile(_RetriedFile(retried(filesystem.open_input_file, path)), "r")

    def pieces(self) -> Iterator[bytes]:
        with self.stream() as stream:
            while data := stream.read(_PIECE_BYTES):
                yield data

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for data in self.pieces():
            digest.update(data)
        return digest.hexdigest()

    @contextlib.contextmanager
    def create(self, durable: bool = True) -> Iterator[pa.NativeFile]:
        """Write a file that appears whole or not at all, even if a task runs twice.

        One that is not `durable` may come back empty or wrong after a power cut.
        """
        filesystem, path = self.connect()
        if filesystem.type_name in ("s3", "gcs"):
            # An upload shows once it is closed, and Arrow closes it even after an error.
            with tempfile.NamedTemporaryFile() as spool:
                with pa.OSFile(spool.name, "wb") as stream:
                    yield stream
                retried(self._upload, spool.name)
            return
        draft = self.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            with retried(draft._begin) as stream:
                yield stream
            if durable and self.is_local:
                _sync(draft.path)
            retried(filesystem.move, draft.connect()[1], path)
        except BaseException:
            with contextlib.suppress(OSError):
                filesystem.delete_file(draft.connect()[1])
            raise
        if durable:
            self.parent.sync_upwards()

    def _begin(self) -> pa.NativeFile:
        filesystem, path = self.connect()
        filesystem.create_dir(path.rpartition("/")[0])
        return filesystem.open_output_stream(path, compression=None)

    def _upload(self, source: str) -> None:
        filesystem, path = self.connect()
        with open(source, "rb") as data, filesystem.open_output_stream(path, None) as upload:
            shutil.copyfileobj(data, upload, _PIECE_BYTES)

    def sync_upwards(self) -> None:
        """Make a file or folder outlast a power cut, with the folders that lead to it.

        Remote stores answer a write only once it is safe.
        """
        if self.is_local:
            _sync(self.path)
            if not os.path.ismount(self.path):
                with contextlib.suppress(PermissionError):  # Then we did not make it.
                    self.parent.sync_upwards()

    @contextlib.contextmanager
    def syncing_new_files(self) -> Iterator[None]:
        """Make durable what another library writes below this folder."""
        before = self.files() if self.is_local else {}
        yield
        for path in sorted(self.files().keys() - before, reverse=True) if self.is_local else ():
            with contextlib.suppress(FileNotFoundError):  # It was a draft.
                (self / path).sync_upwards()

    def read_text(self) -> str:
        return str(b"".join(self.pieces()), "utf-8")

    def write_text(self, text: str, durable: bool = True) -> None:
        def write() -> None:
            with self.create(durable) as stream:
                stream.write(text.encode())

        retried(write)

    def read_json(self) -> Any:
        return json.loads(self.read_text())

    def write_json(self, value: Any, durable: bool = True) -> None:
        self.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", durable)

    def remove(self) -> None:
        """Delete a file, if it exists."""
        filesystem, path = self.connect()
        with contextlib.suppress(FileNotFoundError):
            retried(filesystem.delete_file, path)
