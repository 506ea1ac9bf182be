"""The hypergraph whose connectivity is the number of messages.

A *mover* is a vertex with the edges that must stay with it, or a *link*: all the edges of one
type from one hub to another, which may go anywhere. A *net* is a vertex in one role, such as
a source of one edge type. Its pins are the vertex itself and the movers that store its edges
in that role. A net with pins in `n` parts costs `n - 1` messages.
"""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import factorize_pairs, runs, sum_by
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import PackedGraph, dense_id, ids_of, locate
from graphpipe.blocks.runners import Runner
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.partitioner.finest import sampled
from graphpipe.partitioner.hubs import goes_with_column, is_link
from graphpipe.partitioner.level import Level, save_block, send_arcs

_MAX_ROLES = 4
"""A node type with more roles shares nets among them, and its messages are underestimated."""


@dataclass(frozen=True)
class Hypergraph:
    movers: Level
    """Rows are a block's vertices and then its links. Ghosts are nets."""
    nets: Dataset
    """The transpose, so each side's `send` lists serve the other's ghosts."""
    links: Dataset
    """Mail from chunks to the block of each link's smaller hub."""
    asked: Dataset
    """Per chunk: the `home` of each link that it sent, and each of its link edges' `code`."""

    def drop(self) -> None:
        drop(self.movers.data, self.nets, self.links, self.asked)


@dataclass(frozen=True)
class _Build:
    graph: PackedGraph
    roles: np.ndarray
    """The role of the rows and of the columns of each edge type."""
    stored: Dataset
    links: Dataset
    asked: Dataset
    by_mover: tuple[Dataset, Dataset]
    """Pins from chunks, and from blocks. So is `by_net`."""
    by_net: tuple[Dataset, Dataset]

    @property
    def width(self) -> int:
        return int(self.roles.max()) + 1

    def send_pins(
        self, stage: int, writer: int, movers: np.ndarray, ids: np.ndarray, roles: np.ndarray
    ) -> None:
        blocks = self.graph.blocks
        home, position = locate(ids, blocks)
        nets = (position * self.width + roles) * blocks + home
        send_arcs(writer, movers, nets, None, blocks, self.by_mover[stage])
        send_arcs(writer, nets, movers, None, blocks, self.by_net[stage])


def hypergraph(runner: Runner, graph: PackedGraph) -> Hypergraph:
    ends = [node_type for pair in graph.edge_ends for node_type in pair]
    roles = np.array([ends[:i].count(end) % _MAX_ROLES for i, end in enumerate(ends)])
    stored, links, asked = (runner.dataset(graph.chunks) for _ in range(3))
    pins = [(runner.dataset(graph.chunks), runner.dataset(graph.blocks)) for _ in range(2)]
    job = _Build(graph, roles.reshape(-1, 2), stored, links, asked, *pins)
    loads, movers, nets = (runner.dataset(graph.blocks) for _ in range(3))
    runner.run(_send_edges, graph.chunks, job)
    runner.run(_send_own, graph.blocks, job, loads)
    level = Level.of(movers, runner.total(_build, graph.blocks, job, loads, movers, nets))
    runner.passes += 1
    drop(stored, loads, *job.by_mover, *job.by_net)
    return Hypergraph(level, nets, links, asked)


def _send_edges(chunk: int, job: _Build) -> None:
    graph, edge_type = job.graph, job.graph.chunk_types[chunk]
    edges = graph.edges.load(chunk)
    rows, columns = edges["row"], edges["column"]
    flipped, link = goes_with_column(rows, columns), is_link(rows, columns)
    anchors = dense_id(np.where(flipped, columns, rows))
    others, pinned = dense_id(np.where(flipped, rows, columns)), sampled(graph, rows, columns)

    fixed, counts = runs(np.sort(anchors[~link]))
    home, position = locate(fixed, graph.blocks)
    job.stored.send(chunk, home, graph.blocks, position=position, edges=counts)
    keep = pinned & ~link
    job.send_pins(0, chunk, anchors[keep], others[keep], job.roles[edge_type, 1 - flipped[keep]])

    kinds = (2 * edge_type + flipped[link]) << 1 | pinned[link]
    first, codes = factorize_pairs(anchors[link], kinds << ID_BITS | others[link])
    home, position = locate(anchors[link][first], graph.blocks)
    job.asked.save(chunk, home=home, code=codes)
    key, counts = (kinds << ID_BITS | others[link])[first], np.bincount(codes, minlength=len(first))
    job.links.send(chunk, home, graph.blocks, position=position, key=key, edges=counts)


def links_of(
    number: int, links: Dataset
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
    """Return a block's mail of links, its bounds, a row for each distinct link, and each row's."""
    inbox, bounds = links.receive_grouped(number)
    return inbox, bounds, *factorize_pairs(inbox["position"], inbox["key"])


def _send_own(number: int, job: _Build, saved: Dataset) -> None:
    """Send the pins of a block's links, and those that tie each vertex to its own nets."""
    blocks, flags = job.graph.blocks, job.graph.vertices.load(number)["flags"]
    inbox, _, first, codes = links_of(number, job.links)
    count, stored = len(flags), job.stored.receive(number)
    loads = np.zeros((count + len(first), flags.shape[1]), np.int64)
    loads[:count] = flags
    loads[:count, 1] = sum_by(stored["position"], stored["edges"], count)
    loads[count:, 1] = sum_by(codes, inbox["edges"], len(first))
    saved.save(number, loads=loads)

    ids, keys = ids_of(number, blocks, len(loads)), inbox["key"][first]
    own, links = np.repeat(ids[:count], job.width), ids[count:]
    pinned, side = (keys >> ID_BITS & 1).astype(bool), keys >> (ID_BITS + 1)
    roles = job.roles.ravel()
    job.send_pins(
        1,
        number,
        np.concatenate([own, links, links[pinned]]),
        np.concatenate([own, ids[inbox["position"][first]], keys[pinned] & ID_MASK]),
        np.concatenate(
            [np.tile(np.arange(job.width), count), roles[side], roles[side[pinned] ^ 1]]
        ),
    )


def _build(number: int, job: _Build, loads: Dataset, movers: Dataset, nets: Dataset) -> np.ndarray:
    count = len(job.graph.vertices.load(number)["flags"]) * job.width
    save_block(number, nets, job.by_net, np.zeros((count, 1), np.int8))
    return save_block(number, movers, job.by_mover, loads.load(number)["loads"])
