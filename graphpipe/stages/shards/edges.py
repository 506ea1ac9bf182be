"""Write every part's CSR files and mirrors. A writer holds one shuffle file's rows at a time."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import run_starts
from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import HERE, Block, Blocks, Listed, Received, Summed, one_each
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.arrays import EdgePaths, NodePaths, index_dtype
from graphpipe.format.attributes import Attributes
from graphpipe.format.layout import part_name
from graphpipe.format.manifest import FileRecords
from graphpipe.limits import ID_MASK
from graphpipe.partitioner.state import Parts
from graphpipe.stages.shards.files import PartWriter
from graphpipe.stages.shards.numbering import Numbering, Offsets
from graphpipe.stages.shards.pieces import (
    Entries,
    PartCounts,
    RowLengths,
    send_to_parts,
    sort_pieces,
)
from graphpipe.stages.shards.routing import PART_SHIFT, Piece, route_edges
from graphpipe.storage.location import Location

_ROW_WINDOW = 1_000_000


@dataclass(frozen=True)
class Destination:
    folder: Location
    node_types: list[str]
    edge_types: dict[str, Attributes]
    edge_rows: list[Location] | None = None
    """Where to list the `row`, `column` and `part` of each type's edges, as Parquet."""


@dataclass(frozen=True)
class WrittenEdges:
    files: list[FileRecords]
    counts: PartCounts
    cut_edges: np.ndarray


class _Inbox(NamedTuple):
    rows: Received[RowLengths]
    entries: Received[Entries]
    mirrors: Received[Values]
    hub_pieces: Received[Values]


class _Shape(NamedTuple):
    offsets: Offsets
    counts: PartCounts
    edge_ends: list[tuple[int, int]]


@scoped
def write_edges(
    runner: Runner,
    graph: PackedGraph,
    numbering: Numbering,
    links: Blocks[Parts] | None,
    to: Destination,
) -> WrittenEdges:
    routed = route_edges(runner, graph, numbering, links)
    runner.report("sorting the edges", 0.58, 0.77)
    runner.retain(edges := sort_pieces(runner, graph, routed))
    if to.edge_rows:
        folders = [to.edge_rows[edge_type] for edge_type in routed.piece_types]
        runner.run(_list_edges, HERE, edges.pieces.each, one_each(folders))
    has_times = any(attributes.times for attributes in to.edge_types.values())
    runner.retain(sent := send_to_parts(runner, graph, numbering.offsets, edges, has_times))
    inbox = _Inbox(sent.rows.each, sent.entries.each, sent.mirrors.each, sent.hub_pieces.each)
    shape = _Shape(numbering.offsets, sent.counts, graph.edge_ends)
    runner.report("writing the edges", 0.85, 0.9)
    written, files = runner.run(_write, HERE, inbox, shape, to), []
    for of_part in np.split(np.array(written), numbering.offsets.parts):
        files.append({name: record for records in of_part for name, record in records.items()})
    return WrittenEdges(files, sent.counts, routed.cut_edges)


def _list_edges(block: Block, piece: Piece, folder: Location) -> Summed[int]:
    rows = np.repeat(piece.row, piece.edges)
    parts = (rows >> PART_SHIFT).astype(np.int32)
    table = pa.table({"row": rows & ID_MASK, "column": piece.column & ID_MASK, "part": parts})
    parquet.write(folder / f"{block.number}.parquet", table)
    return Summed(len(table))


def _write(block: Block, inbox: _Inbox, shape: _Shape, to: Destination) -> Listed[FileRecords]:
    """See `pieces.Writers`."""
    part, job = divmod(block.number, block.blocks // shape.offsets.parts)
    owned, mirrors = shape.offsets.owned[:, part], shape.counts.mirrors[:, part]
    writer, (number, writes_rows) = PartWriter(to.folder / part_name(part)), divmod(job, 2)
    if (node_type := job - 2 * len(to.edge_types)) >= 0:
        file = NodePaths(to.node_types[node_type]).mirrors
        with writer.array(file, length=mirrors[node_type]) as append:
            for some in inbox.mirrors.batches():
                append(some.value)
        return Listed(writer.records)
    name, attributes = list(to.edge_types.items())[number]
    paths, (row_type, column_type) = EdgePaths(name), shape.edge_ends[number]
    if writes_rows:
        with writer.array(paths.indptr) as indptr, writer.array(paths.hub_rows) as hub_rows:
            _write_rows(map(_merged, inbox.rows.batches()), owned[row_type], indptr, hub_rows)
        with writer.array(paths.hub_pieces, row_shape=(3,)) as append:
            for listed in inbox.hub_pieces.batches():
                append(listed.value)
        return Listed(writer.records)
    dtype = index_dtype(owned[column_type] + mirrors[column_type])
    count = shape.counts.edges[number, part]
    with (
        writer.array(paths.indices, dtype, count) as indices,
        writer.attributes(paths, attributes, count) as append_attributes,
        writer.array(paths.time_order, index_dtype(count), count)
        if attributes.times
        else contextlib.nullcontext() as time_order,
    ):
        for entries in inbox.entries.batches():
            indices(entries.column)
            append_attributes(entries.carried or {}, len(entries.column))
            if time_order and entries.time_order is not None:
                time_order(entries.time_order)
    return Listed(writer.records)


def _merged(rows: RowLengths) -> RowLengths:
    """Join the ranges of each row that spans several pieces."""
    starts = np.flatnonzero(run_starts(rows.row))
    return RowLengths(rows.row[starts], np.add.reduceat(rows.edges, starts))


def _write_rows(
    sent: Iterable[RowLengths],
    owned: int,
    indptr: Callable[[np.ndarray], None],
    hub_rows: Callable[[np.ndarray], None],
) -> None:
    """Write where each row starts: every owned row, empty or not, then the hub rows."""
    written = edges = 0

    def write_owned(stop: int, rows: np.ndarray, starts: np.ndarray) -> int:
        for first in range(written, stop, _ROW_WINDOW):
            window = np.arange(first, min(first + _ROW_WINDOW, stop))
            indptr(starts[np.searchsorted(rows, window)])
        return max(written, stop)

    for rows, starts, edges in _row_starts(sent):  # noqa: B007
        if len(rows):
            written = write_owned(min(int(rows[-1]) + 1, owned), rows, starts)
            indptr(starts[rows >= owned])
            hub_rows(rows[rows >= owned])
    write_owned(owned, np.array([owned]), np.array([edges]))
    indptr(np.array([edges]))


def _row_starts(sent: Iterable[RowLengths]) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield the rows that begin with each batch, their first positions, and the edges so far."""
    last, edges = -1, 0
    for some in sent:
        if len(rows := some.row):
            ends = edges + np.cumsum(some.edges)
            edges = int(ends[-1])
            yield rows[rows > last], (ends - some.edges)[rows > last], edges
            last = rows[-1]
