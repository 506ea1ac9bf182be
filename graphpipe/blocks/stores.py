"""Where a runner puts one output of a step: an *entry* for each record that was returned.

An entry is written once, whole, so a task that runs twice writes the same bytes twice.
"""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphpipe.blocks import records
from graphpipe.blocks.batches import SUFFIX, read_batch, write_batches
from graphpipe.blocks.records import R
from graphpipe.storage.location import Location
from graphpipe.storage.retries import retried


class Entry(NamedTuple):
    record: Any
    bounds: np.ndarray | None = None
    """For rows that are sent: receiver `r` gets those from `bounds[r]` up to `bounds[r + 1]`."""


class Store(Protocol):
    @property
    def key(self) -> Hashable: ...

    def __len__(self) -> int: ...

    def read(self, kind: type[R], entry: int, receiver: int | None) -> R:
        """Return a whole record, or the rows for one receiver."""


@dataclass(frozen=True, eq=False)
class MemoryStore:
    entries: list[Entry]

    @property
    def key(self) -> Hashable:
        return self

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, kind: type[R], entry: int, receiver: int | None) -> R:
        record: R = self.entries[entry].record
        if receiver is None or (bounds := self.entries[entry].bounds) is None:
            return record
        return records.take(record, slice(*bounds[receiver : receiver + 2]))


@dataclass(frozen=True)
class FileStore:
    """A file for each entry. One of sent rows has a batch per receiver, read on its own."""

    folder: Location
    names: Sequence[int | str]

    @property
    def key(self) -> Hashable:
        return self.folder

    def __len__(self) -> int:
        return len(self.names)

    def read(self, kind: type[R], entry: int, receiver: int | None) -> R:
        batch = read_batch(self.folder / f"{self.names[entry]}{SUFFIX}", receiver or 0)
        return records.from_batch(kind, batch, as_rows=receiver is not None)


def write_entry(folder: Location, name: int | str, entry: Entry) -> None:
    batch = records.to_batch(entry.record, as_rows=entry.bounds is not None)
    bounds = [0, 1] if entry.bounds is None else entry.bounds.tolist()
    slices = [batch[start:stop] for start, stop in itertools.pairwise(bounds)]
    retried(write_batches, folder / f"{name}{SUFFIX}", slices)
