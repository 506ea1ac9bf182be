import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import in_process
from graphpipe.partitioner.incremental import starting_parts
from tests import graphs


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8).filter(any), st.integers(1, 8))
def test_another_number_of_parts_moves_only_what_must_move(sizes, parts):
    old = np.repeat(np.arange(len(sizes)), sizes)
    new = starting_parts(np.cumsum([0, *sizes]), parts, np.arange(len(old)))
    share = len(old) if parts == len(sizes) else -(-len(old) // parts)
    assert set(new) <= set(range(parts))
    assert np.bincount(new).max() <= share
    assert (new == old).sum() == np.minimum(sizes[:parts], share).sum()


def test_a_small_change_moves_few_vertices_and_costs_little(datasets):
    edges = pq.read_table(datasets / "email-Enron/edges.parquet")
    ids, ends = np.unique([edges["src"], edges["dst"]], return_inverse=True)
    graph = *ends.reshape(2, -1), len(ids)
    first = in_process.night(*graph, 8)
    graph = in_process.changed(*graph, np.random.default_rng(0))
    fresh, carried = in_process.night(*graph, 8), in_process.night(*graph, 8, first)
    assert (carried.owner[: len(ids)] != first.owner).mean() < 0.05
    assert carried.costs["messages"] <= 1.05 * fresh.costs["messages"]
    assert max(carried.costs["vertex_imbalance"], carried.costs["edge_imbalance"]) <= 1.05
    assert carried.passes <= fresh.passes / 2


@pytest.mark.parametrize("parts", [7, 9])
def test_most_vertices_keep_their_part_among_more_or_fewer(parts):
    graph = *graphs.communities(), 3000
    first = in_process.night(*graph, 8)
    fresh, carried = in_process.night(*graph, parts), in_process.night(*graph, parts, first)
    assert (carried.owner != first.owner).mean() < 0.25
    assert carried.costs["messages"] <= 1.5 * fresh.costs["messages"]
    assert max(carried.costs["vertex_imbalance"], carried.costs["edge_imbalance"]) <= 1.05
