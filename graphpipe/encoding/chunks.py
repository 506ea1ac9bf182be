"""What runs inside Spark's Arrow tasks to turn rows into packed arrays."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphpipe.blocks.arrays import Arrays, take
from graphpipe.blocks.datasets import Dataset, FileDataset
from graphpipe.blocks.packed import dense_id, locate
from graphpipe.blocks.runners import tidy_worker
from graphpipe.storage import Location

RESULT_SCHEMA = "name string, type long, rows long"


def _regrouped(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[Arrays]:
    """Yield about `rows` rows at a time."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= rows:
            yield _columns(waiting)
            waiting = []
    if waiting:
        yield _columns(waiting)
    tidy_worker()


def _columns(batches: list[pa.RecordBatch]) -> Arrays:
    table = pa.Table.from_batches(batches)
    return {name: table[name].to_numpy() for name in table.column_names}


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
    chunk_rows: int

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for edges in _regrouped(batches, self.chunk_rows // (1 + self.undirected)):
            if self.undirected:
                twins = take(edges, edges["src"] != edges["dst"])
                twins["src"], twins["dst"] = twins["dst"], twins["src"]
                edges = {name: np.concatenate([edges[name], twins[name]]) for name in edges}
            src, dst = edges.pop("src"), edges.pop("dst")
            for edge_type, by_source in self.rows_are_sources.items():
                row, column = (src, dst) if by_source else (dst, src)
                name, entry = _entry(self.folder)
                entry.save(0, row=row, column=column, **edges)
                yield pa.record_batch({"name": [name], "type": [edge_type], "rows": [len(src)]})


@dataclass(frozen=True)
class VertexMailer:
    folder: Location
    blocks: int
    chunk_rows: int

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for vertices in _regrouped(batches, self.chunk_rows):
            name, entry = _entry(self.folder)
            entry.send(0, dense_id(vertices["handle"]) % self.blocks, self.blocks, **vertices)
            yield pa.record_batch({"name": [name], "type": [0], "rows": [len(vertices["handle"])]})


def save_vertices(
    number: int, mail: Dataset, balanced_types: list[int], vertices: Dataset
) -> np.ndarray:
    """Lay out a block's vertices by position, and return what they add to each quantity."""
    inbox = mail.receive(number)
    position = locate(dense_id(inbox["handle"]), vertices.writers)[1]
    order = np.empty_like(position)
    order[position] = np.arange(len(position))
    own = take(inbox, order)
    counted = [np.ones(len(order), bool), np.zeros(len(order), bool)]
    flags = np.column_stack(counted + [own["type"] == t for t in balanced_types]).astype(np.int8)
    vertices.save(number, handle=own["handle"], type=own["type"], flags=flags)
    return flags.sum(axis=0, dtype=np.int64)
