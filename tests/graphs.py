"""Small graphs, packed without Spark, and an independent count of what a partition costs."""

import itertools
from typing import NamedTuple

import numpy as np

from graphpipe.blocks import packed
from graphpipe.blocks.runners import InProcessRunner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hubs import automatic_hub_degree, goes_with_column, is_link
from graphpipe.partitioner.methods import find_owners


def both_ways(src, dst):
    return np.concatenate([src, dst]), np.concatenate([dst, src])


def pairs(edges):
    return both_ways(*np.array(list(edges), np.int64).reshape(-1, 2).T)


def clique(vertices):
    return list(itertools.combinations(vertices, 2))


def ring(count):
    return both_ways(np.arange(count), (np.arange(count) + 1) % count)


def communities(count=3000, edges=30_000, size=100, seed=0):
    """Return a directed graph with communities, a few hubs, repeats and self-loops."""
    rng = np.random.default_rng(seed)
    src = rng.integers(count, size=edges)
    near = np.minimum(src // size * size + rng.integers(size, size=edges), count - 1)
    popular = (count ** rng.random(edges)).astype(np.int64) * 7919 % count
    shuffle = rng.permutation(count)
    return shuffle[src], shuffle[np.where(rng.random(edges) < 0.85, near, popular)]


def pack(
    runner,
    src,
    dst,
    count,
    parts,
    hub_degree="auto",
    block_size=packed.BLOCK_SIZE,
    flags=(),
    earlier=None,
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
    vertices = runner.dataset(packed.block_count(2 * len(src), count, block_size))
    for block in range(vertices.writers):
        own = slice(block, None, vertices.writers)
        types = np.zeros(len(handles[own]), np.int8)
        known = {} if earlier is None else {"earlier": earlier[own]}
        vertices.save(block, handle=handles[own], type=types, flags=counted[own], **known)
    edges = runner.dataset(vertices.writers + 1)
    for chunk, own in enumerate(np.array_split(np.arange(len(src)), edges.writers)):
        edges.save(chunk, row=handles[dst[own]], column=handles[src[own]])
    types = [0] * edges.writers
    return packed.PackedGraph(
        vertices, edges, types, [(0, 0)], [count], [len(src)], [0], block_size
    )


def by_vertex(dataset, name):
    blocks = [dataset.load(block)[name] for block in range(dataset.writers)]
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
    offsets=None,
    **packing,
):
    """Return the packed graph and its owners."""
    runner = runner or InProcessRunner()
    graph = pack(runner, src, dst, count, parts, **packing)
    totals = (count, len(src), *(int(flag.sum()) for flag in packing.get("flags", ())))
    split = packing.get("hub_degree") != "off"
    goal = Goal(parts, totals, (True,) * len(totals), 0.05, split, driver_edges, 0)
    return graph, find_owners(runner, graph, goal, method, lambda _: None, offsets)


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


def _judged(src, dst, parts, graph, owners):
    owner = by_vertex(owners.assignment, "part").astype(np.int64)
    handles = by_vertex(graph.vertices, "handle")
    stored = np.where(goes_with_column(handles[dst], handles[src]), owner[src], owner[dst])
    if owners.links:
        placed = [owners.links.load(chunk)["part"] for chunk in range(graph.chunks)]
        stored[is_link(handles[dst], handles[src])] = np.concatenate(placed)
    return owner, costs(src, dst, owner, stored, parts)


class Night(NamedTuple):
    owner: np.ndarray
    costs: dict
    place: np.ndarray
    passes: int


def night(src, dst, count, parts, previous=None):
    """Partition with a tenth of the edges on the driver, from a `previous` night if given."""
    runner, start = InProcessRunner(), {}
    if previous:
        earlier = np.full(count, -1)
        earlier[np.lexsort((previous.place, previous.owner))] = np.arange(len(previous.owner))
        start = {"earlier": earlier, "offsets": [np.cumsum([0, *np.bincount(previous.owner)])]}
    graph, owners = solve(src, dst, count, parts, runner, len(src) // 10, **start)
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
