"""Set aside the few stored edges that the change may touch, and leave the others in their order.

Here a vertex is known by its slot in the id counts, which have both the previous run's ids and the
change's. Its *mask* has a bit for each vertex with which it may have lost an edge, by a hash of
that one's slot. An edge is *loose* if each of its ends has the other's bit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.ops import or_by
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Kept,
    Listed,
    Received,
    Sent,
    Split,
    one_each,
    reply,
    send,
)
from graphpipe.blocks.lookup import Asked, Positions
from graphpipe.blocks.packed import Edges, Ends
from graphpipe.blocks.parquet import tables_in
from graphpipe.blocks.records import Values, take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.attributes import REPEATS
from graphpipe.limits import ID_BITS
from graphpipe.stages.changes.resolving import Loose
from graphpipe.stages.changes.stored import LocalEdges, MirrorRange, Stored, StoredPiece
from graphpipe.stages.changes.tallies import Chunks, Tally, tallied
from graphpipe.stages.degrees.counts import SLOT_BITS, IdRoutes, Requests
from graphpipe.stages.degrees.slots import Slotted, to_buckets
from graphpipe.stages.ids.chunks import EdgePacker, ends_of
from graphpipe.stages.inputs.previous import RANGE_VERTICES, IdRange
from graphpipe.stages.inputs.stage import SIGN


@dataclass(frozen=True)
class Sifted:
    settled: Chunks
    loose: Blocks[Loose]
    """The change's rows, and the stored edges that they may touch."""
    loose_sizes: list[tuple[int, int]]
    """The edge type and the rows of each block of those."""


class Reading(NamedTuple):
    stored: Stored
    pieces: list[StoredPiece]
    mirrors: list[MirrorRange]


class _Named(NamedTuple):
    """A piece's rows, and then its distinct columns."""

    id: np.ndarray
    """A global id, once the mirrors have theirs."""
    node_type: np.ndarray
    asked: np.ndarray
    """The range that was asked about it, or -1."""


class _Known(NamedTuple):
    slot: np.ndarray
    mask: np.ndarray


class _Directory(NamedTuple):
    """Says which of the id counts' chunks has a vertex of the previous run."""

    firsts: np.ndarray
    """The node type and the first global id of each such chunk."""
    chunk: np.ndarray
    chunks: int


@scoped
def sift(
    runner: Runner,
    routes: IdRoutes,
    packers: dict[int, EdgePacker],
    ranges: dict[int, IdRange],
    reading: Reading,
) -> Sifted:
    """The `packers` are by table, and the `ranges` by chunk."""
    requests, asked = routes.each_requests, routes.each_asked
    row_slots, column_slots = runner.run(_answer_slots, HERE, requests)
    chosen = [packers.get(table) for table in routes.chunk_tables]
    tables = tables_in([f if p else None for f, p in zip(routes.chunk_files, chosen, strict=True)])
    slots = row_slots.each, column_slots.each
    change, sizes, marks = runner.run(
        _loosen, one_each(chosen), tables, asked, slots, routes.buckets
    )
    masks = runner.run(_answer_masks, marks.each, requests[0])

    runner.report("reading the previous run's edges", 0.3, 0.5)
    pieces, mirrors = one_each(reading.pieces), reading.mirrors
    edges, local, of_mirrors = runner.run(_read, reading.stored, pieces, len(mirrors))
    global_ids = runner.run(_answer_mirrors, one_each(mirrors), of_mirrors.each)
    firsts = np.array(
        [some.node_type << ID_BITS | some.first for some in ranges.values()], np.int64
    )
    directory = _Directory(firsts, np.array([*ranges], np.int64), len(chosen))
    named, of_owned = runner.run(_ask_owned, local.each, global_ids.each, directory)
    known = runner.run(_answer_owned, asked[0], slots[0], masks.each, of_owned.each)
    runner.report("setting aside those that may have changed", 0.5, 0.7)
    kept, rows, columns, loose, counts = runner.run(
        _sift, pieces, edges.each, named.each, known.each
    )
    types = [piece.edge_type for piece in reading.pieces]
    settled, taken = ([*zip(types, column, strict=True)] for column in zip(*counts, strict=True))
    change_sizes = [size for of_chunk in sizes for size in of_chunk]
    return Sifted(Chunks(kept, (rows, columns), settled), change + loose, change_sizes + taken)


def _bits(slots: np.ndarray) -> np.ndarray:
    return 1 << (hashed(slots, 0) & 63)


def _answer_slots(
    block: Block, requests: tuple[Requests, Requests]
) -> tuple[Sent[Values], Sent[Values]]:
    first, second = (
        Sent(asked.bounds, Values(asked.code.astype(np.int64) | block.number << SLOT_BITS))
        for asked in requests
    )
    return first, second


def _loosen(
    packer: EdgePacker | None,
    table: pa.Table | None,
    asked: tuple[Asked, Asked],
    slots: tuple[Received[Values], Received[Values]],
    buckets: int,
) -> tuple[Split[Loose], Listed[list[tuple[int, int]]], Sent[Slotted]]:
    """Store a chunk of the change as each of its edge types, and mark the ends of what went."""
    nothing = np.zeros(0, np.int64)
    if packer is None or table is None:
        return Split(Loose, []), Listed([]), to_buckets(nothing, buckets, mask=nothing)
    (rows,), ends = table.combine_chunks().to_batches(), ends_of(asked, slots)
    signs = rows[SIGN].to_numpy().astype(np.int64)
    given = Edges(asked[0].code, asked[1].code, packer.attributes.to_numpy(rows) | {SIGN: signs})
    made = []
    for edges, of_edges, edge_type in packer.chunks(given, ends):
        carried, held = dict(edges.carried or {}), np.full(len(edges.row), -1, np.int16)
        pairs = of_edges.row.take(edges.row), of_edges.column.take(edges.column)
        made.append((Loose(*pairs, carried.pop(SIGN), held, carried or None), edge_type))
    # An undirected edge that comes may repeat a stored one.
    src, dst = (codes[(signs < 0) | packer.undirected] for codes in given[:2])
    of_src = or_by(src, _bits(ends.column).take(dst), len(ends.row))
    masks = np.append(of_src, or_by(dst, _bits(ends.row).take(src), len(ends.column)))
    return (
        Split(Loose, [loose for loose, _ in made]),
        Listed([(edge_type, len(loose.row)) for loose, edge_type in made]),
        to_buckets(np.concatenate(ends)[masks != 0], buckets, mask=masks[masks != 0]),
    )


def _answer_masks(marks: Received[Slotted], requests: Requests) -> Sent[Values]:
    position, values = marks.rows()
    count = max(position.max(initial=0), requests.code.max(initial=0)) + 1
    return requests.answered(or_by(position, values["mask"], int(count)))


def _read(
    stored: Stored, piece: StoredPiece, ranges: int
) -> tuple[Kept[LocalEdges], Kept[_Named], Sent[Positions]]:
    edges, *local = stored.read(piece)
    node_type, first, owned, first_mirrors = np.repeat(piece.sides, [*map(len, local)], axis=0).T
    ids = np.concatenate(local)
    far, asked = np.flatnonzero(ids >= owned), np.full(len(ids), -1)
    nth, position = np.divmod(ids[far] - owned[far], RANGE_VERTICES)
    asked[far] = first_mirrors[far] + nth
    named = _Named(ids + first, node_type.astype(np.int8), asked)
    return Kept(edges), Kept(named), send(asked[far], ranges, Positions(position))


def _answer_mirrors(mirrors: MirrorRange, requests: Received[Positions]) -> Sent[Values]:
    return reply(requests, Values(mirrors.read().take(requests.rows().position)))


def _ask_owned(
    named: _Named, of_mirrors: Received[Values], directory: _Directory
) -> tuple[Kept[Values], Sent[Positions]]:
    ids, far = named.id.copy(), named.asked >= 0
    ids[far] = of_mirrors.answers(named.asked[far]).value
    keys = named.node_type.astype(np.int64) << ID_BITS | ids
    nth = np.searchsorted(directory.firsts, keys, side="right") - 1
    chunks, positions = directory.chunk.take(nth), Positions(keys - directory.firsts.take(nth))
    return Kept(Values(chunks)), send(chunks, directory.chunks, positions)


def _answer_owned(
    asked: Asked, slots: Received[Values], masks: Received[Values], requests: Received[Positions]
) -> Sent[_Known]:
    wanted = asked.code.take(requests.rows().position)
    known = _Known(*(answers.answers(asked.home).value for answers in (slots, masks)))
    return reply(requests, take(known, wanted))


def _sift(
    piece: StoredPiece, stored: LocalEdges, asked: Values, answers: Received[_Known]
) -> tuple[Kept[Edges], Kept[Tally], Kept[Tally], Kept[Loose], Listed[tuple[int, int]]]:
    count, known = len(stored.lengths), answers.answers(asked.value)
    slots, masks = (Ends(*np.split(values, [count])) for values in known)
    row, column = np.repeat(np.arange(count, dtype=np.int32), stored.lengths), stored.column
    at = np.flatnonzero(np.repeat(masks.row, stored.lengths) & _bits(slots.column).take(column))
    at = at[masks.column.take(column[at]) & _bits(slots.row).take(row[at]) != 0]
    edges = Edges(row, column, stored.carried, np.full(len(row), piece.part, np.int16))
    taken, stays = take(edges, at), np.ones(len(row), bool)
    stays[at] = False
    carried = dict(taken.carried or {})
    weight = carried.pop(REPEATS, np.ones(len(at))).astype(np.int64)
    pairs = slots.row.take(taken.row), slots.column.take(taken.column)
    loose = Loose(*pairs, weight, np.full(len(at), piece.part, np.int16), carried or None)
    edges = take(edges, stays) if len(at) else edges
    if piece.is_undirected:  # Some edge may repeat by now.
        carried = {REPEATS: np.ones(len(edges.row))} | (edges.carried or {})
        edges = edges._replace(carried=carried | {REPEATS: carried[REPEATS].astype(np.int64)})
    kept, of_rows, of_columns = tallied(edges, slots)
    return kept, of_rows, of_columns, Kept(loose), Listed((len(row) - len(at), len(at)))
