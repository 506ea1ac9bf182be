"""This machine's filesystem, and whatever is mounted in it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import ClassVar

import pyarrow as pa
from pyarrow import fs

from graphpipe.storage.backends.arrow import ArrowStore
from graphpipe.storage.retries import retried


class Disk(ArrowStore):
    """Files are written once, from start to end, which is all that a mounted bucket allows."""

    kind = "disk"
    schemes: ClassVar = {"": "file"}
    commits_as_spark = True

    def __init__(self) -> None:
        super().__init__(fs.LocalFileSystem())

    @contextlib.contextmanager
    def create(
        self, path: str, sync: Callable[[str], None] | None = None
    ) -> Iterator[pa.NativeFile]:
        with self.draft_of(path) as draft:
            with retried(self._begin, draft) as stream:
                yield stream
            if sync:
                sync(draft)
            retried(self._filesystem.move, draft, path)

    def _begin(self, path: str) -> pa.NativeFile:
        self._filesystem.create_dir(path.rpartition("/")[0] or "/")
        return self._filesystem.open_output_stream(path, compression=None)

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        return path, {}
