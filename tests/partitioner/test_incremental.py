import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import in_process
from graphpipe.partitioner.incremental import Start, starting_parts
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


def test_a_cut_for_sampling_is_drawn_across_less_and_is_kept_from_night_to_night(datasets):
    edges = pq.read_table(datasets / "cora/edges.parquet")
    ids, ends = np.unique([edges["src"], edges["dst"]], return_inverse=True)
    src, dst = in_process.both_ways(*ends.reshape(2, -1))
    graph, chances = (src, dst, len(ids)), np.minimum(10 / np.bincount(dst), 1)[dst]
    usual, first = (in_process.night(*graph, 8, for_sampling=own) for own in (False, True))
    assert chances @ (first.owner[src] != first.owner[dst]) < chances @ (
        usual.owner[src] != usual.owner[dst]
    )
    assert max(first.costs["vertex_imbalance"], first.costs["edge_imbalance"]) <= 1.05
    assert (
        in_process.night(*graph, 8, first, for_sampling=True).owner == first.owner
    ).mean() > 0.99


def started_from(owner, count):
    earlier = np.full(count, -1)
    earlier[np.argsort(owner, kind="stable")] = np.arange(len(owner))
    return earlier, [np.cumsum([0, *np.bincount(owner)])]


def test_with_most_of_the_graph_fixed_messages_are_still_exact():
    (src, dst), rng = graphs.communities(20_000, 200_000), np.random.default_rng(0)
    dst[::5] = rng.integers(40, size=len(dst[::5]))
    owner, stored = in_process.placement(src, dst, *in_process.solve(src, dst, 20_000, 8))
    new = np.arange(20_000, 20_200)
    src, dst = np.r_[src, new, 1, 2], np.r_[dst, rng.integers(40, 20_000, 200), 3, 4]
    earlier, offsets = started_from(owner, 20_200)
    packing = {"earlier": earlier, "held": np.r_[stored, [-1] * 202].astype(np.int16)}
    start = Start(offsets, has_links=True, turn=1)
    graph, owners = in_process.solve(
        src, dst, 20_200, 8, None, 1000, start=start, block_size=100_000, **packing
    )
    now, placed = in_process.placement(src, dst, graph, owners)
    costs = in_process.costs(src, dst, now, placed, 8)
    assert costs["messages"] in owners.messages[2:]
    assert max(costs["vertex_imbalance"], costs["edge_imbalance"]) <= 1.05
    assert (now[:20_000] != owner).mean() < 0.02
    assert (now[new] == now[dst[-202:-2]]).mean() > 0.7


@pytest.mark.parametrize("hub_degree", ["auto", "off"])
def test_a_stale_start_gives_way_only_to_a_clearly_better_cut(hub_degree):
    src, dst = graphs.communities()

    def after(owner):
        earlier, offsets = started_from(owner, 3000)
        options = {"earlier": earlier, "hub_degree": hub_degree}
        return in_process.outcome(src, dst, 3000, 8, start=Start(offsets, is_stale=True), **options)

    good, fresh = in_process.outcome(src, dst, 3000, 8, hub_degree=hub_degree)
    assert (after((good + 1) % 8)[0] == (good + 1) % 8).mean() > 0.9
    scattered = np.random.default_rng(0).permutation(3000) % 8
    assert after(scattered)[1]["messages"] <= 1.03 * fresh["messages"]
