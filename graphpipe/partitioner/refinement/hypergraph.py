"""The hypergraph whose connectivity is the number of messages.

A *hypernode* is a vertex with the edges that must stay with it, or a *link*: all the edges of one
type from one hub to another, which may go anywhere. A *net* is a vertex in one role, such as
a source of one edge type. Its pins are the vertex itself and the hypernodes that store its edges
in that role. A net with pins in `n` parts costs `n - 1` messages.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import factorize_pairs, sum_by
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Kept,
    Received,
    Sent,
    Summed,
    one_each,
    send,
)
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import Chunk, PackedGraph, Vertices, ids_of, locate
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.partitioner.finest import Anchored, send_anchors, vertex_loads
from graphpipe.partitioner.kernels.edges import as_pins
from graphpipe.partitioner.level import Arcs, Csr, Level, as_level, build_block, send_arcs

_MAX_ROLES = 4
"""A node type with more roles shares nets among them, and its messages are underestimated."""


class Links(NamedTuple):
    """Those of one block, which is that of their smaller hubs."""

    hub: np.ndarray
    """The position of each link's smaller hub."""
    code: np.ndarray
    """Which link each of the chunks' requests was for."""
    bounds: np.ndarray
    """Of those requests, by chunk."""


@dataclass(frozen=True)
class Hypergraph:
    hypernodes: Level
    """Rows are a block's vertices and then its links. Ghosts are nets."""
    nets: Blocks[Csr]
    """The transpose, so each side's `send` lists serve the other's ghosts."""
    links: Blocks[Links]
    asked: Blocks[Asked]
    """Per chunk, about its edges that belong to links."""


class _LinkRequests(NamedTuple):
    position: np.ndarray
    """Of the smaller hub."""
    key: np.ndarray
    """From the top: the edge type, the smaller hub's side, whether it is pinned, the other hub."""
    edges: np.ndarray


class _Nets(NamedTuple):
    """How nets are numbered."""

    roles: np.ndarray
    """The role of the rows and of the columns of each edge type."""
    blocks: int

    @property
    def per_vertex(self) -> int:
        return int(self.roles.max()) + 1

    def send_pins(
        self, hypernodes: np.ndarray, ids: np.ndarray, roles: np.ndarray
    ) -> tuple[Sent[Arcs], Sent[Arcs]]:
        """Send pins to their hypernodes' blocks, and to their nets'."""
        nets = ids // self.blocks
        nets *= self.per_vertex - 1
        nets += roles
        nets *= self.blocks
        nets += ids  # So a net lies in its vertex's block, at `position * per_vertex + role`.
        by_hypernode = send_arcs(hypernodes, nets, None, self.blocks)
        return by_hypernode, send_arcs(nets, hypernodes, None, self.blocks)


def net_roles(graph: PackedGraph) -> np.ndarray:
    """Return the role of the rows and of the columns of each edge type."""
    ends = [node_type for pair in graph.edge_ends for node_type in pair]
    return np.reshape([ends[:i].count(end) % _MAX_ROLES for i, end in enumerate(ends)], (-1, 2))


@scoped
def hypergraph(runner: Runner, graph: PackedGraph) -> Hypergraph:
    plan, vertices = _Nets(net_roles(graph), graph.blocks), graph.vertices.each
    by_hypernode, by_net, anchored, requests, asked = runner.run(
        _send_edges, graph.bare, one_each(graph.chunk_types), plan, graph.block_size
    )
    vertices_by_hypernode, vertices_by_net, loads, links = runner.run(
        _send_own, HERE, plan, vertices, anchored.each, requests.each
    )
    runner.free(anchored, requests)
    by_hypernode, by_net = by_hypernode + vertices_by_hypernode, by_net + vertices_by_net
    nets, hypernodes, sizes = runner.run(
        _build, plan, vertices, loads.each, by_hypernode.each, by_net.each
    )
    runner.passes += 1
    return Hypergraph(Level.of((hypernodes, sizes)), nets, links, asked)


def _send_edges(
    chunk: Chunk, edge_type: int, plan: _Nets, block_size: int
) -> tuple[Sent[Arcs], Sent[Arcs], Sent[Anchored], Sent[_LinkRequests], Kept[Asked]]:
    anchors, others, flipped, link, pinned = as_pins(*chunk.by_edge(), block_size)
    mask, roles = pinned & ~link, plan.roles[edge_type, ::-1].astype(np.int8)
    pins = plan.send_pins(anchors[mask], others[mask], roles.take(flipped[mask].view(np.int8)))

    keys = ((2 * edge_type + flipped[link]) << 1 | pinned[link]) << ID_BITS | others[link]
    first, codes = factorize_pairs(anchors[link], keys)
    home, position = locate(anchors[link][first], plan.blocks)
    requests = _LinkRequests(position, keys[first], np.bincount(codes, minlength=len(first)))
    anchored = send_anchors(anchors[~link], plan.blocks)
    return *pins, anchored, send(home, plan.blocks, requests), Kept(Asked(home, codes))


def _send_own(
    block: Block,
    plan: _Nets,
    vertices: Vertices,
    anchored: Received[Anchored],
    inbox: Received[_LinkRequests],
) -> tuple[Sent[Arcs], Sent[Arcs], Kept[Values], Kept[Links]]:
    """Send the pins of a block's links, and those that tie each vertex to its own nets."""
    requests, count, width = inbox.rows(), len(vertices.flags), plan.per_vertex
    first, codes = factorize_pairs(requests.position, requests.key)
    loads = np.pad(vertex_loads(vertices, anchored), [(0, len(first)), (0, 0)])
    loads[count:, 1] = sum_by(codes, requests.edges, len(first))

    ids = ids_of(block.number, block.blocks, len(loads))
    vertex_nets, links = np.repeat(ids[:count], width), ids[count:]
    hubs, keys, roles = requests.position[first], requests.key[first], plan.roles.ravel()
    pinned, side = (keys >> ID_BITS & 1).astype(bool), keys >> (ID_BITS + 1)
    pins = plan.send_pins(
        np.concatenate([vertex_nets, links, links[pinned]]),
        np.concatenate([vertex_nets, ids[hubs], keys[pinned] & ID_MASK]),
        np.concatenate([np.tile(np.arange(width), count), roles[side], roles[side[pinned] ^ 1]]),
    )
    return *pins, Kept(Values(loads)), Kept(Links(hubs, codes, inbox.bounds))


def _build(
    plan: _Nets,
    vertices: Vertices,
    loads: Values,
    by_hypernode: Received[Arcs],
    by_net: Received[Arcs],
) -> tuple[Kept[Csr], Kept[Csr], Summed[np.ndarray]]:
    weightless = np.zeros((len(vertices.flags) * plan.per_vertex, 1), np.int8)
    nets = build_block(by_net, weightless, plan.blocks)
    return Kept(nets), *as_level(build_block(by_hypernode, loads.value, plan.blocks))
