"""Write `time_order.npy`: each row's positions, by time and then by the neighbour's global id.

A row can span pieces, so this is a second sample sort.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import offsets_of, sort_order, sum_by
from graphpipe.blocks.exchange import HERE, Block, Listed, Received, Sent, Summed, one_each, send
from graphpipe.blocks.ranges import Sampling, range_of
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.arrays import EdgePaths, index_dtype
from graphpipe.format.attributes import TIME, Attributes
from graphpipe.format.layout import part_name
from graphpipe.format.manifest import FileRecords
from graphpipe.limits import ID_MASK
from graphpipe.stages.shards.files import PartWriter
from graphpipe.stages.shards.pieces import Piece, Sorted
from graphpipe.stages.shards.routing import PART_SHIFT
from graphpipe.storage.location import Location


class _Keys(NamedTuple):
    row: np.ndarray
    time: np.ndarray
    column: np.ndarray
    position: np.ndarray
    """Among the edges of this type in all parts."""


class _Source(NamedTuple):
    piece: Piece
    edge_type: int
    first: int


@scoped
def write_time_order(
    runner: Runner,
    edges: Sorted,
    parts: int,
    edge_types: Mapping[str, Attributes],
    folder: Location,
) -> list[FileRecords]:
    """The result is by part."""
    names = list(edge_types)
    timed = [number for number, name in enumerate(names) if edge_types[name].times]
    if not timed:
        return [{} for _ in range(parts)]
    types = np.array([kind.edge_type for kind in edges.kinds])
    sizes, stored = runner.run(
        _count, edges.pieces.each, one_each(types.tolist()), len(names), parts
    )
    firsts = offsets_of(sizes)[:-1] - offsets_of(stored.sum(axis=1))[types]
    source = _Source(edges.pieces.each, one_each(types.tolist()), one_each(firsts.tolist()))
    samplings = {n: Sampling(int(stored[n].sum()), int((types == n).sum())) for n in timed}
    samples = runner.run(_sample, HERE, source, samplings)
    splitters = {
        n: sampling.splitters([samples[piece] for piece in np.flatnonzero(types == n)])
        for n, sampling in samplings.items()
    }
    ranges = runner.run(_route, source, splitters, types)
    slots = one_each(np.searchsorted(timed, types).tolist())
    ordered = runner.run(_sort, ranges.each, slots, stored[timed])
    names = [names[number] for number in timed]
    written = runner.run(_write, HERE, ordered.each, names, stored[timed], folder)
    return [{k: v for rows in written[p::parts] for k, v in rows.items()} for p in range(parts)]


def _count(
    piece: Piece, edge_type: int, types: int, parts: int
) -> tuple[Listed[int], Summed[np.ndarray]]:
    """Also count the edges by type, then part."""
    stored = np.zeros((types, parts), np.int64)
    stored[edge_type] = sum_by(piece.row >> PART_SHIFT, piece.edges.astype(np.int64), parts)
    return Listed(len(piece.column)), Summed(stored)


def _keys(source: _Source) -> np.ndarray:
    """Return a row for each edge that has a time, as in `_Keys`."""
    piece = source.piece
    if TIME not in (carried := piece.carried or {}):
        return np.zeros((0, len(_Keys._fields)), np.int64)
    rows, positions = np.repeat(piece.row, piece.edges), np.arange(len(piece.column))
    return np.column_stack([rows, carried[TIME], piece.column & ID_MASK, source.first + positions])


def _sample(block: Block, source: _Source, samplings: dict[int, Sampling]) -> Listed[np.ndarray]:
    keys = _keys(source)
    return Listed(
        keys[samplings[source.edge_type].pick(block.number, len(keys))] if len(keys) else keys
    )


def _route(source: _Source, splitters: dict[int, np.ndarray], types: np.ndarray) -> Sent[_Keys]:
    """An edge type has as many ranges as it had pieces."""
    keys = _keys(source)
    ranges = range_of(keys, splitters.get(source.edge_type, keys))
    first = np.searchsorted(types, source.edge_type)
    return send(first + ranges, len(types), _Keys(*np.ascontiguousarray(keys.T)))


def _sort(inbox: Received[_Keys], slot: int, stored: np.ndarray) -> Sent[Values]:
    """The writers are by timed edge type, which is the `slot`, and then by part."""
    keys, sizes = inbox.rows(), np.zeros(stored.shape, np.int64)
    order = sort_order(keys.row >> PART_SHIFT, keys.row & (1 << PART_SHIFT) - 1, *keys[1:])
    parts, positions = keys.row[order] >> PART_SHIFT, keys.position[order]
    if len(order):
        sizes[slot] = sum_by(parts, np.ones_like(parts), stored.shape[1])
        positions -= offsets_of(stored[slot])[parts]
    return Sent(offsets_of(sizes.ravel()), Values(positions))


def _write(
    block: Block, inbox: Received[Values], names: list[str], stored: np.ndarray, folder: Location
) -> Listed[FileRecords]:
    slot, part = divmod(block.number, stored.shape[1])
    writer, count = PartWriter(folder / part_name(part)), int(stored[slot, part])
    with writer.array(EdgePaths(names[slot]).time_order, index_dtype(count), count) as append:
        for some in inbox.batches():
            append(some.value)
    return Listed(writer.records)
