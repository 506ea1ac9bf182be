"""The hypergraph whose connectivity is the number of messages.

A *hypernode* is a vertex with the edges that must stay with it, or a *link*: all the edges of one
type from one hub to another, which may go anywhere. A *net* is a vertex in one role, such as
a source of one edge type. Its pins are the vertex itself and the hypernodes that store its edges
in that role. A net with pins in `n` parts costs `n - 1` messages.

Some hypernodes may be *fixed* in their parts. They keep their loads and have no pins, and a net
only lists the parts that they hold it in. So a round costs little more than what may move.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import distinct, factorize_pairs, sum_by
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
from graphpipe.blocks.lookup import Asked, EndValues, look_up
from graphpipe.blocks.packed import Chunk, Edges, PackedGraph, Vertices, dense_id, ids_of, locate
from graphpipe.blocks.records import Values, take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK
from graphpipe.partitioner.finest import Anchored, send_anchors, vertex_loads
from graphpipe.partitioner.kernels.edges import as_pins, without_fixed
from graphpipe.partitioner.level import Arcs, Csr, Level, as_level, build_block, send_arcs

_MAX_ROLES = 4
"""A node type with more roles shares nets among them, and its messages are underestimated."""
_STAYS = 1 << 50
"""Above a part, the key of a hub's links that are fixed there."""


class Links(NamedTuple):
    """Those of one block, which is that of their smaller hubs."""

    hub: np.ndarray
    """The position of each link's smaller hub."""
    code: np.ndarray
    """Which link each of the chunks' requests was for."""
    bounds: np.ndarray
    """Of those requests, by chunk."""
    held: np.ndarray | None = None
    """Where each link was in the previous run, or -1."""


class Ties(NamedTuple):
    """What a block knows of its nets beside their pins."""

    own_nets: np.ndarray
    """Where each vertex's nets start among the hypernodes' ghosts."""
    counts: np.ndarray
    parts: np.ndarray
    """By net: the parts in which it has fixed pins. Both are empty if nothing is fixed."""


@dataclass(frozen=True)
class Fixing:
    parts: Blocks[Values]
    """Of the vertices, or -1 for one that may move."""
    turns: int
    """One in so many links may move."""
    seed: int


@dataclass(frozen=True)
class Hypergraph:
    hypernodes: Level
    """Rows are a block's vertices and then its links. Ghosts are nets."""
    nets: Blocks[Csr]
    """The transpose, so each side's `send` lists serve the other's ghosts."""
    ties: Blocks[Ties]
    links: Blocks[Links]
    asked: Blocks[Asked]
    """Per chunk, about its edges that belong to links."""


class _LinkRequests(NamedTuple):
    position: np.ndarray
    """Of the smaller hub."""
    key: np.ndarray
    """From the top: the edge type, the smaller hub's side, whether it is pinned, the other hub."""
    edges: np.ndarray
    held: np.ndarray | None = None


class _FixedPins(NamedTuple):
    net: np.ndarray
    """Its position."""
    part: np.ndarray


class _FixedEnds(NamedTuple):
    parts: EndValues
    turns: int
    seed: int


class _Nets(NamedTuple):
    """How nets are numbered."""

    roles: np.ndarray
    """The role of the rows and of the columns of each edge type."""
    blocks: int

    @property
    def per_vertex(self) -> int:
        return int(self.roles.max()) + 1

    def of(self, ids: np.ndarray, roles: np.ndarray) -> np.ndarray:
        nets = ids // self.blocks
        nets *= self.per_vertex - 1
        nets += roles
        nets *= self.blocks
        nets += ids  # So a net lies in its vertex's block, at `position * per_vertex + role`.
        return nets

    def send_pins(
        self, hypernodes: np.ndarray, ids: np.ndarray, roles: np.ndarray
    ) -> tuple[Sent[Arcs], Sent[Arcs]]:
        """Send pins to their hypernodes' blocks, and to their nets'."""
        nets = self.of(ids, roles)
        by_hypernode = send_arcs(hypernodes, nets, None, self.blocks)
        return by_hypernode, send_arcs(nets, hypernodes, None, self.blocks)


def net_roles(graph: PackedGraph) -> np.ndarray:
    """Return the role of the rows and of the columns of each edge type."""
    ends = [node_type for pair in graph.edge_ends for node_type in pair]
    return np.reshape([ends[:i].count(end) % _MAX_ROLES for i, end in enumerate(ends)], (-1, 2))


@scoped
def hypergraph(
    runner: Runner, graph: PackedGraph, held: bool = False, fixing: Fixing | None = None
) -> Hypergraph:
    """Say if links start where they were `held`. A `fixing` needs that."""
    plan, vertices = _Nets(net_roles(graph), graph.blocks), graph.vertices.each
    chunk = Chunk(graph.edges.only("row", "column", *["held"] * held), graph.ends.each)
    at_ends = None
    if fixing:
        at_ends = _FixedEnds(look_up(runner, graph, fixing.parts).each, fixing.turns, fixing.seed)
    by_hypernode, by_net, anchored, requests, asked, fixed_pins = runner.run(
        _send_edges, chunk, one_each(graph.chunk_types), plan, graph.block_size, held, at_ends
    )
    fixed = fixing.parts.each if fixing else None
    vertices_by_hypernode, vertices_by_net, loads, links = runner.run(
        _send_own, HERE, plan, vertices, fixed, anchored.each, requests.each
    )
    runner.free(anchored, requests)
    pins = (by_hypernode + vertices_by_hypernode).each, (by_net + vertices_by_net).each
    nets, hypernodes, sizes, ties = runner.run(
        _build, HERE, plan, vertices, loads.each, pins, fixed, fixed_pins.each
    )
    runner.passes += 1
    return Hypergraph(Level.of((hypernodes, sizes)), nets, ties, links, asked)


class _Movable(NamedTuple):
    """What is left of a chunk without the edges that stay with fixed vertices."""

    chunk: Chunk
    stays: np.ndarray | None = None
    """The part of each link that is fixed, or -1."""
    anchored: tuple[np.ndarray, np.ndarray] = (np.zeros(0, np.int64),) * 2
    """The fixed vertices that have edges, and how many."""
    pins: tuple[np.ndarray, np.ndarray] = np.zeros(0, np.int64), np.zeros(0, np.int16)
    """The nets and the parts of the fixed pins."""


def _movable(chunk: Chunk, roles: np.ndarray, plan: _Nets, fixed: _FixedEnds) -> _Movable:
    (edges, ends), first_column = chunk, len(chunk.handles.row)
    assert edges.held is not None
    handles, parts = np.concatenate(ends), np.concatenate(fixed.parts.of(ends))
    rest, stays, anchored, pinned, pin_parts = without_fixed(
        edges.row, edges.column + first_column, edges.held, handles, parts, fixed.turns, fixed.seed
    )
    ids, anchors = dense_id(handles), np.flatnonzero(anchored)
    nets = plan.of(ids.take(pinned), roles.take(pinned >= first_column))
    left = Chunk(take(Edges(edges.row, edges.column, held=edges.held), rest), ends)
    return _Movable(left, stays, (ids[anchors], anchored[anchors]), (nets, pin_parts))


def _send_edges(
    whole: Chunk,
    edge_type: int,
    plan: _Nets,
    block_size: int,
    held: bool,
    fixed: _FixedEnds | None,
) -> tuple[
    Sent[Arcs], Sent[Arcs], Sent[Anchored], Sent[_LinkRequests], Kept[Asked], Sent[_FixedPins]
]:
    chunk, stays, more, (nets, net_parts) = (
        _movable(whole, plan.roles[edge_type], plan, fixed) if fixed else _Movable(whole)
    )
    anchors, others, flipped, link, pinned = as_pins(*chunk.by_edge(), block_size)
    mask, roles = pinned & ~link, plan.roles[edge_type, ::-1].astype(np.int8)
    pins = plan.send_pins(anchors[mask], others[mask], roles.take(flipped[mask].view(np.int8)))

    keys = ((2 * edge_type + flipped[link]) << 1 | pinned[link]) << ID_BITS | others[link]
    if stays is not None:
        keys = np.where(stays[link] < 0, keys, _STAYS + stays[link].astype(np.int64))
    first, codes = factorize_pairs(anchors[link], keys)
    home, position = locate(anchors[link][first], plan.blocks)
    starts = chunk.edges.held[link] if held and chunk.edges.held is not None else None
    counts = np.bincount(codes, minlength=len(first))
    requests = _LinkRequests(position, keys[first], counts, _highest(codes, starts, len(first)))
    net_home, net_position = locate(nets, plan.blocks)
    return (
        *pins,
        send_anchors(anchors[~link], plan.blocks, more),
        send(home, plan.blocks, requests),
        Kept(Asked(home, codes)),
        send(net_home, plan.blocks, _FixedPins(net_position, net_parts)),
    )


def _highest(codes: np.ndarray, parts: np.ndarray | None, count: int) -> np.ndarray | None:
    if parts is None:
        return None
    np.maximum.at(highest := np.full(count, -1, np.int16), codes, parts)
    return highest


def _send_own(
    block: Block,
    plan: _Nets,
    vertices: Vertices,
    fixed: Values | None,
    anchored: Received[Anchored],
    inbox: Received[_LinkRequests],
) -> tuple[Sent[Arcs], Sent[Arcs], Kept[Values], Kept[Links]]:
    """Send the pins of a block's links, and those that tie each vertex to its own nets."""
    requests, count, width = inbox.rows(), len(vertices.flags), plan.per_vertex
    first, codes = factorize_pairs(requests.position, requests.key)
    loads = np.pad(vertex_loads(vertices, anchored), [(0, len(first)), (0, 0)])
    loads[count:, 1] = sum_by(codes, requests.edges, len(first))

    ids, hubs = ids_of(block.number, block.blocks, len(loads)), requests.position[first]
    free, roles = ids[:count][fixed.value < 0] if fixed else ids[:count], plan.roles.ravel()
    moving = np.flatnonzero(requests.key[first] < _STAYS)
    vertex_nets, links, keys = (
        np.repeat(free, width),
        ids[count + moving],
        requests.key[first[moving]],
    )
    pinned, side = (keys >> ID_BITS & 1).astype(bool), keys >> (ID_BITS + 1)
    pins = plan.send_pins(
        np.concatenate([vertex_nets, links, links[pinned]]),
        np.concatenate([vertex_nets, ids[hubs[moving]], keys[pinned] & ID_MASK]),
        np.concatenate(
            [np.tile(np.arange(width), len(free)), roles[side], roles[side[pinned] ^ 1]]
        ),
    )
    held = _highest(codes, requests.held, len(first))
    return *pins, Kept(Values(loads)), Kept(Links(hubs, codes, inbox.bounds, held))


def _build(
    block: Block,
    plan: _Nets,
    vertices: Vertices,
    loads: Values,
    pins: tuple[Received[Arcs], Received[Arcs]],
    fixed: Values | None,
    fixed_pins: Received[_FixedPins],
) -> tuple[Kept[Csr], Kept[Csr], Summed[np.ndarray], Kept[Ties]]:
    count, width = len(vertices.flags), plan.per_vertex
    nets = build_block(pins[1], np.zeros((count * width, 1), np.int8), plan.blocks)
    hypernodes = build_block(pins[0], loads.value, plan.blocks)
    start, stop = np.searchsorted(hypernodes.ghosts % plan.blocks, [block.number, block.number + 1])
    firsts = np.arange(count) * width * plan.blocks + block.number
    own_nets = (start + np.searchsorted(hypernodes.ghosts[start:stop], firsts)).astype(np.int32)
    keys = np.zeros(0, np.int64)
    if fixed:
        owners, (net, part) = np.repeat(fixed.value, width), fixed_pins.rows()
        own = np.flatnonzero(owners >= 0)
        keys = distinct(np.concatenate([own << PART_BITS | owners[own], net << PART_BITS | part]))
    counts = np.bincount(keys >> PART_BITS, minlength=count * width if fixed else 0)
    ties = Ties(own_nets, counts.astype(np.int16), (keys & PART_MASK).astype(np.int16))
    return Kept(nets), *as_level(hypernodes), Kept(ties)
