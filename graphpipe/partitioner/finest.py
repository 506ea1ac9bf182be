"""Merge all node and edge types into the finest level's one weighted graph."""

import numpy as np

from graphpipe.blocks import packed
from graphpipe.blocks.arrays import runs, sum_by
from graphpipe.blocks.compiled import hashed
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import PackedGraph, degree_class, dense_id, is_hub, locate
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.hubs import goes_with_column
from graphpipe.partitioner.level import Level, save_block, send_arcs

_DEGREES = 2.0 ** (np.arange(packed.CLASSES) / packed.CLASSES_PER_DOUBLING)
_PULL = np.ceil(1024 * _DEGREES**-0.5).astype(np.float32)
"""The more neighbours share a vertex's mirror, the less one of its edges costs to cut."""
_ROWS_PER_BLOCK = 16


def finest_level(runner: Runner, graph: PackedGraph, weighted: bool) -> Level:
    arcs, stored = runner.dataset(graph.chunks), runner.dataset(graph.chunks)
    runner.run(_send_edges, graph.chunks, graph, weighted, arcs, stored)
    data = runner.dataset(graph.blocks)
    level = Level.of(data, runner.total(_build, graph.blocks, graph, arcs, stored, data))
    runner.passes += 1
    drop(arcs, stored)
    return level


def _send_edges(
    chunk: int, graph: PackedGraph, weighted: bool, arcs: Dataset, stored: Dataset
) -> None:
    edges = graph.edges.load(chunk)
    rows, columns = edges["row"], edges["column"]
    anchors = dense_id(np.where(goes_with_column(rows, columns), columns, rows))
    anchors, counts = runs(np.sort(anchors))
    home, position = locate(anchors, graph.blocks)
    stored.send(chunk, home, graph.blocks, position=position, edges=counts)

    keep = (rows != columns) & sampled(graph, rows, columns)
    rows, columns = rows[keep], columns[keep]
    weights = _weights(rows, columns) if weighted else np.ones(len(rows), np.float32)
    u, v = dense_id(rows), dense_id(columns)
    both = np.concatenate([u, v]), np.concatenate([v, u]), np.tile(weights, 2)
    send_arcs(chunk, *both, graph.blocks, arcs)


def sampled(graph: PackedGraph, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Thin out the edges of vertices with very many, so that a row fits a block.

    Only the search for owners sees the sample. Loads and shards count every edge.
    """
    longest = graph.block_size // _ROWS_PER_BLOCK
    largest = np.maximum(degree_class(rows), degree_class(columns))
    long = np.flatnonzero(largest >= np.searchsorted(_DEGREES, longest))
    draw = hashed(hashed(dense_id(rows[long]), 0) + hashed(dense_id(columns[long]), 0), 0)
    keep = np.ones(len(rows), bool)
    keep[long] = draw / 2**62 < longest / _DEGREES[largest[long]]
    return keep


def _weights(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    row_pull, column_pull = _PULL[degree_class(rows)], _PULL[degree_class(columns)]
    at_hub = is_hub(rows) | is_hub(columns)
    return np.where(at_hub, 2 * np.minimum(row_pull, column_pull), row_pull + column_pull)


def _build(
    number: int, graph: PackedGraph, arcs: Dataset, stored: Dataset, data: Dataset
) -> np.ndarray:
    flags = graph.vertices.load(number)["flags"]
    inbox = stored.receive(number)
    loads = flags.astype(np.int64)
    loads[:, 1] = sum_by(inbox["position"], inbox["edges"], len(flags))
    return save_block(number, data, [arcs], loads)
