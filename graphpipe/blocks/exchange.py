"""What a step takes and returns. See docs/contributing.md for one traced from end to end.

A *step* is a plain function that the runner calls once per block. It wraps each result to say
where that goes, and the runner hands back the matching handle or value:

    the step returns     the caller gets          a later step takes
    Kept[R]              Blocks[R]                R, from the same block
    Split[R]             Blocks[R]                R, each as a block of its own
    Sent[R]              Blocks[Received[R]]      Received[R], the rows sent to its block
    Summed[T]            T, added up
    Listed[T]            list[T], by block

A step never reads, writes or frees the data between steps, so it does not know the transport.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from graphpipe.arrays.ops import group, offsets_of, places_in_groups
from graphpipe.blocks import records
from graphpipe.blocks.records import R
from graphpipe.blocks.results import Entry, Reader, Result, unpacked
from graphpipe.storage import background
from graphpipe.storage.location import Location

T = TypeVar("T")
H = TypeVar("H", covariant=True)


class Block(NamedTuple):
    number: int
    blocks: int


class PerBlock:
    """An argument that stands for another value in each block. It may lie inside tuples."""

    count: int | None = None

    def over(self, numbers: range, blocks: int) -> Iterator[Any]:
        """Yield the value of each of a task's blocks."""
        return (Block(number, blocks) for number in numbers)


HERE = cast(Block, PerBlock())
"""As an argument, the block that the step is running on."""


@dataclass(frozen=True)
class _OneEach(PerBlock):
    values: Sequence[Any]
    count: int

    def over(self, numbers: range, blocks: int) -> Iterator[Any]:
        return (self.values[number] for number in numbers)


def one_each(values: Sequence[T]) -> T:
    """As an argument, gives each block one of some small values."""
    return cast(T, _OneEach(values, len(values)))


@dataclass(frozen=True)
class _FromFiles(PerBlock):
    read: Callable[[Location, Any], Any]
    values: Sequence[tuple[Location | None, Any]]
    count: int

    def over(self, numbers: range, blocks: int) -> Iterator[Any]:
        own = self.values[numbers.start : numbers.stop]
        calls = [functools.partial(self._read, *pair) for pair in own]
        is_remote = any(file and not file.is_local for file, _ in own)
        return background.ahead(calls) if is_remote else (call() for call in calls)

    def _read(self, file: Location | None, option: Any) -> Any:
        return file and self.read(file, option)


def from_files(
    read: Callable[[Location, Any], T], files: Sequence[Location | None], options: Sequence[Any]
) -> T:
    """As an argument, gives each block what is `read` from its file. Remote ones come ahead."""
    return cast(T, _FromFiles(read, list(zip(files, options, strict=True)), len(files)))


@dataclass(frozen=True)
class Blocks(PerBlock, Generic[T]):
    """A handle to one `T` per block."""

    kind: type
    """Of the records."""
    stores: tuple[Result, ...]
    receivers: int | None = None
    """Set if the entries are sent rows."""
    fields: tuple[str, ...] | None = None

    @property
    def count(self) -> int:  # type: ignore[override]
        entries = sum(store.entries for store in self.stores)
        return entries if self.receivers is None else self.receivers

    @property
    def each(self) -> T:
        """As an argument, gives each block its own."""
        return cast(T, self)

    def only(self, *fields: str) -> T:
        """As `each`, for a step that needs just some fields of a kept record. It saves reading."""
        return cast(T, replace(self, fields=fields))

    def __add__(self, other: Blocks[T]) -> Blocks[T]:
        """Append the other's blocks or, for sent rows, its senders."""
        return Blocks(self.kind, self.stores + other.stores, self.receivers)

    def over(self, numbers: range, blocks: int) -> Iterator[Any]:
        """Fetching begins at once, so that all of a step's arguments come side by side."""
        if self.receivers is not None:
            readers = [Reader(store, numbers, is_kept=False) for store in self.stores]
            return (Received(self.kind, readers, number) for number in numbers)
        firsts, shares = offsets_of([store.entries for store in self.stores]).tolist(), []
        for store, first in zip(self.stores, firsts, strict=False):
            within = range(max(numbers.start - first, 0), min(numbers.stop - first, store.entries))
            shares += [(Reader(store, within, is_kept=True), within)] if within else []
        return (reader.kept(self.kind, n, self.fields) for reader, within in shares for n in within)


class Received(Generic[R]):
    """The rows sent to one block: by sender, then in the order sent. They are read on demand."""

    def __init__(self, kind: type[R], readers: list[Reader], receiver: int) -> None:
        self._kind, self._readers, self._receiver = kind, readers, receiver
        self._bounds: np.ndarray | None = None

    def batches(self) -> Iterator[R]:
        """Yield some rows at a time, for when all may not fit in memory."""
        for reader in self._readers:
            for segments in filter(None, reader.by_file(self._receiver)):
                yield unpacked(self._kind, segments, 0)[0]

    def rows(self) -> R:
        batches, counts = [], []
        for reader in self._readers:
            segments = reader.segments(self._receiver)
            rows, by_sender = unpacked(self._kind, segments, reader.store.entries)
            batches += [rows] if segments else []
            counts.append(by_sender)
        self._bounds = offsets_of(np.concatenate(counts))
        if batches:
            return records.joined(batches)
        return max(self._readers, key=lambda reader: reader.store.entries).nothing(self._kind)

    @property
    def bounds(self) -> np.ndarray:
        """Where each sender's rows start. With these, `Sent` takes an answer back to each."""
        if self._bounds is None:
            self.rows()
        return cast(np.ndarray, self._bounds)

    def answers(self, asked: np.ndarray) -> R:
        """Return replies in the order of the rows that this block sent, given where each went."""
        rows = self.rows()
        return records.take(rows, places_in_groups(asked.astype(np.int64, copy=False), self.bounds))


class Out(Generic[H]):
    """One result of a step. The caller gets an `H`."""


class Stored(Out[H]):
    kind: type
    entries: Iterable[Entry]
    receivers: int | None = None


class Kept(Stored[Blocks[R]]):
    def __init__(self, record: R) -> None:
        self.kind, self.entries = type(record), [Entry(record)]


class Split(Stored[Blocks[R]]):
    def __init__(self, kind: type[R], made: Iterable[R]) -> None:
        self.kind, self.entries = kind, map(Entry, made)


class Sent(Stored[Blocks[Received[R]]]):
    """Rows that are already grouped: see `Entry.bounds`. `send` groups them."""

    def __init__(self, bounds: np.ndarray, rows: R) -> None:
        self.kind, self.entries, self.receivers = type(rows), [Entry(rows, bounds)], len(bounds) - 1


@dataclass(frozen=True)
class Summed(Out[T]):
    """Its `+` must not depend on the order, so no floats."""

    value: T


@dataclass(frozen=True)
class Listed(Out[list[T]]):
    """It must be small, since the driver gets every block's."""

    value: T


def send(to: np.ndarray, receivers: int, rows: R) -> Sent[R]:
    """Send each row to the block that `to` names."""
    order, bounds = group(to.astype(np.int64, copy=False), receivers)
    return Sent(bounds, records.take(rows, order))


def reply(asked: Received[Any], rows: R) -> Sent[R]:
    """Send a row back for each that was received."""
    return Sent(asked.bounds, rows)
