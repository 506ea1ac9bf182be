"""Start from an earlier run's owners, and move a vertex only where that clearly pays."""

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks.exchange import Kept
from graphpipe.blocks.packed import PackedGraph, Vertices, dense_id, hash_part
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.owners import Owners
from graphpipe.partitioner.refinement.messages import refine_messages
from graphpipe.partitioner.state import Assignment, Parts


@scoped
def carry_over(runner: Runner, graph: PackedGraph, goal: Goal, earlier: list[np.ndarray]) -> Owners:
    """`earlier` has each node type's offsets in the earlier run."""
    runner.report("refining the previous run's parts", 0)
    assignment, homes = runner.run(_start, graph.vertices.each, earlier, goal.parts)
    return refine_messages(runner, graph, assignment, goal, homes)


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
