"""Draws by time and by weight, against pandas."""

import datetime
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import graphpipe
from graphpipe import InputError
from graphpipe.sampling import memory
from graphpipe.training import LinkLoader, NeighborLoader
from tests.training.ranks import own_copies
from tests.training.stored import fields

WRITES, BUYS, LIKE = ("user", "writes", "user"), ("user", "buys", "item"), ("item", "like", "item")


def drawn(events, batch, kind):
    """Return the input's rows of a batch's edges, with the `target` that each has there."""
    (sources, targets), ids = batch.edge_index_dict[kind], batch.n_id_dict
    rows = events.edges[kind].iloc[batch.edge_attr_dict[kind][:, 0].long().numpy()]
    assert rows.src.tolist() == ids[kind[0]][sources].tolist()
    assert rows.dst.tolist() == ids[kind[2]][targets].tolist()
    return rows.assign(target=targets.numpy())


def assert_of_the_past(events, batch, fanout, last, held=()):
    for kind, frame in events.edges.items():
        rows, (sources, targets) = drawn(events, batch, kind), batch.edge_index_dict[kind]
        subgraphs = batch.batch_dict[kind[2]]
        assert torch.equal(batch.batch_dict[kind[0]][sources], subgraphs[targets])
        assert kind == LIKE or batch.edge_time_dict[kind].tolist() == rows["at"].tolist()
        expanded = sum(batch.num_sampled_nodes_dict[kind[2]][:-1])
        asked = {"dst": batch.n_id_dict[kind[2]], "limit": batch.seed_time[subgraphs]}
        asked = pd.DataFrame({n: own[:expanded].tolist() for n, own in asked.items()}, dtype=int)
        past = asked.rename_axis("target").reset_index().merge(frame[~frame.fold.isin(held)])
        past = past if kind == LIKE else past[past["at"] < past.limit]
        expected = past.sort_values(["at", "src"]).groupby("target").tail(fanout)
        pairs = list(zip(rows.target, rows.row, strict=True))
        assert len(set(pairs)) == len(pairs)
        assert set(pairs) <= set(zip(past.target, past.row, strict=True))
        compared = ["target", "at", "src"] if last and kind != LIKE else ["target"]
        assert sorted(rows[compared].values.tolist()) == sorted(expected[compared].values.tolist())


@pytest.mark.parametrize("held", [None, []])
@pytest.mark.parametrize("temporal", ["uniform", "last"])
def test_each_seed_sees_its_own_past(events, temporal, held):
    seeds = torch.arange(400) % 200
    times = torch.tensor(np.random.default_rng(0).integers(-22, 43, 400) * 2**33)
    options = {"node_type": "user", "temporal": temporal, "held_out": held, "batch_size": 200}
    seen = []
    for batch in NeighborLoader(events.run, [3, 3], seeds, seed_time=times, **options):
        assert_of_the_past(events, batch, 3, temporal == "last", ["test"] if held is None else held)
        assert batch.batch_dict["user"][:200].tolist() == list(range(200))
        seen += zip(batch.n_id_dict["user"][:200].tolist(), batch.seed_time.tolist(), strict=True)
    assert sorted(seen) == sorted(zip(seeds.tolist(), times.tolist(), strict=True))


@pytest.mark.parametrize("kind", [WRITES, BUYS])
def test_a_seed_edge_has_its_own_time_and_label_and_sees_its_earlier_repeats(events, kind):
    options = {"edge_type": kind, "temporal": "last", "negatives": 2, "held_out": []}
    (batch,) = LinkLoader(events.run, [1000], "test", **options)
    assert_of_the_past(events, batch, 1000, last=True)
    count, index, frame = batch.batch_size, batch.edge_label_index, events.edges[kind]
    for name, places in zip(kind[::2], index, strict=True):
        assert batch.batch_dict[name][places].tolist() == list(range(count)) * 3
    ends = [batch.n_id_dict[name][own[:count]] for name, own in zip(kind[::2], index, strict=True)]
    seeds = torch.stack([*ends, batch.seed_time, batch.y], 1).tolist()
    assert sorted(seeds) == sorted(
        frame[frame.fold == "test"][["src", "dst", "at", "y"]].values.tolist()
    )
    own = {*map(tuple, index[:, :count].T.tolist())}
    assert own & {*map(tuple, batch.edge_index_dict[kind].T.tolist())}


def test_seed_edges_with_no_time_are_hidden_as_ever(events):
    options = {"edge_type": LIKE, "temporal": "last", "seed_time": 0, "held_out": []}
    (batch,) = LinkLoader(events.run, [-1], **options)
    seeds = {*map(tuple, batch.edge_label_index[:, :60].T.tolist())}
    found = {*map(tuple, batch.edge_index_dict[LIKE].T.tolist())}
    assert found
    assert not seeds & found


def in_both_modes(rank, group, output, copies, options):
    found = []
    for folder, more in [(output, {}), (copies[rank], {"mode": "distributed", "cache": 0.3})]:
        loader = LinkLoader(graphpipe.open(folder), [4, 2], "test", group=group, **options, **more)
        found.append([*map(fields, loader)])
    torch.testing.assert_close(*found, rtol=0, atol=0)
    return sum(batch["batch_size"] for batch in found[0])


@pytest.mark.parametrize(
    "options",
    [
        {"temporal": "last", "edge_type": WRITES},
        {"temporal": "uniform", "edge_type": BUYS, "held_out": ["test"], "weight": "w"},
        {"weight": "w", "edge_type": WRITES, "sampler": "labor", "exclude": ["train"]},
        {"edge_type": BUYS, "negatives_by": "degree", "exclude": True, "negatives": 3},
    ],
)
def test_both_modes_give_the_same_batches(ranks, events, tmp_path, options):
    copies, given = own_copies(events.output, tmp_path, 3), options | {"batch_size": 100}
    counts = ranks.run(in_both_modes, events.output, copies, given, size=3)
    assert sum(counts) == len(events.edges[options["edge_type"]]) // 4


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_split_hubs_past_is_drawn_evenly_or_by_weight(events, weight):
    frame = events.edges[BUYS]
    hub = int(frame.dst.mode()[0])
    past = frame[(frame.dst == hub) & (frame["at"] < 0) & (frame.w > (0 if weight else -1))]
    past = past[past.fold == "train"]
    options = {"temporal": "uniform", "seed_time": 0, "weight": weight, "batch_size": 20_000}
    (batch,) = NeighborLoader(
        events.run, {BUYS: [1]}, torch.full([20_000], hub), node_type="item", **options
    )
    counts, shares = Counter(drawn(events, batch, BUYS).row), past.w if weight else past.w * 0 + 1
    assert set(counts) == set(past.row)
    assert stats.chisquare([counts[n] for n in past.row], shares * 20_000 / shares.sum())[1] > 1e-3


def test_weighted_draws_take_no_edge_twice_and_none_that_weighs_nothing(events):
    (batch,) = NeighborLoader(events.run, {WRITES: [5]}, node_type="user", weight="w")
    rows, frame = drawn(events, batch, WRITES), events.edges[WRITES]
    possible = frame[(frame.w > 0) & (frame.fold == "train")]
    assert rows.row.is_unique
    assert set(rows.row) <= set(possible.row)
    assert Counter(rows.dst) == Counter(possible.groupby("dst").head(5).dst)


@pytest.mark.parametrize("dtype", ["bool", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_weights_are_read_in_every_stored_type(dtype):
    values = np.array([0, 1, 100, 0.3, 1e-7, 127]).astype(dtype)
    start, kind = memory.address_of(values), memory.number_kind(dtype)
    assert [memory.number_at(start, at, kind) for at in range(6)] == values.astype(float).tolist()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temporal": "last"}, "Give seed_time"),
        ({"seed_time": 3}, "needs temporal"),
        ({"temporal": "first", "seed_time": 3}, "no temporal sampling 'first'"),
        ({"temporal": "last", "seed_time": 1.5}, "integers or dates"),
        ({"temporal": "last", "seed_time": [1, 2]}, "a time for each"),
        ({"temporal": "last", "seed_time": datetime.date(2020, 1, 1)}, "times are integers"),
        ({"temporal": "last", "seed_time": 2**50}, "far outside this run's times"),
        ({"temporal": "last", "seed_time": 3, "weight": "w"}, "draws nothing"),
        ({"temporal": "uniform", "seed_time": 3, "sampler": "labor"}, "share no vertices"),
        ({"weight": "mass"}, "no edge feature 'mass'. This run has: row, w"),
    ],
)
def test_options_that_cannot_work_are_refused(events, options, words):
    with pytest.raises(InputError, match=words):
        NeighborLoader(events.run, [2], node_type="user", **options)


def test_a_run_without_times_says_how_to_get_them(plain):
    with pytest.raises(InputError, match="with --time"):
        LinkLoader(plain.run, [2], temporal="last")
