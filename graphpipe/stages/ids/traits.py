"""The steps that take each vertex from its bucket to its block, and its handle back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.hashing import xxhash64
from graphpipe.arrays.ops import sort_order
from graphpipe.blocks import packed
from graphpipe.blocks.exchange import Block, Kept, Received, Sent, Summed, send
from graphpipe.blocks.packed import Vertices, ids_of
from graphpipe.blocks.records import Values, regrouped, take
from graphpipe.format.attributes import TRAIN
from graphpipe.limits import ID_BITS
from graphpipe.spark.executors import Batches
from graphpipe.stages.degrees.columns import NEW, added_up
from graphpipe.stages.degrees.counts import SLOT, Requests, widened
from graphpipe.stages.degrees.slots import Bucket, Slotted, to_buckets
from graphpipe.stages.ids.previous import OldIds

VALUE = "value"
_STIRRED = 1 / 8
"""With this share of new edges, a vertex may well belong elsewhere."""


class VertexRows(NamedTuple):
    """As `Vertices`, with `traits` for the handle and `trains` for the flags."""

    slot: np.ndarray
    traits: np.ndarray
    """A handle without its dense id."""
    type: np.ndarray
    trains: np.ndarray
    key: np.ndarray
    tie: np.ndarray
    """These two order a block's vertices of one type."""
    assigned: np.ndarray | None = None
    earlier: np.ndarray | None = None
    hash: np.ndarray | None = None
    is_stirred: np.ndarray | None = None


class Rules(NamedTuple):
    degree_terms: list[list[str]]
    row_terms: list[list[str]]
    """By node type: the counts that add up to all of a vertex's edges, and to those in its rows."""
    hub_degree: int | None
    blocks: int
    parts: int
    seed: int
    keeps_hash: bool


class Given(NamedTuple):
    """What a bucket is told of its vertices, where the settings call for it."""

    assigned: Received[Slotted] | None
    drawn: Received[Slotted] | None
    """Whether ratios put each in the split `train`."""
    old: OldIds | None


def send_values(buckets: int, most: int, batches: Batches) -> Iterator[tuple[Sent[Slotted], None]]:
    """Take rows of `slot` and an integer `value`."""
    for group in regrouped(batches, most):
        rows = pa.Table.from_batches(group)
        yield to_buckets(rows[SLOT].to_numpy(), buckets, value=rows[VALUE].to_numpy()), None


def _by_slot(inbox: Received[Slotted], count: int) -> np.ndarray:
    values, (position, given) = np.zeros(count, np.int32), inbox.rows()
    values[position] = given[VALUE]
    return values


def send_vertices(
    block: Block, bucket: Bucket, rules: Rules, given: Given
) -> tuple[Sent[VertexRows], Summed[np.ndarray]]:
    """Also count, by node type, the vertices that the previous run had."""
    table, node_type = bucket.degrees, bucket.node_type
    ids, count = widened(table["id"]).combine_chunks(), len(table)
    hashed = xxhash64(np.int64(rules.seed), ids)
    degrees = np.maximum(added_up(table, rules.degree_terms[node_type]), 1)
    size = np.log(degrees) / np.log(2)
    classes = np.minimum(packed.CLASSES_PER_DOUBLING * size, packed.CLASSES - 1).astype(np.int64)
    traits = hashed % rules.parts << ID_BITS | classes << packed.CLASS_SHIFT
    if rules.hub_degree is not None:
        traits[added_up(table, rules.row_terms[node_type]) > rules.hub_degree] |= (
            1 << packed.HUB_SHIFT
        )
    trains = added_up(table, [TRAIN] * (TRAIN in table.column_names)) > 0
    earlier, known = (
        given.old.match(block, ids) if given.old else None,
        np.zeros(len(rules.row_terms), np.int64),
    )
    known[node_type] = 0 if earlier is None else np.count_nonzero(earlier >= 0)
    rows = VertexRows(
        table[SLOT].to_numpy(),
        traits,
        np.full(count, node_type, np.int8),
        trains | (_by_slot(given.drawn, count) > 0) if given.drawn else trains,
        *_sort_keys(ids),
        assigned=_by_slot(given.assigned, count) if given.assigned else None,
        earlier=earlier,
        hash=hashed if rules.keeps_hash else None,
        is_stirred=table[NEW].to_numpy() >= _STIRRED * degrees
        if NEW in table.column_names
        else None,
    )
    return send(xxhash64(ids, np.int32(node_type)) % rules.blocks, rules.blocks, rows), Summed(
        known
    )


def _sort_keys(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Two hashes stand in for a text. A tie would cost only the same order on a repeat."""
    if ids.type == pa.int64():
        return ids.to_numpy(), np.zeros(len(ids), np.int64)
    return xxhash64(np.int32(1), ids), xxhash64(np.int32(2), ids)


def lay_out_vertices(
    block: Block, inbox: Received[VertexRows], extras: list[int | None], buckets: int
) -> tuple[Kept[Vertices], Sent[Slotted], Summed[np.ndarray]]:
    """Put a block's vertices in their positions, and count what they add to each quantity.

    The `extras` are the quantities after vertices and edges: a node type, or None for training.
    """
    rows = inbox.rows()
    halves = [half for key in (rows.key, rows.tie) for half in (key >> 32, key & 2**32 - 1)]
    ordered, count = take(rows, sort_order(rows.type, *halves)), len(rows.slot)
    counted = [np.ones(count, bool), np.zeros(count, bool)]
    counted += [
        ordered.trains if node_type is None else ordered.type == node_type for node_type in extras
    ]
    flags, handle = np.column_stack(counted).astype(np.int8), ordered.traits + ids_of(*block, count)
    vertices = Vertices(
        handle,
        ordered.type,
        flags,
        ordered.assigned,
        ordered.earlier,
        ordered.hash,
        ordered.slot,
        ordered.is_stirred,
    )
    slotted = to_buckets(ordered.slot, buckets, handle=handle)
    return Kept(vertices), slotted, Summed(flags.sum(axis=0, dtype=np.int64))


def answer_with_handles(
    bucket: Bucket, inbox: Received[Slotted], requests: tuple[Requests, Requests]
) -> tuple[Sent[Values], Sent[Values]]:
    handles = bucket.extend(inbox)["handle"].to_numpy()
    return requests[0].answered(handles), requests[1].answered(handles)
