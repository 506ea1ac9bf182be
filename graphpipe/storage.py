"""The one filesystem layer: local paths and URIs, on the driver, executors and trainers."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from graphpipe import s3
from graphpipe.errors import InputError
from graphpipe.uris import without_credentials

_URI = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<authority>[^/]*)(?P<path>.*)", re.S)
_PIECE_BYTES = 2**24


def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    """Return the filesystem at `scheme://authority`, and the prefix of its paths."""
    scheme, _, authority = root.partition("://")
    return (s3.filesystem(authority), authority) if scheme in s3.SCHEMES else _connect(root)


@functools.cache
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    if not root:
        return fs.LocalFileSystem(), ""
    try:
        filesystem, prefix = fs.FileSystem.from_uri(f"{root}/")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {root}: {error}. Give a path or a supported URI.") from None
    return filesystem, prefix.rstrip("/")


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
        text = without_credentials(os.fspath(text))
        if text.startswith("file:"):
            return cls("", os.path.abspath(unquote(urlsplit(text).path)))
        if match := _URI.fullmatch(text):
            return cls(
                f"{match['scheme'].lower()}://{match['authority']}", match["path"].rstrip("/")
            )
        return cls("", os.path.abspath(os.path.expanduser(text)))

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

    @property
    def deltalake_options(self) -> dict[str, str] | None:
        return s3.deltalake_options() if self.is_s3 else None

    def _resolve(self) -> tuple[fs.FileSystem, str]:
        filesystem, prefix = _filesystem(self.root)
        return filesystem, prefix + self.path

    def _info(self) -> fs.FileInfo:
        filesystem, path = self._resolve()
        return filesystem.get_file_info(path)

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

    def files(self) -> dict[Location, int]:
        """Return the size of every file below a folder, except hidden ones such as drafts."""
        filesystem, path = self._resolve()
        found = filesystem.get_file_info(
            fs.FileSelector(path, allow_not_found=True, recursive=True)
        )
        return {
            self / info.path.removeprefix(path).lstrip("/"): info.size
            for info in found
            if info.is_file and not info.base_name.startswith(".")
        }

    def names(self) -> list[str]:
        """List a folder; one that does not exist is empty."""
        filesystem, path = self._resolve()
        found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return sorted(info.base_name for info in found)

    def open(self) -> pa.NativeFile:
        """Open for random access. A local file is mapped, so reading copies nothing."""
        filesystem, path = self._resolve()
        return pa.memory_map(path) if self.is_local else filesystem.open_input_file(path)

    def stream(self) -> pa.NativeFile:
        filesystem, path = self._resolve()
        return filesystem.open_input_stream(path, compression=None)

    def pieces(self) -> Iterator[bytes]:
        with self.stream() as stream:
            while data := stream.read(_PIECE_BYTES):
                yield data

    @contextlib.contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Write a file that appears whole or not at all, even if a task runs twice."""
        filesystem, path = self._resolve()
        if filesystem.type_name in ("s3", "gcs"):
            # An upload shows once it is closed, and Arrow closes it even after an error.
            with tempfile.NamedTemporaryFile() as spool:
                with pa.OSFile(spool.name, "wb") as stream:
                    yield stream
                with filesystem.open_output_stream(path, compression=None) as upload:
                    shutil.copyfileobj(spool, upload, _PIECE_BYTES)
            return
        folder = path.rpartition("/")[0]
        filesystem.create_dir(folder)
        draft = f"{folder}/.{uuid.uuid4().hex}.tmp"
        try:
            with filesystem.open_output_stream(draft, compression=None) as stream:
                yield stream
            filesystem.move(draft, path)
        except BaseException:
            with contextlib.suppress(OSError):
                filesystem.delete_file(draft)
            raise

    def read_text(self) -> str:
        with self.stream() as stream:
            return str(stream.read(), "utf-8")

    def write_text(self, text: str) -> None:
        with self.create() as stream:
            stream.write(text.encode())

    def read_json(self) -> Any:
        return json.loads(self.read_text())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n")

    def remove(self) -> None:
        """Delete a file or a whole folder, if it exists."""
        filesystem, path = self._resolve()
        with contextlib.suppress(FileNotFoundError):
            if self.is_folder():
                filesystem.delete_dir(path)
            elif self.exists():
                filesystem.delete_file(path)
