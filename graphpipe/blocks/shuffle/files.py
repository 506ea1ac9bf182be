"""A *shuffle file* is a work file with what many blocks have for a range of receivers.

    receiver 0: column 0, column 1, ... | receiver 1: ...

A *segment* is one receiver's slices of one column, in the order of their senders. Segments lie in
*spans*, each of which can be read alone:

    its size | each segment's size and number of values | the segments | a checksum

The handle of a file has where its spans start. So a task fetches all that is for its own
receivers with one request, however many blocks sent it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from graphpipe.arrays.ops import group, offsets_of, sum_by
from graphpipe.blocks.records import Column
from graphpipe.blocks.shuffle import copies
from graphpipe.blocks.shuffle.packing import SLACK, rearranged
from graphpipe.storage.location import Location

SUFFIX = ".shuffle"
FILE_BYTES = 2**26
"""A task writes a shuffle file once it holds this much of one result."""
PREFIXES = 64
"""Files are spread over this many folders, since a store limits the requests to each."""
_SPANS = 256
"""The most in a file, which bounds its handle."""
_JOINED_BYTES = 2**22
"""For less, a copy is quicker than a write for each piece."""
_WORD = 8


class Slices(NamedTuple):
    """Of any columns, end to end."""

    column: np.ndarray
    """Its place among the file's columns."""
    receivers: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    data: np.ndarray | memoryview


@dataclass(frozen=True)
class ShuffleFile:
    name: str
    first: int
    stop: int
    """Of the receivers."""
    columns: tuple[Column, ...]
    stride: int
    """The segments in a span."""
    offsets: bytes
    """Where each span starts, and last the file's size, as int64."""

    @property
    def starts(self) -> np.ndarray:
        return np.frombuffer(self.offsets, np.int64)

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def within(self, folder: Location) -> Location:
        prefix = xxhash.xxh3_64_intdigest(self.name.encode()) % PREFIXES
        return folder / f"{prefix:02x}/{self.name}{SUFFIX}"

    def spans(self, receivers: range) -> range:
        """Return those that have the receivers' segments."""
        first = (max(receivers.start, self.first) - self.first) * len(self.columns)
        stop = (min(receivers.stop, self.stop) - self.first) * len(self.columns)
        return range(first // self.stride, -(-stop // self.stride))

    def size_for(self, receivers: range) -> int:
        """Return the bytes of the segments in their spans."""
        spans, starts = self.spans(receivers), self.starts
        frames = len(spans) * (2 + 2 * self.stride) * _WORD
        return int(starts[spans.stop] - starts[spans.start]) - frames if spans else 0


def _checksum(name: str, number: int, *pieces: bytes | memoryview) -> bytes:
    """The file's name and the span's place are summed too, so that none passes for another."""
    digest = xxhash.xxh3_64(f"{name}/{number}".encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def write_file(
    folder: Location | None,
    name: str,
    columns: Sequence[Column],
    held: Sequence[Slices],
    by_column: bool = False,
) -> tuple[ShuffleFile, bytes | None]:
    """Also return its content, if there is no folder to write it to.

    `by_column` suits a reader that wants some of a receiver's columns.
    """
    nothing = np.zeros(0, np.int64)
    held = held or [Slices(nothing, nothing, nothing, nothing, memoryview(b""))]
    places, receivers, counts, sizes = (np.concatenate([s[n] for s in held]) for n in range(4))
    first, stop = (int(receivers.min()), int(receivers.max()) + 1) if len(receivers) else (0, 0)
    segments, unit = (receivers - first) * len(columns) + places, 1 if by_column else len(columns)
    stride = unit * max(-(-(stop - first) * len(columns) // (unit * _SPANS)), 1)
    count = -(-(stop - first) * len(columns) // stride) * stride
    data = np.concatenate([np.frombuffer(slices.data, np.uint8) for slices in held])
    if np.any(segments[1:] < segments[:-1]):
        data = rearranged(data, sizes, group(segments, count)[0])
    index = sum_by(segments, np.column_stack([sizes, counts]), count).reshape(-1, stride, 2)
    ends = offsets_of(index[:, :, 0].sum(axis=1))
    starts = ends + np.arange(len(ends)) * (2 + 2 * stride) * _WORD
    heads = np.column_stack([np.diff(starts), index.reshape(-1, 2 * stride)])
    pieces: list[bytes | memoryview] = []
    for number, (head, start, end) in enumerate(
        zip(heads, ends.tolist(), ends[1:].tolist(), strict=False)
    ):
        span = head.data.cast("B"), data.data[start:end]
        pieces += [*span, _checksum(name, number, *span)]
    listed = ShuffleFile(name, first, stop, tuple(columns), stride, starts.tobytes())
    if len(data) < _JOINED_BYTES and pieces:
        pieces = [b"".join(pieces)]
    if folder is None:
        return listed, b"".join(pieces)
    if pieces:
        listed.within(folder).write_bytes(*pieces)
        copies.keep(None if folder.is_local else copies.path_of(name), *pieces)
    return listed, None


class Span(NamedTuple):
    contents: np.ndarray
    """Each segment's size and number of values."""
    data: memoryview
    """The segments, and `SLACK` bytes after them."""


def parsed(listed: ShuffleFile, number: int, data: memoryview) -> Span | None:
    """Return None if the span is damaged."""
    if _checksum(listed.name, number, data[:-SLACK]) != data[-SLACK:]:
        return None
    index = np.frombuffer(data, np.int64, 2 * listed.stride, _WORD).reshape(-1, 2)
    return Span(index, data[_WORD + index.nbytes :])


def is_whole(file: Location) -> bool:
    """Check every span, knowing nothing of the file but its name."""
    name, rest, number = file.name.removesuffix(SUFFIX), memoryview(file.read_bytes()), 0
    while rest:
        span = rest[: int.from_bytes(rest[:_WORD], "little")]
        if _checksum(name, number, span[:-SLACK]) != span[-SLACK:]:
            return False
        rest, number = rest[len(span) :], number + 1
    return True
