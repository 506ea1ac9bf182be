"""A *shuffle file* is a work file with what many blocks have for a range of receivers.

    index | receiver 0: column 0, column 1, ... | receiver 1: ...

A *segment* is one receiver's slices of one column, in the order of their senders. Its row of the
index has its start, its size, its number of values and its checksum. So a task reads all that is
for its own receivers as one range, however many blocks sent it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from graphpipe.arrays.ops import group, offsets_of, sum_by
from graphpipe.blocks.records import Column
from graphpipe.blocks.shuffle.packing import SLACK, rearranged
from graphpipe.errors import DamageError
from graphpipe.storage.location import Location
from graphpipe.storage.retries import retried

SUFFIX = ".shuffle"
FILE_BYTES = 2**26
"""A task writes a shuffle file once it holds this much of one result."""
_ROW_BYTES = 32
_FIRST_READ = 2**19
"""Brings a small shuffle file from a remote store with its index, in one request."""


class Slices(NamedTuple):
    """Some of one column, end to end."""

    column: Column
    receivers: np.ndarray
    counts: np.ndarray
    data: np.ndarray
    sizes: np.ndarray


@dataclass(frozen=True)
class ShuffleFile:
    name: str
    first: int
    stop: int
    """Of the receivers."""
    size: int
    columns: tuple[Column, ...]


def _checksum(segment: memoryview, name_sum: int, number: int, count: int) -> int:
    """The file's name and the segment's place are summed too, so that none passes for another."""
    return xxhash.xxh3_64_intdigest(segment, name_sum ^ number << 32 ^ count) >> 1


def _name_sum(folder: Location | None, name: str) -> int:
    return xxhash.xxh3_64_intdigest(f"{folder and folder.name}/{name}".encode())


def write_file(
    folder: Location | None, name: str, held: Sequence[Slices]
) -> tuple[ShuffleFile, bytes | None]:
    """Also return its content, if there is no folder to write it to."""
    columns = list(dict.fromkeys(slices.column for slices in held))
    segments = np.concatenate([p.receivers * len(columns) + columns.index(p.column) for p in held])
    first, stop = 0, 0
    if len(segments):
        first, stop = int(segments.min()) // len(columns), int(segments.max()) // len(columns) + 1
    segments, count = segments - first * len(columns), (stop - first) * len(columns)
    sizes = np.concatenate([p.sizes for p in held])
    data = np.concatenate([*(p.data for p in held), np.zeros(SLACK, np.uint8)])
    if np.any(segments[1:] < segments[:-1]):
        data = rearranged(data, sizes, group(segments, count)[0])
    index = np.empty((count, 4), np.int64)
    index[:, 1] = sum_by(segments, sizes, count)
    index[:, 0] = offsets_of(index[:, 1])[:-1]
    index[:, 2] = sum_by(segments, np.concatenate([p.counts for p in held]), count)
    name_sum, view = _name_sum(folder, name), data.data
    index[:, 3] = [
        _checksum(view[start : start + size + SLACK], name_sum, number, values)
        for number, (start, size, values, _) in enumerate(index.tolist())
    ]
    index[:, 0] += index.nbytes
    content = index.tobytes(), view
    listed = ShuffleFile(name, first, stop, sum(map(len, content)), tuple(columns))
    if folder is None:
        return listed, b"".join(content)

    def write() -> None:
        with (folder / f"{name}{SUFFIX}").create(durable=False) as stream:
            for piece in content:
                stream.write(piece)

    retried(write)
    return listed, None


class Segment(NamedTuple):
    column: Column
    data: memoryview
    """With `SLACK` bytes after the slices."""
    values: int


class OpenFile:
    """Reads the segments of some `receivers`, best in their order."""

    def __init__(
        self, listed: ShuffleFile, source: Location | bytes, receivers: range, ahead: int
    ) -> None:
        """`source` is the folder, or the content. A remote file is read `ahead` bytes at a time."""
        self._listed, self._window, self._start = listed, memoryview(b""), 0
        self._ahead, self._end = _FIRST_READ, listed.size
        self._name_sum = _name_sum(None if isinstance(source, bytes) else source, listed.name)
        if isinstance(source, bytes):
            self._window = memoryview(source)
        else:
            self._open(source / f"{listed.name}{SUFFIX}")
        first, stop = max(receivers.start, listed.first), min(receivers.stop, listed.stop)
        self._skipped = (first - listed.first) * len(listed.columns)
        rows = (stop - first) * len(listed.columns)
        index = self._read(self._skipped * _ROW_BYTES, rows * _ROW_BYTES)
        self._index = np.frombuffer(index, np.int64).reshape(-1, 4).copy()
        self._ahead, self._end = ahead, min(int(self._index[-1:, :2].sum()) + SLACK, listed.size)

    def _open(self, file: Location) -> None:
        self._file = file
        try:
            self._stream = file.open()
        except FileNotFoundError:
            raise DamageError.of(file, "was deleted") from None
        if self._stream.size() != self._listed.size:
            raise DamageError.of(file, "was changed or cut short")
        if file.is_local:
            with self._stream as mapped:
                self._window = memoryview(mapped.read_buffer()).cast("B")

    def _read(self, start: int, size: int) -> memoryview:
        if not 0 <= start <= start + size <= self._listed.size:
            raise DamageError.of(self._file, "was changed")
        if not self._start <= start <= start + size <= self._start + len(self._window):
            self._stream.seek(start)
            wanted = max(size, min(self._ahead, self._end - start))
            self._window, self._start = memoryview(self._stream.read(int(wanted))), start
        return self._window[start - self._start : start - self._start + size]

    def segments(self, receiver: int, fields: Sequence[str] | None = None) -> list[Segment]:
        """Return the receiver's segments that have a slice, of some `fields` or of all."""
        columns, found = self._listed.columns, []
        first = (receiver - self._listed.first) * len(columns)
        rows = self._index[first - self._skipped :][: len(columns)].tolist()
        for place, (start, size, count, checksum) in enumerate(rows):
            if fields is None or columns[place].field in fields:
                data = self._read(start, size + SLACK)
                if _checksum(data, self._name_sum, first + place, count) != checksum:
                    raise DamageError.of(self._file, "was changed")
                found += [Segment(columns[place], data, count)] if size else []
        return found


def is_whole(file: Location) -> bool:
    """Check every segment, knowing nothing of the file but its name."""
    with file.open() as stream:
        size = int.from_bytes(stream.read(8), "little")
        count = size // _ROW_BYTES if size + SLACK <= stream.size() else 0
    listed = ShuffleFile(
        file.name.removesuffix(SUFFIX), 0, count, file.size() or 0, (Column("", "", "", 0),)
    )
    try:
        opened = OpenFile(listed, file.parent, range(count), FILE_BYTES)
        held = sum(
            len(segment.data) - SLACK for n in range(count) for segment in opened.segments(n)
        )
    except DamageError:
        return False
    return size + held + SLACK == listed.size
