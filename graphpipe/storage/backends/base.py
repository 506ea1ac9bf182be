"""What graphpipe needs of a store. tests/storage/test_stores.py holds each one to it.

A call is made once, and may be made again. It fails with an `OSError`, of a kind that tells
`retries` whether it may pass. Only what is sure not to exist is reported as missing.
"""

import abc
import contextlib
import functools
import io
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa

from graphpipe.storage import background, traffic
from graphpipe.storage.retries import requested, retried

PIECE_BYTES = 2**24


class Info(NamedTuple):
    is_folder: bool
    size: int | None = None
    modified: float | None = None
    """By the store's own clock."""


FOLDER = Info(True)


class OpenFile(io.RawIOBase):
    """Reads by range, so that a failed read can be made again, and threads can share the file."""

    def __init__(
        self,
        size: int,
        fetch: Callable[[int, int], bytes],
        release: Callable[[], None] = lambda: None,
    ) -> None:
        """`fetch` takes a start and a count, which lie within the file."""
        self._size, self.fetch, self._release, self._position = size, fetch, release, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read_range(self, start: int, count: int) -> bytes:
        count = max(min(count, self._size - start), 0)
        traffic.count(bytes_read=count)
        return requested(self.fetch, start, count) if count else b""

    def read(self, size: int = -1) -> bytes:
        data = self.read_range(self._position, self._size if size < 0 else size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._release()
        super().close()


class Store(abc.ABC):
    """A kind of store, with all that graphpipe knows of it. `access.STORES` lists them.

    Paths start with `/`, and are within the bucket or container if there is one.
    """

    kind: ClassVar[str]
    """Its name, and that of the pip extra that installs its client."""
    schemes: ClassVar[Mapping[str, str]] = {}
    """Each scheme of its URIs, and what Hadoop calls that."""
    has_buckets: ClassVar[bool] = True
    imports: ClassVar[tuple[str, ...]] = ()
    """Its client's modules. They are slow and may be missing, so only its methods import them."""
    jars: ClassVar[str] = ""
    """The Maven coordinates of Spark's client, where `{hadoop}` is Hadoop's version."""
    options: ClassVar[str] = ""
    """Matches the start of the Hadoop settings that it reads, both in Python and in Java."""
    variables: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For a setting, the environment's variables that stand in for it. The first wins."""

    commits_as_spark = False
    """`deltalake` is known to commit to a table here with the same effect as Spark."""

    @classmethod
    def spark_client(cls, hadoop: str) -> str:
        """Say what to add to a Spark that cannot reach the store."""
        return f"{cls.jars.format(hadoop=hadoop)} to spark.jars.packages" if cls.jars else "one"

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

    def read_range(self, path: str, start: int, count: int) -> bytes:
        """Read a range that the file is known to have."""
        with self.open(path) as file:
            return file.fetch(start, count)

    def put(self, path: str, pieces: Sequence[bytes | memoryview]) -> None:
        """As `create`, for what is at hand."""
        with self.create(path) as stream:
            stream.writelines(pieces)

    def delete_files(self, paths: list[str]) -> None:
        """Pass over those that do not exist."""
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                self.delete_file(path)

    @contextlib.contextmanager
    def draft_of(self, path: str) -> Iterator[str]:
        """Name a new file beside this one, to take its place. It is deleted if that fails."""
        draft = f"{path.rpartition('/')[0]}/.{uuid.uuid4().hex}.tmp"
        try:
            yield draft
        except BaseException:
            with contextlib.suppress(OSError):
                self.delete_file(draft)
            raise


class RemoteStore(Store):
    """A file is first written to a local disk, so that a failed upload can be made again."""

    @abc.abstractmethod
    def __init__(self, root: str, settings: Mapping[str, str]) -> None: ...

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        def send() -> None:
            with sent:
                retried(self.upload, spool.name, path)

        with contextlib.ExitStack() as stack:
            spool = stack.enter_context(tempfile.NamedTemporaryFile())
            with pa.OSFile(spool.name, "wb") as stream:
                yield stream
            sent = stack.pop_all()
        background.upload(send, os.path.getsize(spool.name))

    @abc.abstractmethod
    def upload(self, source: str, path: str) -> None: ...


class ObjectStore(RemoteStore):
    """Has keys and no folders. A key is a path without its first `/`."""

    @abc.abstractmethod
    def head(self, path: str) -> Info: ...

    @abc.abstractmethod
    def objects(
        self, prefix: str, recursive: bool = True, page: int | None = None
    ) -> Iterator[tuple[str, Info]]:
        """Yield keys, asking for a `page` at a time. One that ends with `/` stands for a folder."""

    @abc.abstractmethod
    def read(self, path: str, start: int | None = None, count: int = 0) -> bytes: ...

    def read_range(self, path: str, start: int, count: int) -> bytes:
        return self.read(path, start, count)

    def info(self, path: str) -> Info | None:
        if not path:
            return FOLDER
        with contextlib.suppress(FileNotFoundError):
            return self.head(path)
        return FOLDER if any(self.objects(prefix_of(path), page=1)) else None

    def listing(self, path: str, recursive: bool) -> dict[str, Info]:
        prefix = prefix_of(path)
        return {
            key.removeprefix(prefix).rstrip("/"): FOLDER if key.endswith("/") else info
            for key, info in self.objects(prefix, recursive)
            if key != prefix
        }

    def open(self, path: str) -> OpenFile:
        return OpenFile(self.head(path).size or 0, functools.partial(self.read, path))


def prefix_of(folder: str) -> str:
    """Return what the keys of the objects below a folder start with."""
    return f"{folder.rstrip('/')}/"[1:]


def folders_above(paths: Iterable[str]) -> set[str]:
    return {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}


def http_error(status: int | None, text: str) -> OSError:
    if status == 404:
        return FileNotFoundError(text)
    final = status is not None and 300 <= status < 500 and status not in (408, 409, 412, 429)
    return PermissionError(text) if final else OSError(text)
