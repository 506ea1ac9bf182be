"""Refinement on messages, and the baselines."""

import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import in_process
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner import multilevel
from graphpipe.partitioner.hubs import goes_with_column
from graphpipe.partitioner.owners import Owners
from graphpipe.partitioner.refinement import messages
from graphpipe.partitioner.refinement.hypergraph import hypergraph
from graphpipe.partitioner.refinement.pin_counts import PinCounter
from graphpipe.partitioner.state import State
from tests import graphs

VERTEX = st.integers(0, 3) | st.integers(0, 19)


@given(st.lists(st.tuples(VERTEX, VERTEX), max_size=60), st.integers(0, 4))
def test_the_hypergraph_counts_messages_and_loads_exactly(edges, hub_degree):
    runner, (src, dst) = Runner(), np.array(edges, np.int64).reshape(-1, 2).T
    graph, owners = in_process.solve(
        src, dst, 20, 4, method="hash", hub_degree=hub_degree, block_size=999
    )
    hyper = hypergraph(runner, graph)
    start = hyper.hypernodes.without_arcs, owners.assignment.each, hyper.links.each, 4
    state = State(hyper.hypernodes, *runner.run(messages._place_links, *start))
    owner = in_process.by_vertex(owners.assignment, "part").astype(np.int64)
    handles = in_process.by_vertex(graph.vertices, "handle")
    stored = np.where(goes_with_column(handles[dst], handles[src]), owner[src], owner[dst])
    assert state.loads.T.tolist() == [np.bincount(p, minlength=4).tolist() for p in (owner, stored)]
    pin_counts = PinCounter.of(runner, graph, hyper).count(runner, state)
    assert pin_counts.messages == in_process.costs(src, dst, owner, stored, 4)["messages"]
    assert pin_counts.traffic.tolist() == graphs.traffic(src, dst, stored, owner, 4)


def test_refining_on_messages_beats_the_proxy_alone(datasets, monkeypatch):
    edges = pq.read_table(datasets / "email-Enron/edges.parquet")
    ids, ends = np.unique([edges["src"], edges["dst"]], return_inverse=True)
    src, dst = ends.reshape(2, -1)
    refined = in_process.outcome(src, dst, len(ids), 8)[1]
    monkeypatch.setattr(
        multilevel, "refine_messages", lambda _, __, owners, *___, done: Owners(owners)
    )
    assert refined["messages"] < 0.9 * in_process.outcome(src, dst, len(ids), 8)[1]["messages"]
    assert max(refined["vertex_imbalance"], refined["edge_imbalance"]) <= 1.05


def test_edges_between_hubs_balance_what_whole_vertices_cannot():
    src, dst = np.array(list(itertools.product(range(3), range(3, 63)))).T
    _, costs = in_process.outcome(*in_process.both_ways(src, dst), 63, 40, hub_degree=1)
    assert costs["edge_imbalance"] == 1


def test_a_graph_that_fits_the_driver_takes_no_distributed_pass():
    runner = Runner()
    in_process.solve(*graphs.communities(), 3000, 4, runner, driver_edges=30_000)
    assert runner.passes == 0


@pytest.mark.parametrize("hub_degree", ["auto", "off"])
def test_the_baselines_are_balanced_and_rank_as_expected(hub_degree):
    src, dst = graphs.communities()
    costs = {
        method: in_process.outcome(src, dst, 3000, 6, method=method, hub_degree=hub_degree)[1]
        for method in ("hash", "greedy", "metis")
    }
    assert costs["metis"]["cut_edges"] < costs["greedy"]["cut_edges"] < costs["hash"]["cut_edges"]
    assert max(costs["metis"]["vertex_imbalance"], costs["metis"]["edge_imbalance"]) <= 1.05
    assert max(costs["greedy"]["vertex_imbalance"], costs["greedy"]["edge_imbalance"]) <= 1.15


def test_greedy_keeps_cliques_whole():
    src, dst = graphs.pairs(e for c in range(4) for e in graphs.clique(range(5 * c, 5 * c + 5)))
    assert in_process.outcome(src, dst, 20, 4, method="greedy")[1]["cut_edges"] == 0
