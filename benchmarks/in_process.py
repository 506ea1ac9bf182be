"""Partition a graph in this process, without Spark, and count independently what that costs."""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import factorize
from graphpipe.blocks import packed
from graphpipe.blocks.records import take
from graphpipe.blocks.runner import Runner
from graphpipe.limits import BLOCK_EDGES
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hubs import automatic_hub_degree, goes_with_column, is_link
from graphpipe.partitioner.incremental import Start
from graphpipe.partitioner.methods import find_owners


def both_ways(src, dst):
    return np.concatenate([src, dst]), np.concatenate([dst, src])


def pack(
    runner,
    src,
    dst,
    count,
    parts,
    hub_degree="auto",
    block_size=2 * BLOCK_EDGES,
    flags=(),
    earlier=None,
    carried=None,
    held=None,
):
    """Pack a graph over the dense ids `0..count-1`, with targets as rows."""
    rows = np.bincount(dst, minlength=count)
    if hub_degree == "auto":
        hub_degree = automatic_hub_degree(*np.unique(rows, return_counts=True))
    hubs = rows > hub_degree if hub_degree != "off" else np.zeros(count, bool)
    degree = np.maximum(rows + np.bincount(src, minlength=count), 1)
    classes = (packed.CLASSES_PER_DOUBLING * np.log2(degree)).astype(np.int64)
    hashed = np.random.default_rng(0).integers(parts, size=count)
    handles = np.arange(count) | hashed << 40 | classes << 55 | hubs.astype(np.int64) << 62
    counted = np.column_stack([np.ones(count), np.zeros(count), *flags]).astype(np.int8)
    blocks, types = packed.block_count(2 * len(src), count, block_size), np.zeros(count, np.int8)
    whole = packed.Vertices(
        handles, types, counted, earlier=earlier, is_stirred=np.zeros(count, bool)
    )
    vertices = runner.scatter([take(whole, slice(block, None, blocks)) for block in range(blocks)])
    chunks = np.array_split(np.arange(len(src)), blocks + 1)
    edges, ends = [], []
    for some in (take(packed.Edges(dst, src, carried, held), chunk) for chunk in chunks):
        (row_ids, row), (column_ids, column) = factorize(some.row), factorize(some.column)
        edges.append(some._replace(row=row, column=column))
        ends.append(packed.Ends(handles[row_ids], handles[column_ids]))
    sizes = [0] * len(chunks), [(0, 0)], [count], [len(src)], [0], block_size
    return packed.PackedGraph(vertices, runner.scatter(edges), runner.scatter(ends), *sizes)


def by_vertex(data, name):
    blocks = [getattr(record, name) for record in Runner().gather(data)]
    values = np.empty(sum(map(len, blocks)), blocks[0].dtype)
    for block, own in enumerate(blocks):
        values[block :: len(blocks)] = own
    return values


def solve(
    src,
    dst,
    count,
    parts,
    runner=None,
    driver_edges=10**6,
    method="label-propagation",
    start=None,
    for_sampling=False,
    **packing,
):
    """Return the packed graph and its owners."""
    runner = runner or Runner()
    graph = pack(runner, src, dst, count, parts, **packing)
    totals = (count, len(src), *(int(flag.sum()) for flag in packing.get("flags", ())))
    split = packing.get("hub_degree") != "off"
    goal = Goal(
        parts,
        totals,
        (True,) * len(totals),
        0.05,
        split,
        driver_edges,
        0,
        for_sampling=for_sampling,
    )
    return graph, find_owners(runner, graph, goal, method, start)


def costs(src, dst, owner, stored, parts):
    """Count the metrics by their definitions, given the part that stores each edge."""
    messages = sum(
        len(np.unique((end * parts + stored)[owner[end] != stored])) for end in (src, dst)
    )
    return {
        "cut_edges": int((owner[src] != owner[dst]).sum()),
        "messages": messages,
        "vertex_imbalance": np.bincount(owner).max() * parts / len(owner),
        "edge_imbalance": np.bincount(stored).max() * parts / len(stored) if len(src) else 1.0,
    }


def outcome(src, dst, count, parts, **options):
    """Partition a graph, and return its owners and its costs."""
    return _judged(src, dst, parts, *solve(src, dst, count, parts, **options))


def placement(src, dst, graph, owners):
    """Return each vertex's owner, and the part that stores each edge."""
    owner = by_vertex(owners.assignment, "part").astype(np.int64)
    handles = by_vertex(graph.vertices, "handle")
    stored = np.where(goes_with_column(handles[dst], handles[src]), owner[src], owner[dst])
    if owners.links:
        placed = [links.part for links in Runner().gather(owners.links)]
        stored[is_link(handles[dst], handles[src])] = np.concatenate(placed)
    return owner, stored


def _judged(src, dst, parts, graph, owners):
    owner, stored = placement(src, dst, graph, owners)
    return owner, costs(src, dst, owner, stored, parts)


class Night(NamedTuple):
    owner: np.ndarray
    costs: dict
    place: np.ndarray
    passes: int


def night(src, dst, count, parts, previous=None, **options):
    """Partition with a tenth of the edges on the driver, from a `previous` night if given."""
    runner, start = Runner(), {}
    if previous:
        earlier = np.full(count, -1)
        earlier[np.lexsort((previous.place, previous.owner))] = np.arange(len(previous.owner))
        start = {"earlier": earlier, "start": Start([np.cumsum([0, *np.bincount(previous.owner)])])}
    graph, owners = solve(src, dst, count, parts, runner, len(src) // 10, **start, **options)
    place = by_vertex(owners.assignment, "place")
    return Night(*_judged(src, dst, parts, graph, owners), place, runner.passes)


def changed(src, dst, count, rng):
    """Replace 1% of the edges by random ones, and add 1% new vertices with two edges each."""
    kept = rng.permutation(len(src))[len(src) // 100 :]
    new = np.arange(count, count + count // 100)
    random = rng.integers(count, size=(2, len(src) - len(kept)))
    ends = rng.integers(count, size=(2, len(new)))
    src = np.concatenate([src[kept], random[0], new, ends[0]])
    return src, np.concatenate([dst[kept], random[1], ends[1], new]), count + len(new)
