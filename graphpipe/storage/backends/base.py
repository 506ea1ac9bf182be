"""What graphpipe needs of a store. tests/storage/test_stores.py holds each one to it.

A call is made once, and may be made again. It fails with an `OSError`, of a kind that tells
`retries` whether it may pass. Only what is sure not to exist is reported as missing.
"""

import abc
import contextlib
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from graphpipe.storage.retries import retried


class Info(NamedTuple):
    is_folder: bool
    size: int | None = None
    modified: float | None = None
    """By the store's own clock."""


FOLDER = Info(True)


class OpenFile(NamedTuple):
    size: int
    read_at: Callable[[int, int], bytes]
    """Takes a count, and then a position."""
    close: Callable[[], None] = lambda: None


class Store(abc.ABC):
    """Paths start with `/`, and are within the bucket or container if there is one."""

    @abc.abstractmethod
    def info(self, path: str) -> Info | None: ...

    @abc.abstractmethod
    def listing(self, path: str, recursive: bool) -> dict[str, Info]:
        """By the path below the folder. If `recursive`, folders that hold files may be left out."""

    @abc.abstractmethod
    def open(self, path: str) -> OpenFile: ...

    @abc.abstractmethod
    def read(self, path: str) -> bytes:
        """Return one version of a small file, even if it is replaced meanwhile."""

    @abc.abstractmethod
    def create(self, path: str) -> contextlib.AbstractContextManager[pa.NativeFile]:
        """Write a file. At any time, a reader finds all of the old one or all of the new."""

    @abc.abstractmethod
    def delete_file(self, path: str) -> None: ...

    @abc.abstractmethod
    def delete_folder(self, path: str) -> None: ...

    @abc.abstractmethod
    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        """Return the URI and the options with which that package reaches a path."""


class RemoteStore(Store):
    """A file is first written to a local disk, so that a failed upload can be made again."""

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        with tempfile.NamedTemporaryFile() as spool:
            with pa.OSFile(spool.name, "wb") as stream:
                yield stream
            retried(self.upload, spool.name, path)

    @abc.abstractmethod
    def upload(self, source: str, path: str) -> None: ...


def draft_of(path: str) -> str:
    """Name a new file beside this one, which then takes its place."""
    return f"{path.rpartition('/')[0]}/.{uuid.uuid4().hex}.tmp"


def prefix_of(folder: str) -> str:
    """Return what the keys of the objects below a folder start with."""
    return f"{folder.rstrip('/')}/"[1:]


def below(prefix: str, objects: Iterable[tuple[str, Info]]) -> dict[str, Info]:
    """Turn keys into a listing. One that ends with `/` stands for a folder."""
    return {
        key.removeprefix(prefix).rstrip("/"): FOLDER if key.endswith("/") else info
        for key, info in objects
        if key != prefix
    }


def http_error(status: int | None, text: str) -> OSError:
    if status == 404:
        return FileNotFoundError(text)
    final = status is not None and 300 <= status < 500 and status not in (408, 409, 412, 429)
    return PermissionError(text) if final else OSError(text)
