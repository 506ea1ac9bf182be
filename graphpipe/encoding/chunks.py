"""What runs inside Spark's tasks to turn rows into packed arrays."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphpipe.attributes import SPLIT, Attributes
from graphpipe.blocks.arrays import Arrays, joined, take
from graphpipe.blocks.datasets import Dataset, FileDataset
from graphpipe.blocks.packed import EDGE_BYTES, dense_id, locate
from graphpipe.blocks.runners import tidy_worker
from graphpipe.stats.tally import SLOT, SLOT_BITS, Tally
from graphpipe.storage import Location

RESULT_SCHEMA = "name string, type long, rows long"
Stored = tuple[str, int, int]
"""The name, edge type and rows of a chunk of edges."""


def _regrouped(
    batches: Iterable[pa.RecordBatch], rows: int, attributes: Attributes
) -> Iterator[Arrays]:
    """Yield about `rows` rows at a time."""
    waiting: list[Arrays] = []
    count = 0
    for batch in batches:
        columns = attributes.to_numpy(batch)
        plain = [name for name in batch.schema.names if name not in (*columns, SPLIT)]
        waiting.append(columns | {n: batch[n].to_numpy(zero_copy_only=False) for n in plain})
        if (count := count + len(batch)) >= rows:
            yield joined(waiting)
            waiting, count = [], 0
    if waiting:
        yield joined(waiting)
    tidy_worker()


def _entry(folder: Location) -> tuple[str, Dataset]:
    """Name a file afresh: rows reach a retried task in another order, so names must not recur."""
    name = uuid.uuid4().hex
    return name, FileDataset(folder, [name])


@dataclass(frozen=True)
class EdgePacker:
    """Stores one source's rows as each edge type that comes from it."""

    folder: Location
    rows_are_sources: dict[int, bool]
    """By edge type."""
    undirected: bool
    attributes: Attributes
    chunk_rows: int

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        weight = 1 + self.attributes.row_bytes / EDGE_BYTES
        for edges in _regrouped(batches, int(self.chunk_rows / weight), self.attributes):
            for name, edge_type, rows in self.store(edges):
                yield pa.record_batch({"name": [name], "type": [edge_type], "rows": [rows]})

    def store(self, edges: Arrays) -> Iterator[Stored]:
        """Take handles in `src` and `dst`, and the attributes."""
        batches = [edges]
        if self.undirected:
            twins = take(edges, edges["src"] != edges["dst"])
            batches.append(twins | {"src": twins["dst"], "dst": twins["src"]})
        for batch in batches:
            src, dst = batch.pop("src"), batch.pop("dst")
            for edge_type, by_source in self.rows_are_sources.items():
                row, column = (src, dst) if by_source else (dst, src)
                name, entry = _entry(self.folder)
                entry.save(0, row=row, column=column, **batch)
                yield name, edge_type, len(src)


@dataclass(frozen=True)
class VertexMailer:
    """Mails each row to the receiver that its column `to` names."""

    folder: Location
    receivers: int
    chunk_rows: int

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for vertices in _regrouped(batches, self.chunk_rows, Attributes()):
            name, entry = _entry(self.folder)
            entry.send(0, to := vertices.pop("to"), self.receivers, **vertices)
            yield pa.record_batch({"name": [name], "type": [0], "rows": [len(to)]})


@dataclass(frozen=True)
class Handles:
    """The handles of a node type, on their way back to the chunks of its tally."""

    tally: Tally
    answers: FileDataset


def answer_with_handles(bucket: int, mail: Dataset, handles: Handles) -> None:
    inbox = mail.receive(bucket)
    own = np.empty(len(inbox["handle"]), np.int64)
    own[inbox[SLOT] & (2**SLOT_BITS - 1)] = inbox["handle"]
    handles.tally.answer(bucket, own, handles.answers)


def pack_bare_edges(
    number: int, packer: EdgePacker, ends: dict[str, tuple[Handles, list[int]]]
) -> list[Stored]:
    """`ends` has, for `src` and `dst`, the source's chunks in the tally of that node type."""
    edges = {end: h.tally.values(chunks[number], h.answers) for end, (h, chunks) in ends.items()}
    return list(packer.store(edges))


def save_vertices(
    number: int, mail: Dataset, extras: list[int | None], vertices: Dataset
) -> np.ndarray:
    """Lay out a block's vertices by position, and return what they add to each quantity.

    The `extras` are the quantities after vertices and edges: a node type, or None for training.
    """
    inbox = mail.receive(number)
    position = locate(dense_id(inbox["handle"]), vertices.writers)[1]
    order = np.empty_like(position)
    order[position] = np.arange(len(position))
    own = take(inbox, order)
    counted = [np.ones(len(order), bool), np.zeros(len(order), bool)]
    counted += [own["trains"] if t is None else own["type"] == t for t in extras]
    flags = np.column_stack(counted).astype(np.int8)
    del own["trains"]
    vertices.save(number, flags=flags, **own)
    return flags.sum(axis=0, dtype=np.int64)
