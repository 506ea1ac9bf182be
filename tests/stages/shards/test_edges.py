"""The compiled shard writer, on blocks so small that rows and mirror lists span pieces."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import in_process
from graphpipe.blocks.runner import Runner
from graphpipe.format.attributes import TIME, ArrayColumn, Attributes, Times
from graphpipe.limits import ID_MASK
from graphpipe.partitioner.hash_cut import hash_cut
from graphpipe.stages.shards.edges import Destination, write_edges
from graphpipe.stages.shards.numbering import number_vertices
from graphpipe.stages.shards.routing import route_edges
from graphpipe.storage.location import Location

VERTEX = st.integers(0, 2) | st.integers(0, 19)


@given(
    edges=st.lists(st.tuples(VERTEX, VERTEX), max_size=120),
    parts=st.integers(1, 6),
    hub_degree=st.sampled_from([0, 3, "off"]),
)
def test_shards_hold_every_edge_once_with_exact_figures(tmp_path_factory, edges, parts, hub_degree):
    runner, folder = Runner(), tmp_path_factory.mktemp("run")
    src, dst = np.array(edges, np.int64).reshape(-1, 2).T
    graph, owners = in_process.solve(
        src, dst, 20, parts, method="hash", hub_degree=hub_degree, block_size=40
    )
    numbering = number_vertices(runner, graph, owners.assignment, parts)
    written = write_edges(
        runner,
        graph,
        numbering,
        None,
        Destination(Location.parse(folder), ["n"], {"e": Attributes()}),
    )

    owner = in_process.by_vertex(owners.assignment, "part").astype(np.int64)
    vertex = np.argsort(in_process.by_vertex(numbering.addresses, "value") & ID_MASK)
    assert np.all(np.diff(owner[vertex]) >= 0)
    found, held, listed = [], [], []
    for part, path in enumerate(sorted(folder.iterdir())):
        indptr, indices, hub_rows, pieces = (
            np.load(path / f"edges/e/{name}.npy")
            for name in ("indptr", "indices", "hub_rows", "hub_pieces")
        )
        owned = vertex[owner[vertex] == part]
        local = np.concatenate([owned, vertex[np.load(path / "nodes/n/mirrors.npy")]])
        rows = np.repeat(np.concatenate([np.arange(len(owned)), hub_rows]), np.diff(indptr))
        assert np.all(np.diff(rows * 100 + indices) >= 0)
        assert set(range(len(owned), len(local))) <= {*rows, *indices}
        found += [(u, v, part) for u, v in zip(local[indices], local[rows], strict=True)]
        held += zip(
            local[hub_rows], [part] * len(hub_rows), np.diff(indptr)[len(owned) :], strict=True
        )
        listed += [(owned[hub], other, size) for hub, other, size in pieces]
    assert Counter(edge[:2] for edge in found) == Counter(edges)
    assert sorted(held) == sorted(listed)
    u, v, stored = np.array(found, np.int64).reshape(-1, 3).T
    costs = in_process.costs(u, v, owner, stored, parts)
    assert written.cut_edges.sum() == costs["cut_edges"]
    assert written.counts.messages.sum() == costs["messages"]
    unsplit = in_process.costs(src, dst, owner, owner[dst], parts)
    assert hash_cut(runner, graph, parts) == {
        key: unsplit[key] for key in ("cut_edges", "messages")
    }


@given(
    edges=st.lists(st.tuples(VERTEX, VERTEX, st.integers(-3, 3), st.integers(0, 2)), max_size=120),
    hub_degree=st.sampled_from([3, "off"]),
)
def test_times_order_each_row_however_the_edges_came(tmp_path_factory, edges, hub_degree):
    weight, written = ArrayColumn("w", "w", "int64"), []
    for rows, block_size in ((edges, 40), (edges[::-1], 4000)):
        runner, folder = Runner(), tmp_path_factory.mktemp("run")
        src, dst, times, weights = np.array(rows, np.int64).reshape(-1, 4).T
        options = {"method": "hash", "hub_degree": hub_degree, "block_size": block_size}
        graph, owners = in_process.solve(
            src, dst, 20, 2, carried={TIME: times, "w": weights}, **options
        )
        numbering = number_vertices(runner, graph, owners.assignment, 2)
        types = {"e": Attributes({"w": weight}, times=Times(False))}
        to = Destination(Location.parse(folder), ["n"], types)
        written.append(write_edges(runner, graph, numbering, None, to).files)
    assert written[0] == written[1]
    found = []
    for part, path in enumerate(sorted(folder.iterdir())):
        indptr, indices, times, order, weights = (
            np.load(path / f"edges/e/{name}.npy")
            for name in ("indptr", "indices", "time", "time_order", "features/w")
        )
        owned = np.arange(*numbering.offsets.first[0, part : part + 2])
        neighbours = np.concatenate([owned, np.load(path / "nodes/n/mirrors.npy")])[indices]
        rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        assert order.tolist() == np.lexsort([neighbours, times, rows]).tolist()
        found += zip(times.tolist(), weights.tolist(), strict=True)
    assert Counter(found) == Counter(edge[2:] for edge in edges)


def test_one_huge_row_and_one_repeated_edge_are_spread_over_pieces():
    runner = Runner()
    src = np.concatenate([np.arange(20_000), np.ones(20_000, int)])
    options = {"method": "hash", "hub_degree": "off", "block_size": 8000}
    graph, owners = in_process.solve(src, np.zeros_like(src), 20_000, 2, **options)
    routed = route_edges(runner, graph, number_vertices(runner, graph, owners.assignment, 2), None)
    pieces = runner.gather(routed.edges)
    assert max(len(inbox.rows().row) for inbox in pieces) < 4000
