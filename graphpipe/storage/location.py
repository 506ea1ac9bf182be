"""The one filesystem layer: local paths and URIs, on the driver, executors and trainers.

Every call to a store is retried. See `retries`.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.storage import background, traffic
from graphpipe.storage.access import BY_SCHEME, store_at
from graphpipe.storage.backends.base import PIECE_BYTES, Info, Store
from graphpipe.storage.backends.disk import Disk
from graphpipe.storage.retries import is_misuse, requested, retried
from graphpipe.storage.uris import without_credentials

VOLUMES = "/Volumes/"
_AT_ONCE = 4
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?(.*)", re.S)


def _split(text: str) -> tuple[str, str]:
    """Return `scheme://authority`, or nothing for a local path, and the path."""
    if not (match := _URI.fullmatch(without_credentials(text))):
        return "", text
    scheme, authority, path = match[1].lower(), match[2], match[3]
    relative = authority is None and not path.startswith("/")
    store = BY_SCHEME.get(scheme)
    has_buckets = store.has_buckets if store else scheme == "s3n"  # Which only Spark can read.
    if relative and not (store or has_buckets or scheme in ("file", "dbfs")):
        return "", text  # A name with a colon in it, such as `cut:32`.
    if scheme == "file" and authority in (None, "", "localhost"):
        return "", unquote(path)
    if scheme == "dbfs" and not authority and path.startswith("/Volumes/"):
        return "", path
    if scheme == "file":
        raise InputError(f"{text} names the host {authority!r}. Write file:///path, or a path.")
    if relative or (has_buckets and not authority):
        raise InputError(
            f"{text} is not a whole URI. Write {scheme}://{path.lstrip('/')}, or for a local "
            f"folder of that name ./{text}"
        )
    return f"{scheme}://{authority or ''}", path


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
        root, path = _split(os.fspath(text))
        return cls(root, path.rstrip("/") if root else os.path.abspath(os.path.expanduser(path)))

    def __truediv__(self, name: str) -> Location:
        return Location(self.root, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.root + self.path

    @property
    def is_volume(self) -> bool:
        """A Databricks volume is a mounted bucket. On macOS the same path is a disk."""
        return not self.root and self.path.startswith(VOLUMES) and sys.platform == "linux"

    @property
    def is_local(self) -> bool:
        """Say if its files can be mapped and synced."""
        return not (self.root or self.is_volume)

    @property
    def backend(self) -> type[Store] | None:
        """None if only Spark can reach it. Unlike `store`, this needs no client."""
        return BY_SCHEME.get(self.root.partition("://")[0]) if self.root else Disk

    @property
    def kind(self) -> str | None:
        """Such as `disk` or `s3`."""
        return self.backend.kind if self.backend else None

    @property
    def store(self) -> Store:
        return store_at(self.root)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.root, self.path.rpartition("/")[0] or "/")

    @property
    def uri(self) -> str:
        """With Hadoop's scheme, and not percent-encoded."""
        scheme, _, authority = self.root.partition("://")
        return (
            f"{self.backend.schemes[scheme] if self.backend else scheme}://{authority}{self.path}"
        )

    @property
    def spark(self) -> str:
        """This location as Spark must be given it. Databricks refuses `file:` before a volume."""
        return self.path if self.is_volume else self.uri

    @property
    def spark_pattern(self) -> str:
        """For Spark's file readers, which take some signs in a path as patterns."""
        return re.sub(r"([\[\]{}*?\\])", r"\\\1", self.spark)

    def _info(self) -> Info | None:
        return requested(self.store.info, self.path)

    def listing(self, recursive: bool) -> dict[str, Info]:
        """By the path below this folder. A file, or what does not exist, has nothing below it."""
        return requested(self.store.listing, self.path, recursive)

    def exists(self) -> bool:
        return self._info() is not None

    def is_folder(self) -> bool:
        return (info := self._info()) is not None and info.is_folder

    def size(self) -> int | None:
        """Return a file's size, or None if it does not exist."""
        return info.size if (info := self._info()) else None

    def modified(self) -> float:
        if (info := self._info()) is None or info.modified is None:
            raise FileNotFoundError(str(self))
        return info.modified

    def files(self) -> dict[str, int]:
        """Return the size of every file below a folder, by its path from there."""
        found = self.listing(recursive=True)
        return {path: info.size for path, info in found.items() if info.size is not None}

    def names(self) -> list[str]:
        """List a folder; one that does not exist is empty."""
        return sorted(self.listing(recursive=False))

    def open(self) -> pa.NativeFile:
        """Open for random access. A local file is mapped, so reading copies nothing."""
        return requested(pa.memory_map, self.path) if self.is_local else self.stream()

    def stream(self) -> pa.NativeFile:
        return pa.PythonFile(requested(self.store.open, self.path), "r")

    def pieces(self) -> Iterator[bytes]:
        """A remote store is asked for several at once, and no more than those are held."""
        with requested(self.store.open, self.path) as file, ThreadPoolExecutor(_AT_ONCE) as pool:
            starts = range(0, file.seek(0, os.SEEK_END), PIECE_BYTES)
            asked = (pool.submit(file.read_range, start, PIECE_BYTES) for start in starts)
            pending = collections.deque(itertools.islice(asked, _AT_ONCE if self.root else 1))
            while pending:
                yield pending.popleft().result()
                pending.extend(itertools.islice(asked, 1))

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
        store, path, syncs = self.store, self.path, self.is_local and durable
        with (
            store.create(path, _sync)
            if syncs and isinstance(store, Disk)
            else store.create(path) as stream
        ):
            yield stream
            traffic.count(requests=1, bytes_written=stream.tell())
        if syncs:
            self.parent.sync_upwards()

    def write_bytes(self, *pieces: bytes | memoryview) -> None:
        """As `create`, for a file that need not be durable."""
        traffic.count(bytes_written=(size := sum(map(len, pieces))))
        put = functools.partial(requested, self.store.put, self.path, pieces)
        background.upload(put, size) if self.root else put()

    def link_to(self, file: Location) -> bool:
        """Make this a second name of a file that never changes, if the storage can."""
        if not (self.is_local and file.is_local):
            return False
        os.makedirs(self.parent.path, exist_ok=True)
        self.remove()
        try:
            os.link(file.path, self.path)
        except OSError:  # A mount without links, or another user's file.
            return False
        self.sync_upwards()
        return True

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

    def read_bytes(self, within: range | None = None) -> bytes:
        """Read it all, or a range that it is known to have, with one request."""
        if within is None:
            data = requested(self.store.read, self.path)
        else:
            data = requested(self.store.read_range, self.path, within.start, len(within))
        traffic.count(bytes_read=len(data))
        return data

    def read_text(self) -> str:
        return str(self.read_bytes(), "utf-8")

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
        with contextlib.suppress(FileNotFoundError):
            requested(self.store.delete_file, self.path)
