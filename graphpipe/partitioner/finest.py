"""Merge all node and edge types into the finest level's one weighted graph."""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.ops import runs, sum_by
from graphpipe.blocks import packed
from graphpipe.blocks.exchange import Received, Sent, send
from graphpipe.blocks.packed import (
    Edges,
    PackedGraph,
    Vertices,
    degree_class,
    dense_id,
    is_hub,
    locate,
)
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.hubs import goes_with_column
from graphpipe.partitioner.level import Arcs, Built, Level, as_level, build_block, send_arcs

_DEGREES = 2.0 ** (np.arange(packed.CLASSES) / packed.CLASSES_PER_DOUBLING)
_PULL = np.ceil(1024 * _DEGREES**-0.5).astype(np.float32)
"""The more neighbours share a vertex's mirror, the less one of its edges costs to cut."""
_ROWS_PER_BLOCK = 16


class Anchored(NamedTuple):
    """How many edges must be stored with each of some vertices."""

    position: np.ndarray
    edges: np.ndarray


@scoped
def finest_level(runner: Runner, graph: PackedGraph, weighted: bool) -> Level:
    arcs, anchored = runner.run(
        _send_edges, graph.edges.each, weighted, graph.blocks, graph.block_size
    )
    runner.passes += 1
    return Level.of(runner.run(_build, graph.vertices.each, arcs.each, anchored.each, graph.blocks))


def send_anchors(ids: np.ndarray, blocks: int) -> Sent[Anchored]:
    """Take, for each edge, the dense id of the vertex that it must stay with."""
    anchors, counts = runs(np.sort(ids))
    home, position = locate(anchors, blocks)
    return send(home, blocks, Anchored(position, counts))


def vertex_loads(own: Vertices, inbox: Received[Anchored]) -> np.ndarray:
    loads = own.flags.astype(np.int64)
    loads[:, 1] = sum_by(*inbox.rows(), len(loads))
    return loads


def sampled(rows: np.ndarray, columns: np.ndarray, block_size: int) -> np.ndarray:
    """Thin out the edges of vertices with very many, so that a row fits a block.

    Only the search for owners sees the sample. Loads and shards count every edge.
    """
    longest = block_size // _ROWS_PER_BLOCK
    largest = np.maximum(degree_class(rows), degree_class(columns))
    long = np.flatnonzero(largest >= np.searchsorted(_DEGREES, longest))
    draw = hashed(hashed(dense_id(rows[long]), 0) + hashed(dense_id(columns[long]), 0), 0)
    mask = np.ones(len(rows), bool)
    mask[long] = draw / 2**62 < longest / _DEGREES[largest[long]]
    return mask


def _send_edges(
    edges: Edges, weighted: bool, blocks: int, block_size: int
) -> tuple[Sent[Arcs], Sent[Anchored]]:
    rows, columns = edges.row, edges.column
    anchors = dense_id(np.where(goes_with_column(rows, columns), columns, rows))
    mask = (rows != columns) & sampled(rows, columns, block_size)
    rows, columns = rows[mask], columns[mask]
    weights = _weights(rows, columns) if weighted else np.ones(len(rows), np.float32)
    u, v = dense_id(rows), dense_id(columns)
    arcs = send_arcs(np.concatenate([u, v]), np.concatenate([v, u]), np.tile(weights, 2), blocks)
    return arcs, send_anchors(anchors, blocks)


def _weights(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    row_pull, column_pull = _PULL[degree_class(rows)], _PULL[degree_class(columns)]
    at_hub = is_hub(rows) | is_hub(columns)
    return np.where(at_hub, 2 * np.minimum(row_pull, column_pull), row_pull + column_pull)


def _build(own: Vertices, arcs: Received[Arcs], anchored: Received[Anchored], blocks: int) -> Built:
    return as_level(build_block(arcs, vertex_loads(own, anchored), blocks))
