"""Count ids as packed arrays, which is several times faster than grouping Spark's rows.

A *chunk* is one of a staged table's Parquet files. It sends each of its distinct ids once, with
a count, to the *bucket* that the id hashes to, so a hub's bucket is no busier than another.
Each node type has buckets of its own, and all types are counted in the same jobs. Both sides
remember what they sent, and can later pass a value per vertex back the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.hashing import xxhash64
from graphpipe.arrays.ops import groups_of, number_by_appearance, offsets_of, sum_by
from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Kept,
    Listed,
    Received,
    Sent,
    from_files,
    one_each,
    send,
)
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import even_count
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.attributes import SPLIT, TRAIN
from graphpipe.limits import MAX_BLOCK_ROWS, require_at_most
from graphpipe.stages.inputs.previous import IdRange
from graphpipe.storage.location import Location

SLOT = "slot"
"""A vertex's bucket, above its position there."""
SLOT_BITS = 32
NOT_LOOPS, TRAINING = "not loops", "training"
_ID_BYTES = 8


class End(NamedTuple):
    """A column of ids whose occurrences make one count of every vertex of a node type."""

    column: str
    node_type: int
    name: str
    """Of the count."""
    counted: str | None = None
    """Which rows count: `NOT_LOOPS`, `TRAINING`, or by default all."""

    @property
    def needs(self) -> list[str]:
        return [
            self.column,
            *{NOT_LOOPS: ["src", "dst"], TRAINING: [SPLIT]}.get(self.counted or "", []),
        ]


class IdTable(NamedTuple):
    files: list[Location]
    sizes: dict[str, int]
    """The bytes of each column."""
    ends: tuple[End, End | None]
    ranges: list[IdRange] | None = None
    """If the files are of the previous run's ids: what to read of each."""


class NodeType(NamedTuple):
    id_type: str
    folder: Location
    """Where to write Parquet files with each distinct `id`, its `slot`, and its counts."""


class Requests(NamedTuple):
    """What a bucket remembers of the ids that it was sent, from one end of every chunk."""

    code: np.ndarray
    """The position of each."""
    bounds: np.ndarray

    def answered(self, values: np.ndarray) -> Sent[Values]:
        """Send a value of each of the bucket's vertices to the chunks that named it."""
        return Sent(self.bounds, Values(values.take(self.code)))


@dataclass(frozen=True)
class IdRoutes:
    """The way from vertices back to the rows that named them. Pairs are by the tables' ends."""

    chunk_tables: list[int]
    """Every table has a chunk, if only an empty one."""
    chunk_files: list[Location | None]
    asked: tuple[Blocks[Asked], Blocks[Asked]]
    requests: tuple[Blocks[Requests], Blocks[Requests]]
    bucket_types: list[int]
    vertices: list[int]
    """By node type."""

    @property
    def each_asked(self) -> tuple[Asked, Asked]:
        return self.asked[0].each, self.asked[1].each

    @property
    def each_requests(self) -> tuple[Requests, Requests]:
        return self.requests[0].each, self.requests[1].each

    @property
    def buckets(self) -> int:
        return len(self.bucket_types)

    @property
    def first_buckets(self) -> np.ndarray:
        """Of each node type, and last the number of buckets."""
        return np.searchsorted(self.bucket_types, range(len(self.vertices) + 1))


class Ids(NamedTuple):
    value: np.ndarray
    """From a chunk, how many of its rows name each."""
    id: pa.Array


class _Senders(NamedTuple):
    ends: list[tuple[End, End | None]]
    first_chunks: np.ndarray
    """Of each table, and last the number of chunks."""


@scoped
def count_ids(
    runner: Runner, tables: list[IdTable], types: list[NodeType], bucket_ids: int
) -> IdRoutes:
    no_file: list[Location | None] = [None]
    numbered = [(n, file) for n, table in enumerate(tables) for file in table.files or no_file]
    chunk_tables = [number for number, _ in numbered]
    files, sizes = [file for _, file in numbered], [0] * len(types)
    for table in tables:
        for end in filter(None, table.ends):
            sizes[end.node_type] += table.sizes.get(end.column, 0)
    buckets = [even_count(size / _ID_BYTES, bucket_ids) for size in sizes]
    bucket_types = groups_of(offsets_of(buckets))
    runner.report("sending ids to their buckets", 0, 0.7)
    ends = [tables[number].ends for number in chunk_tables]
    chunks = from_files(_read, files, [wanted for table in tables for wanted in _wanted(table)])
    first, second, *asked = runner.run(_send, chunks, one_each(ends), offsets_of(buckets))
    senders = _Senders(
        [t.ends for t in tables], np.searchsorted(chunk_tables, range(len(tables) + 1))
    )
    runner.report("counting them", 0.7, 0.95)
    from_first, from_second, found = runner.run(
        _count, HERE, one_each(bucket_types), types, senders, first.each, second.each
    )
    vertices = sum_by(np.array(bucket_types), np.array(found), len(types)).tolist()
    requests = from_first, from_second
    return IdRoutes(
        chunk_tables,
        files,
        (asked[0], asked[1]),
        requests,
        bucket_types,
        vertices,
    )


def _wanted(table: IdTable) -> Sequence[IdRange | list[str]]:
    columns = sorted({name for end in table.ends if end for name in end.needs})
    return table.ranges or [columns] * max(len(table.files), 1)


def _read(file: Location, wanted: IdRange | list[str]) -> pa.Table:
    if isinstance(wanted, IdRange):
        return pa.table({"id": wanted.ids()})
    return parquet.read(file, wanted)


def factorize_ids(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct ids in their order of appearance, and where each id stands there."""
    require_at_most(len(ids), MAX_BLOCK_ROWS, "rows in one block")
    if ids.type == pa.int64():  # Arrow takes twice as long over these.
        found, codes = number_by_appearance(ids.to_numpy())
        return pa.array(found), codes
    encoded = ids.combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _counted(end: End, table: pa.Table) -> np.ndarray | slice:
    if end.counted is None:
        return slice(None)
    columns = [table[name] for name in end.needs[1:]]
    marks = pc.not_equal(*columns) if end.counted == NOT_LOOPS else pc.equal(*columns, TRAIN)
    return np.asarray(marks.fill_null(False))


def _send(
    table: pa.Table | None, ends: tuple[End, End | None], first_buckets: np.ndarray
) -> tuple[Sent[Ids], Sent[Ids], Kept[Asked], Kept[Asked]]:
    (first, asked), (second, too) = (_send_end(table, end, first_buckets) for end in ends)
    return first, second, asked, too


def _send_end(
    table: pa.Table | None, end: End | None, first_buckets: np.ndarray
) -> tuple[Sent[Ids], Kept[Asked]]:
    column, node_type = pa.chunked_array([], pa.int64()), 0
    counted: np.ndarray | slice = slice(None)
    if end and table is not None:
        column, counted, node_type = table[end.column], _counted(end, table), end.node_type
    ids, codes = factorize_ids(widened(column))
    rows = np.bincount(codes[counted], minlength=len(ids)).astype(np.int32)
    sent, home = send_ids(Ids(rows, ids), node_type, first_buckets)
    return sent, Kept(Asked(home, codes))


def widened(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give ids a type that a record can hold."""
    return ids if ids.type == pa.int64() else ids.cast(pa.large_string())


def send_ids(rows: Ids, node_type: int, first_buckets: np.ndarray) -> tuple[Sent[Ids], np.ndarray]:
    """Also return each one's bucket."""
    (first, last), buckets = first_buckets[node_type : node_type + 2], int(first_buckets[-1])
    home = first + _hashes(rows.id) % (last - first)
    return send(home, buckets, rows), home.astype(np.min_scalar_type(buckets))


def _count(
    block: Block,
    node_type: int,
    types: list[NodeType],
    senders: _Senders,
    first: Received[Ids],
    second: Received[Ids],
) -> tuple[Kept[Requests], Kept[Requests], Listed[int]]:
    id_type, folder = types[node_type]
    kind = pa.int64() if id_type == "int64" else pa.large_string()
    sent = first.rows(), second.rows()
    ids, codes = factorize_ids(pa.chunked_array([rows.id for rows in sent if len(rows.id)], kind))
    columns = {"id": ids, SLOT: np.arange(len(ids)) | block.number << SLOT_BITS}
    requests = []
    for side, (of_side, inbox) in enumerate(
        zip(np.split(codes, [len(sent[0].id)]), (first, second), strict=True)
    ):
        requests.append(Kept(Requests(of_side, inbox.bounds)))
        for table, ends in enumerate(senders.ends):
            if (end := ends[side]) and end.node_type == node_type:
                rows = slice(*inbox.bounds[senders.first_chunks[table : table + 2]])
                columns[end.name] = sum_by(of_side[rows], sent[side].value[rows], len(ids))
    parquet.write(folder / f"{block.number}.parquet", pa.table(columns))
    return requests[0], requests[1], Listed(len(ids))


def _hashes(ids: pa.Array) -> np.ndarray:
    return hashed(ids.to_numpy(), 0) if ids.type == pa.int64() else xxhash64(ids)
