"""Merge all node and edge types into the finest level's one weighted graph."""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import runs, sum_by
from graphpipe.blocks.exchange import Received, Sent, send
from graphpipe.blocks.packed import Chunk, PackedGraph, Vertices, locate
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.kernels.edges import as_arcs
from graphpipe.partitioner.level import Arcs, Built, Level, as_level, build_block, send_arcs
from graphpipe.partitioner.weights import Cost, weight_table


class Anchored(NamedTuple):
    """How many edges must be stored with each of some vertices."""

    position: np.ndarray
    edges: np.ndarray


@scoped
def finest_level(runner: Runner, graph: PackedGraph, cost: Cost) -> Level:
    arcs, anchored = runner.run(_send_edges, graph.bare, cost, graph.blocks, graph.block_size)
    runner.passes += 1
    return Level.of(runner.run(_build, graph.vertices.each, arcs.each, anchored.each, graph.blocks))


def send_anchors(
    ids: np.ndarray, blocks: int, *counted: tuple[np.ndarray, np.ndarray]
) -> Sent[Anchored]:
    """Take, for each edge, the dense id of the vertex that it must stay with, and any `counted`."""
    anchors, counts = map(np.concatenate, zip(runs(np.sort(ids)), *counted, strict=True))
    home, position = locate(anchors, blocks)
    return send(home, blocks, Anchored(position, counts))


def vertex_loads(vertices: Vertices, inbox: Received[Anchored]) -> np.ndarray:
    loads = vertices.flags.astype(np.int64)
    loads[:, 1] = sum_by(*inbox.rows(), len(loads))
    return loads


def _send_edges(
    chunk: Chunk, cost: Cost, blocks: int, block_size: int
) -> tuple[Sent[Arcs], Sent[Anchored]]:
    tails, heads, weights, anchors = as_arcs(*chunk.by_edge(), weight_table(cost), block_size)
    return send_arcs(tails, heads, weights, blocks), send_anchors(anchors, blocks)


def _build(
    vertices: Vertices, arcs: Received[Arcs], anchored: Received[Anchored], blocks: int
) -> Built:
    return as_level(build_block(arcs, vertex_loads(vertices, anchored), blocks))
