"""Keep shuffle files of a remote store on an executor's own disk, for its later tasks.

A file's name is never used for other content, and each read checks its checksum. So a copy that
is missing or damaged costs only a fetch.
"""

import contextlib
import shutil
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import pyarrow as pa

from graphpipe.storage.backends.disk import Disk

_FREE_SHARE = 0.1
"""Nothing is kept on a disk that has less than this left."""
_folder: ContextVar[Path] = ContextVar("copies")


@contextlib.contextmanager
def kept_in(folder: Path, results: tuple[str, ...]) -> Iterator[None]:
    """Use this folder for a task, once it is rid of all but the `results` that are in use."""
    for result in folder.glob("*"):
        if not result.name.startswith(results):
            shutil.rmtree(result, ignore_errors=True)
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def path_of(name: str) -> Path | None:
    """Return where a copy belongs, if there are copies here. A name starts with its result's."""
    folder = _folder.get(None)
    return folder.joinpath(*name.split("-", 1)) if folder else None


def keep(path: Path | None, *pieces: bytes | memoryview) -> None:
    with contextlib.suppress(OSError):
        if path:
            total, _, free = shutil.disk_usage(path.parents[2])
            if free - sum(map(len, pieces)) > _FREE_SHARE * total:
                Disk().put(str(path), pieces)


def find(path: Path | None) -> memoryview | None:
    with contextlib.suppress(OSError):
        if path:
            with pa.memory_map(str(path)) as mapped:
                return memoryview(mapped.read_buffer()).cast("B")
    return None
