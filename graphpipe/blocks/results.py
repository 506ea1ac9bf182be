"""Where a runner puts one result of a step, from all blocks.

A task gathers what its blocks return into a few shuffle files, so files, requests and Python
objects go by tasks and by bytes, and never by pairs of blocks. A shuffle file is written once,
whole, so a task that runs twice writes the same bytes twice.
"""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks import records
from graphpipe.blocks.records import Column, R
from graphpipe.blocks.shuffle import files as shuffle
from graphpipe.blocks.shuffle.files import OpenFile, Segment, ShuffleFile, Slices, write_file
from graphpipe.blocks.shuffle.packing import SLACK, pack, unpack
from graphpipe.storage.location import Location

_READ_AHEAD = 2**25
"""Bytes, shared among the shuffle files that a task reads side by side."""
_LEAST_AHEAD = 2**18
_REQUESTS = 16
"""At a time, to a remote store."""


class Entry(NamedTuple):
    record: Any
    bounds: np.ndarray | None = None
    """For rows that are sent: receiver `r` gets those from `bounds[r]` up to `bounds[r + 1]`."""


@dataclass(frozen=True, eq=False)
class Result:
    folder: Location | None
    """None if the data is in memory."""
    entries: int
    shuffle_files: list[ShuffleFile]
    """In the order of their senders. A kept record is the receiver of its own number."""

    @property
    def key(self) -> Hashable:
        return self.folder or self

    @functools.cached_property
    def held(self) -> dict[str | int, Any]:
        """With no folder: the shuffle files' content by name, or the kept records by number."""
        return {}

    @property
    def files(self) -> dict[Location, int]:
        folder = self.folder
        return {folder / f"{b.name}{shuffle.SUFFIX}": b.size for b in self.shuffle_files if folder}


@dataclass
class Written:
    """What one task has put away of one result."""

    entries: int = 0
    shuffle_files: list[ShuffleFile] = field(default_factory=list)
    held: dict[str | int, Any] = field(default_factory=dict)


def store_of(folder: Location | None, written: Sequence[Written], are_sent: bool) -> Result:
    """Join the tasks' shares, given in their order."""
    firsts = offsets_of([share.entries for share in written]).tolist()
    store = Result(folder, firsts[-1], [])
    for share, first in zip(written, firsts, strict=False):
        shift = 0 if are_sent else first
        store.shuffle_files.extend(
            dataclasses.replace(b, first=b.first + shift, stop=b.stop + shift)
            for b in share.shuffle_files
        )
        store.held.update(share.held)  # Only a lone task keeps anything in memory.
    return store


class Writer:
    def __init__(self, folder: Location | None, name: str) -> None:
        """No other task of the step has this `name`."""
        self._folder, self._name, self._written = folder, name, Written()
        self._waiting: list[Slices] = []
        self._bytes = 0

    def add(self, entry: Entry, sender: int) -> None:
        number, is_kept = self._written.entries, entry.bounds is None
        self._written.entries += 1
        if is_kept and self._folder is None:
            self._written.held[number] = entry.record
            return
        for column, values, bounds in records.flattened(*entry):
            counts, receivers = bounds[1:] - bounds[:-1], np.array([number])
            if not is_kept:
                receivers = counts.nonzero()[0]
                counts, bounds = counts[receivers], np.append(bounds[receivers], bounds[-1])
            data, sizes = pack(values, bounds, sender)
            self._waiting.append(Slices(column, receivers, counts, data, sizes))
            self._bytes += data.nbytes + 3 * sizes.nbytes
        if self._bytes >= shuffle.FILE_BYTES:
            self._flush()

    def _flush(self) -> None:
        name = f"{self._name}-{len(self._written.shuffle_files)}"
        shuffle_file, content = write_file(self._folder, name, self._waiting)
        self._written.shuffle_files.append(shuffle_file)
        self._written.held.update({name: content} if content else {})
        self._waiting, self._bytes = [], 0

    def close(self) -> Written:
        if self._waiting:
            self._flush()
        return self._written


@functools.cache
def _requests() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS)


class Reader:
    """Reads a store for one task's `receivers`, best in their order."""

    def __init__(self, store: Result, receivers: range) -> None:
        self.store, self._receivers = store, receivers
        self._spans = np.array([(b.first, b.stop) for b in store.shuffle_files]).reshape(-1, 2)
        self._open: dict[int, OpenFile] = {}

    def _holding(self, receiver: int) -> list[int]:
        holds = (self._spans[:, 0] <= receiver) & (receiver < self._spans[:, 1])
        return list(holds.nonzero()[0].tolist())

    def _opened(self, number: int, ahead: int) -> OpenFile:
        shuffle_file = self.store.shuffle_files[number]
        source = self.store.folder or self.store.held[shuffle_file.name]
        return OpenFile(shuffle_file, source, self._receivers, max(ahead, _LEAST_AHEAD))

    def segments(self, receiver: int, fields: Sequence[str] | None = None) -> list[Segment]:
        numbers, before, folder = self._holding(receiver), self._open, self.store.folder

        def read(number: int) -> list[Segment]:
            opened = before.get(number) or self._opened(number, _READ_AHEAD // len(numbers))
            self._open[number] = opened
            return opened.segments(receiver, fields)

        self._open = {}
        each = _requests().map if folder and not folder.is_local and len(numbers) > 1 else map
        return [segment for segments in each(read, numbers) for segment in segments]

    def by_file(self, receiver: int) -> Iterator[list[Segment]]:
        """Hold one shuffle file at a time, however many there are."""
        for number in self._holding(receiver):
            yield self._opened(number, _LEAST_AHEAD).segments(receiver)

    def kept(self, kind: type[R], number: int, fields: Sequence[str] | None) -> R:
        if self.store.folder is None:
            record: R = self.store.held[number]
            return record
        return unpacked(kind, self.segments(number, fields), 0)[0]

    def nothing(self, kind: type[R]) -> R:
        """Return no rows, with the columns that the first senders had."""
        columns = {column[:2]: column for column in self.store.shuffle_files[0].columns}.values()
        return records.assembled(kind, {c: np.zeros(0, c.dtype) for c in columns})


def unpacked(kind: type[R], segments: Sequence[Segment], senders: int) -> tuple[R, np.ndarray]:
    """Return the record, and how many of its rows came from each of the `senders`."""
    by_column: dict[Column, list[Segment]] = {}
    for segment in segments:
        by_column.setdefault(segment.column, []).append(segment)
    arrays, rows = {}, np.zeros(senders, np.int64)
    for column, of_column in by_column.items():
        pieces = [*(segment.data[:-SLACK] for segment in of_column[:-1]), of_column[-1].data]
        data = np.frombuffer(b"".join(pieces) if len(of_column) > 1 else pieces[0], np.uint8)
        counted = senders if column.field == kind._fields[0] and not rows.any() else 0
        like = np.empty(0, f"i{np.dtype(column.dtype).itemsize}")
        arrays[column], counts = unpack(
            data, sum(segment.values for segment in of_column), counted, like
        )
        rows = counts // max(column.width, 1) if counted else rows
    return records.assembled(kind, arrays), rows
