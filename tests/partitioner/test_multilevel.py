import networkx as nx
import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from benchmarks import in_process
from graphpipe.blocks.packed import block_count, even_count
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner import multilevel
from graphpipe.partitioner.coarsening.cluster import Clustering, cluster
from graphpipe.partitioner.coarsening.contract import contract
from graphpipe.partitioner.finest import finest_level
from graphpipe.partitioner.refinement import balance
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Work
from graphpipe.storage.location import Location
from tests import graphs
from tests.runs import results_in


def matrix(level):
    entries = []
    for number, csr in enumerate(Runner().gather(level.csr)):
        rows = np.repeat(np.arange(len(csr.loads)), np.diff(csr.indptr))
        ends = rows * level.blocks + number, csr.ghosts[csr.columns]
        entries.append((*ends, csr.weights))
    rows, columns, weights = map(np.concatenate, zip(*entries, strict=True))
    return sp.csr_array((weights, (rows, columns)), shape=(level.vertices,) * 2)


def test_contraction_is_the_quotient_graph_and_respects_its_caps():
    runner, (src, dst) = Runner(), graphs.communities()
    graph = in_process.pack(runner, src, dst, 3000, 4, hub_degree="off", block_size=20_000)
    level = finest_level(runner, graph, "edges")
    job = Clustering(np.array([20, 10**6, 10**6]), seed=1, rounds=4)
    step = contract(runner, level, cluster(runner, level, job), 20_000)
    parents = in_process.by_vertex(step.parents, "parent")
    merge = sp.csr_array((np.ones(3000), (np.arange(3000), parents)))
    expected = (merge.T @ matrix(level) @ merge).toarray()
    np.fill_diagonal(expected, 0)
    assert level.blocks > 2
    assert np.array_equal(matrix(step.coarse).toarray(), expected)
    assert np.bincount(parents).max() <= 20
    assert step.coarse.vertices < 1000


def test_both_runners_give_the_same_assignment(spark, tmp_path):
    src, dst = graphs.communities()
    results = []
    for runner in (Runner(), SparkRunner(Work(spark, Location.parse(tmp_path), 1))):
        _, owners = in_process.solve(
            src, dst, 3000, 6, runner, driver_edges=3000, block_size=20_000
        )
        assert owners.assignment.count > 2
        assert runner.passes > 10
        results.append(
            [in_process.by_vertex(owners.assignment, n).tolist() for n in ("part", "place")]
        )
        results[-1].append([links.part.tolist() for links in runner.gather(owners.links)])
    assert results[0] == results[1]
    runner.work.files.settle()
    assert results_in(tmp_path) == 5  # The graph and its owners. All else is freed.


@pytest.mark.parametrize(
    "edges",
    [graphs.ring(40_000), graphs.communities(2000, 100_000, 2000), graphs.pairs([(0, 39_999)])],
    ids=["ring", "dense", "isolated"],
)
def test_the_driver_never_holds_more_than_its_limit(edges, monkeypatch):
    seen, solve = [], multilevel._solve

    def spy(runner, level, *arguments):
        seen.append(max(level.vertices, level.arcs))
        return solve(runner, level, *arguments)

    monkeypatch.setattr(multilevel, "_solve", spy)
    in_process.solve(*edges, int(edges[0].max()) + 1, 8, driver_edges=200, block_size=50_000)
    assert 0 < max(seen) <= 200


def test_many_balancers_and_a_small_driver_cost_no_quality(monkeypatch):
    src, dst = graphs.communities()
    usual = in_process.outcome(src, dst, 3000, 6)[1]
    monkeypatch.setattr(balance, "_CANDIDATES_PER_BALANCER", 100)
    costs = in_process.outcome(src, dst, 3000, 6, driver_edges=300, block_size=4000)[1]
    assert max(costs["vertex_imbalance"], costs["edge_imbalance"]) <= 1.05
    assert costs["messages"] <= 1.1 * usual["messages"]


def test_the_cut_agrees_with_networkx_and_is_near_the_planted_one():
    graph = nx.planted_partition_graph(8, 200, 0.08, 0.001, seed=1)
    src, dst = graphs.pairs(graph.edges)
    owner, costs = in_process.outcome(src, dst, 1600, 8, hub_degree="off", driver_edges=2000)
    parts = [set(np.flatnonzero(owner == part).tolist()) for part in range(8)]
    assert costs["cut_edges"] == sum(nx.cut_size(graph, part) for part in parts)
    assert costs["cut_edges"] <= 1.02 * sum(nx.cut_size(graph, p) for p in graph.graph["partition"])


def test_a_real_web_graph_stays_under_its_ceiling(datasets):
    edges = pq.read_table(datasets / "cnr-2000/edges.parquet")
    shuffle = np.random.default_rng(0).permutation(325_557)
    src, dst = (shuffle[edges[end].to_numpy()] for end in ("src", "dst"))
    _, costs = in_process.outcome(src, dst, 325_557, 32, driver_edges=300_000)
    assert max(costs["vertex_imbalance"], costs["edge_imbalance"]) <= 1.05
    assert costs["messages"] / 325_557 <= 0.06


@pytest.mark.parametrize(
    ("size", "most", "count"),
    [(0, 10, 1), (25, 10, 4), (330, 10, 64), (1000, 10, 128), (9e6, 8e6, 16), (1e8, 8e6, 32)],
)
def test_shares_fit_and_divide_among_usual_clusters(size, most, count):
    assert even_count(size, most) == count


def test_the_driver_keeps_a_level_of_any_size_in_one_block():
    assert block_count(2 * 10**9, 10**9, multilevel._ONE_BLOCK) == 1
