"""What steps hand to each other: arrays kept per block, and mail between blocks.

Every file is written once by one task, so a task that runs twice writes the same bytes twice.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphpipe.blocks.arrays import Arrays, group, joined, offsets_of, take
from graphpipe.blocks.batches import SUFFIX, read_batch, write_batches
from graphpipe.ownership import clear_data
from graphpipe.retries import retried
from graphpipe.storage import Location

KEPT, DROPPED = "_kept", "_dropped"
"""Markers in a dataset's folder. One that the journal has kept stays until its next entry."""


class Dataset(ABC):
    """One entry per writer. An entry is either saved arrays or an outbox."""

    writers: int

    @abstractmethod
    def save(self, writer: int, **arrays: np.ndarray) -> None:
        """Keep arrays of any lengths."""

    @abstractmethod
    def load(self, writer: int) -> Arrays: ...

    @abstractmethod
    def send_grouped(self, writer: int, bounds: np.ndarray, **columns: np.ndarray) -> None:
        """Send rows `bounds[r]` up to `bounds[r + 1]` of the columns to each receiver `r`."""

    @abstractmethod
    def letter(self, writer: int, receiver: int) -> Arrays: ...

    @abstractmethod
    def drop(self) -> None: ...

    def send(self, writer: int, to: np.ndarray, receivers: int, **columns: np.ndarray) -> None:
        """Send each row to the receiver that `to` names."""
        order, bounds = group(to.astype(np.int64, copy=False), receivers)
        self.send_grouped(writer, bounds, **take(columns, order))

    def letters(self, receiver: int) -> Iterator[Arrays]:
        """Yield a receiver's mail writer by writer, for when it may not fit in memory."""
        return (self.letter(writer, receiver) for writer in range(self.writers))

    def receive(self, receiver: int) -> Arrays:
        return self.receive_grouped(receiver)[0]

    def receive_grouped(self, receiver: int) -> tuple[Arrays, np.ndarray]:
        """Return all of a receiver's mail, and the bounds that `send_grouped` takes to reply."""
        letters = list(self.letters(receiver))
        bounds = offsets_of([len(next(iter(letter.values()))) for letter in letters])
        return joined(letters), bounds

    def replies(self, receiver: int, to: np.ndarray) -> Arrays:
        """Return replies in the order of the rows that were sent with this `to`."""
        order, _ = group(to.astype(np.int64, copy=False), self.writers)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return take(self.receive(receiver), back)


class MemoryDataset(Dataset):
    def __init__(self, writers: int) -> None:
        self.writers = writers
        self._arrays: dict[int, Arrays] = {}
        self._bounds: dict[int, np.ndarray] = {}

    def save(self, writer: int, **arrays: np.ndarray) -> None:
        self._arrays[writer] = arrays

    def load(self, writer: int) -> Arrays:
        return dict(self._arrays[writer])

    def send_grouped(self, writer: int, bounds: np.ndarray, **columns: np.ndarray) -> None:
        self._arrays[writer], self._bounds[writer] = columns, bounds

    def letter(self, writer: int, receiver: int) -> Arrays:
        return take(self._arrays[writer], slice(*self._bounds[writer][receiver : receiver + 2]))

    def drop(self) -> None:
        self._arrays.clear()


class FileDataset(Dataset):
    """Entries are batch files. An outbox has a record batch per receiver, read on its own."""

    def __init__(self, folder: Location, names: Sequence[int | str]) -> None:
        self.writers = len(names)
        self.folder, self.names = folder, names

    def save(self, writer: int, **arrays: np.ndarray) -> None:
        row = {
            name: pa.LargeListArray.from_arrays([0, len(array)], _to_arrow(array))
            for name, array in arrays.items()
        }
        self.send_batch(writer, np.arange(2), pa.record_batch(row))

    def load(self, writer: int) -> Arrays:
        batch = self.batch(writer, 0)
        return {name: _to_numpy(batch[name].values) for name in batch.schema.names}

    def send_grouped(self, writer: int, bounds: np.ndarray, **columns: np.ndarray) -> None:
        batch = pa.record_batch({name: _to_arrow(column) for name, column in columns.items()})
        self.send_batch(writer, bounds, batch)

    def letter(self, writer: int, receiver: int) -> Arrays:
        batch = self.batch(writer, receiver)
        return {name: _to_numpy(batch[name]) for name in batch.schema.names}

    def drop(self) -> None:
        if (self.folder / KEPT).exists():
            (self.folder / DROPPED).write_text("", durable=False)
        else:
            clear_data(self.folder)

    def send_batch(self, writer: int, bounds: np.ndarray, batch: pa.RecordBatch) -> None:
        """As `send_grouped`, for columns of any Arrow type."""
        slices = [batch[start:stop] for start, stop in itertools.pairwise(bounds.tolist())]
        retried(write_batches, self._file(writer), slices)

    def batch(self, writer: int, receiver: int) -> pa.RecordBatch:
        return read_batch(self._file(writer), receiver)

    def _file(self, writer: int) -> Location:
        return self.folder / f"{self.names[writer]}{SUFFIX}"


def _to_arrow(array: np.ndarray) -> pa.Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype == bool:
        values = pa.array(flat)
    else:
        kind = pa.from_numpy_dtype(flat.dtype)
        values = pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(flat)])
    return values if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, array.shape[1])


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(array.type):
        return _to_numpy(array.flatten()).reshape(len(array), array.type.list_size)
    return array.to_numpy(zero_copy_only=False)


def drop(*datasets: Dataset) -> None:
    for dataset in datasets:
        dataset.drop()
