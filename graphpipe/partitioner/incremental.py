"""Start from an earlier run's owners, and move a vertex only where that clearly pays."""

from dataclasses import dataclass

import numpy as np

from graphpipe.arrays.compiled import derive, hashed
from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks.exchange import Kept
from graphpipe.blocks.packed import PackedGraph, Vertices, dense_id, hash_part
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.multilevel import label_propagation
from graphpipe.partitioner.owners import Owners
from graphpipe.partitioner.refinement.hypergraph import Fixing
from graphpipe.partitioner.refinement.messages import Homes, refine_messages
from graphpipe.partitioner.state import Assignment, Parts

_TURNS = 16
"""One in so many settled vertices and links may move in a night."""
_NEIGHBOURS = 256
"""They take their turns in runs of so many global ids, which go cluster by cluster."""
_CLEARLY_FEWER = 0.97
"""The share of the messages below which a fresh cut is worth moving most vertices."""


@dataclass(frozen=True)
class Start:
    """The run to start from."""

    offsets: list[np.ndarray]
    """Of each node type."""
    has_links: bool = False
    """The edges know where they were held."""
    turn: int | None = None
    """If few edges have changed, a number that differs from night to night. Most then stay put."""
    is_stale: bool = False
    """So much has changed since a fresh cut that one may well be better."""


@scoped
def carry_over(runner: Runner, graph: PackedGraph, goal: Goal, start: Start) -> Owners:
    if start.is_stale:
        with runner.again("afresh"):
            fresh = runner.checkpoint("cut", lambda: _afresh(runner, graph, goal), Owners)
    runner.report("refining the previous run's parts", 0)
    assignment, parts = runner.run(_start, graph.vertices.each, start.offsets, goal.parts)
    owners = None
    if start.turn is not None and max(goal.totals[:2]) > goal.driver_edges:
        seed = derive(goal.seed, start.turn)
        fixing = Fixing(runner.run(_fix, graph.vertices.each, parts.each, seed), _TURNS, seed)
        owners = refine_messages(runner, graph, assignment, goal, Homes(parts, True, fixing))
    if owners is None or owners.overload:
        owners = refine_messages(runner, graph, assignment, goal, Homes(parts, start.has_links))
    if start.is_stale and fresh.overload <= owners.overload:
        return fresh if min(fresh.messages) < _CLEARLY_FEWER * min(owners.messages) else owners
    return owners


@scoped
def _afresh(runner: Runner, graph: PackedGraph, goal: Goal) -> Owners:
    """With no hubs it is refined on messages too, as the parts are that it is compared with."""
    owners = label_propagation(runner, graph, goal)
    return owners if owners.messages else refine_messages(runner, graph, owners.assignment, goal)


def _fix(vertices: Vertices, homes: Parts, seed: int) -> Kept[Values]:
    assert vertices.earlier is not None
    assert vertices.is_stirred is not None
    has_turn = hashed(vertices.earlier // _NEIGHBOURS, seed) % _TURNS == 0
    return Kept(Values(np.where(has_turn | vertices.is_stirred, -1, homes.part).astype(np.int16)))


def starting_parts(offsets: np.ndarray, parts: int, global_ids: np.ndarray) -> np.ndarray:
    """Return the part in which each vertex of the earlier run starts.

    For another number of parts, each keeps the first of its vertices up to its new share, and
    the rest fill up the others. Global ids run cluster by cluster, so neighbours stay together.
    """
    old = np.searchsorted(offsets, global_ids, side="right") - 1
    if len(offsets) - 1 == parts:
        return old
    held, shares = np.zeros((2, max(parts, len(offsets) - 1)), np.int64)
    held[: len(offsets) - 1], shares[:parts] = np.diff(offsets), -(-offsets[-1] // parts)
    kept = np.minimum(held, shares)
    beyond = global_ids - offsets[old] - kept[old]
    queue = offsets_of(held - kept)[old] + beyond
    return np.where(beyond < 0, old, np.searchsorted(offsets_of(shares - kept), queue, "right") - 1)


def _start(
    vertices: Vertices, earlier: list[np.ndarray], parts: int
) -> tuple[Kept[Assignment], Kept[Parts]]:
    """A new vertex starts anywhere, and comes last in its part. It has no home to migrate from."""
    assert vertices.earlier is not None
    part, home = hash_part(vertices.handle), np.full(len(vertices.handle), -1, np.int16)
    for node_type, offsets in enumerate(earlier):
        known = np.flatnonzero((vertices.type == node_type) & (vertices.earlier >= 0))
        part[known] = starting_parts(offsets, parts, vertices.earlier[known])
        stays = known[part[known] == np.searchsorted(offsets, vertices.earlier[known], "right") - 1]
        home[stays] = part[stays]
    last = max(offsets[-1] for offsets in earlier) + dense_id(vertices.handle)
    place = np.where(vertices.earlier < 0, last, vertices.earlier)
    return Kept(Assignment(part.astype(np.int16), place)), Kept(Parts(home))
