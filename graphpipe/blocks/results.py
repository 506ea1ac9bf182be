"""Where a runner puts one result of a step, from all blocks.

A task gathers what its blocks return into a few shuffle files, so files, requests and Python
objects go by tasks and by bytes, and never by pairs of blocks. A shuffle file is written once,
whole, so a task that runs twice writes the same bytes twice.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks import records
from graphpipe.blocks.records import Column, R
from graphpipe.blocks.shuffle import files as shuffle
from graphpipe.blocks.shuffle.files import ShuffleFile, Slices, write_file
from graphpipe.blocks.shuffle.packing import SLACK, pack, unpack
from graphpipe.blocks.shuffle.reading import OpenFile, Segment
from graphpipe.storage.location import Location

_READ_AHEAD = 2**25
"""Bytes, shared among the shuffle files that a task fetches side by side."""
_LEAST_AHEAD = 2**18


class Entry(NamedTuple):
    record: Any
    bounds: np.ndarray | None = None
    """For rows that are sent: receiver `r` gets those from `bounds[r]` up to `bounds[r + 1]`."""


@dataclass(frozen=True, eq=False)
class Result:
    folder: Location | None
    """That of all shuffle files, or None if the data is in memory."""
    name: str
    """Starts the name of each of its files."""
    entries: int
    shuffle_files: list[ShuffleFile]
    """In the order of their senders. A kept record is the receiver of its own number."""

    @functools.cached_property
    def held(self) -> dict[str | int, Any]:
        """With no folder: the shuffle files' content by name, or the kept records by number."""
        return {}

    @property
    def files(self) -> dict[Location, int]:
        folder = self.folder
        return {f.within(folder): f.size for f in self.shuffle_files if folder and f.size}

    def open(self, file: ShuffleFile, receivers: range, is_reread: bool = False) -> OpenFile:
        return OpenFile(file, self.folder or self.held[file.name], receivers, is_reread)


@dataclass
class Written:
    """What one task has put away of one result."""

    entries: int = 0
    shuffle_files: list[ShuffleFile] = field(default_factory=list)
    held: dict[str | int, Any] = field(default_factory=dict)


def store_of(
    folder: Location | None, name: str, written: Sequence[Written], are_sent: bool
) -> Result:
    """Join the tasks' shares, given in their order."""
    firsts = offsets_of([share.entries for share in written]).tolist()
    store = Result(folder, name, firsts[-1], [])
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
        """The `name` is the result's, a hyphen, and something that no other task has."""
        self._folder, self._name, self._written = folder, name, Written()
        self._waiting: list[Slices] = []
        self._columns: dict[Column, int] = {}
        self._bytes, self._is_kept = 0, False

    def add(self, entry: Entry, sender: int) -> None:
        number, is_kept = self._written.entries, entry.bounds is None
        self._written.entries, self._is_kept = number + 1, is_kept
        if is_kept and self._folder is None:
            self._written.held[number] = entry.record
            return
        for column, values, bounds in records.flattened(*entry):
            counts, receivers = bounds[1:] - bounds[:-1], np.array([number])
            if not is_kept:
                receivers = counts.nonzero()[0]
                counts, bounds = counts[receivers], np.append(bounds[receivers], bounds[-1])
            data, sizes = pack(values, bounds, sender)
            places = np.full(len(sizes), self._columns.setdefault(column, len(self._columns)))
            self._waiting.append(Slices(places, receivers, counts, sizes, data))
            self._bytes += data.nbytes + 4 * sizes.nbytes
        if self._bytes >= shuffle.FILE_BYTES:
            self._flush()

    def _flush(self) -> None:
        name = f"{self._name}-{len(self._written.shuffle_files)}"
        shuffle_file, content = write_file(
            self._folder, name, [*self._columns], self._waiting, self._is_kept
        )
        self._written.shuffle_files.append(shuffle_file)
        self._written.held.update({name: content} if content else {})
        self._waiting, self._columns, self._bytes = [], {}, 0

    def close(self) -> Written:
        if self._waiting:
            self._flush()
        return self._written


class Reader:
    """Reads a store for one task's `receivers`, best in their order.

    From a remote store, one receiver's data is fetched while the one before is worked on.
    """

    def __init__(self, store: Result, receivers: range, is_kept: bool) -> None:
        self.store, self._receivers, self._is_kept = store, receivers, is_kept
        self._spans = np.array([(b.first, b.stop) for b in store.shuffle_files]).reshape(-1, 2)
        self._open: dict[int, OpenFile] = {}
        self._is_remote = store.folder is not None and not store.folder.is_local
        self._look_ahead(receivers.start)

    def _holding(self, receiver: int) -> dict[int, int]:
        """Return the bytes that each file has for it, by the file's number."""
        holds = (self._spans[:, 0] <= receiver) & (receiver < self._spans[:, 1])
        files, one = self.store.shuffle_files, range(receiver, receiver + 1)
        return {n: size for n in holds.nonzero()[0].tolist() if (size := files[n].size_for(one))}

    def _expected(self, number: int, receiver: int, files: int) -> OpenFile:
        if number not in self._open:
            listed = self.store.shuffle_files[number]
            self._open[number] = self.store.open(listed, self._receivers, self._is_kept)
        ahead = max(_READ_AHEAD // files, _LEAST_AHEAD)
        self._open[number].expect(range(receiver, receiver + 1), ahead)
        return self._open[number]

    def _look_ahead(self, receiver: int, first: int = 0) -> None:
        """Begin to fetch from the `first` file on, as much as a task may hold in any case."""
        if self._is_remote and receiver in self._receivers:
            sizes, room = self._holding(receiver), shuffle.FILE_BYTES
            for number in (number for number in sizes if number >= first):
                self._expected(number, receiver, len(sizes))
                if (room := room - sizes[number]) < 0:
                    break

    def segments(self, receiver: int, fields: Sequence[str] | None = None) -> list[Segment]:
        numbers = self._holding(receiver)
        self._open = {n: self._expected(n, receiver, len(numbers)) for n in numbers}
        found = [
            segment for file in self._open.values() for segment in file.segments(receiver, fields)
        ]
        for file in self._open.values():
            file.pass_by(receiver)
        self._look_ahead(receiver + 1)
        return found

    def by_file(self, receiver: int) -> Iterator[list[Segment]]:
        """Hold a few shuffle files at a time, however many there are."""
        for number in (numbers := self._holding(receiver)):
            file = self._expected(number, receiver, len(numbers))
            self._look_ahead(receiver, number + 1)
            yield file.segments(receiver)
            if not file.pass_by(receiver) or not self._is_remote:
                del self._open[number]
        self._look_ahead(receiver + 1)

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
