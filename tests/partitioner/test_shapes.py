"""Graphs whose answers are known by hand."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import in_process
from benchmarks.in_process import outcome
from graphpipe.format.metrics import imbalance
from graphpipe.partitioner.hubs import automatic_hub_degree
from tests import graphs
from tests.graphs import clique, pairs

DISTRIBUTED = {"block_size": 20_000, "driver_edges": 2000}


@pytest.mark.parametrize("options", [{}, {"block_size": 1000, "driver_edges": 100}])
def test_a_ring_of_cliques_gets_one_clique_a_part(options):
    inside = [edge for c in range(8) for edge in clique(range(10 * c, 10 * c + 10))]
    src, dst = pairs(inside + [(10 * c, (10 * c + 11) % 80) for c in range(8)])
    owner, costs = outcome(src, dst, 80, 8, **options)
    assert (owner.reshape(8, 10) == owner[::10, None]).all()
    assert (costs["cut_edges"], costs["vertex_imbalance"]) == (16, 1)


@pytest.mark.parametrize(
    ("edges", "parts"),
    [
        (clique(range(3)), 2),
        (clique(range(3)), 3),
        (list(itertools.product(range(3), range(3, 6))), 2),
        (list(itertools.product(range(3), range(3, 6))), 5),
        (clique(range(40)), 6),
        (clique(range(40)), 32),
        ([(0, 1)], 1),
        ([(0, 1)], 2),
        ([(v, v) for v in range(9)], 4),
        ([(v, v + 1) for v in range(20_000)], 7),
        ([(2 * v, 2 * v + 1) for v in range(10_000)], 32),
    ],
    ids=lambda value: str(value if isinstance(value, int) else len(value)),
)
def test_parts_are_as_even_as_whole_vertices_allow_and_never_empty(edges, parts):
    src, dst = pairs(edges)
    count = int(src.max()) + 1
    sizes = np.bincount(outcome(src, dst, count, parts, **DISTRIBUTED)[0], minlength=parts)
    assert sizes.min() > 0
    assert sizes.max() <= max(-(-count // parts), 1.05 * count / parts)


def test_separate_pairs_are_never_cut():
    src, dst = pairs((2 * v, 2 * v + 1) for v in range(10_000))
    assert outcome(src, dst, 20_000, 8, **DISTRIBUTED)[1]["cut_edges"] == 0


def test_vertices_without_edges_are_spread_evenly():
    none = np.zeros(0, np.int64)
    assert outcome(none, none, 50_000, 8, **DISTRIBUTED)[1]["vertex_imbalance"] <= 1.05


def test_a_star_is_balanced_by_splitting_its_hub():
    leaves = np.arange(1, 100_001)
    _, costs = outcome(leaves, np.zeros_like(leaves), 100_001, 8, **DISTRIBUTED)
    assert max(costs["vertex_imbalance"], costs["edge_imbalance"]) <= 1.05
    assert costs["messages"] == 7


def test_a_thousand_parts_are_balanced():
    src, dst = graphs.communities(60_000, 400_000, size=20)
    _, costs = outcome(src, dst, 60_000, 1000, driver_edges=50_000)
    assert max(costs["vertex_imbalance"], costs["edge_imbalance"]) <= 1.05


def test_any_number_of_quantities_is_balanced():
    src, dst = graphs.ring(6000)
    flags = [np.arange(6000) < 1200, np.arange(6000) % 7 == 0]
    owner, costs = outcome(src, dst, 6000, 4, flags=flags, **DISTRIBUTED)
    assert costs["vertex_imbalance"] <= 1.05
    for flag in flags:
        assert imbalance(np.bincount(owner[flag], minlength=4)) <= 1.05


@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(0, 24), st.integers(0, 24))), st.integers(1, 25))
def test_any_graph_ends_with_every_vertex_placed_once(edges, parts):
    src, dst = np.array(edges, np.int64).reshape(-1, 2).T
    _, owners = in_process.solve(
        src, dst, 25, parts, hub_degree=2, block_size=100, driver_edges=parts
    )
    assert set(in_process.by_vertex(owners.assignment, "part")) == set(range(parts))
    assert sorted(in_process.by_vertex(owners.assignment, "place")) == list(range(25))


def test_imbalance_counts_empty_parts():
    assert imbalance(np.array([0, 12, 0, 0])) == 4.0
    assert imbalance(np.zeros(4)) == 1.0


@given(st.lists(st.integers(0, 10) | st.integers(0, 10**6), min_size=1, max_size=300))
def test_auto_marks_at_most_three_percent(degrees):
    threshold = automatic_hub_degree(*np.unique(degrees, return_counts=True))
    assert (np.array(degrees) > threshold).mean() <= 0.03
