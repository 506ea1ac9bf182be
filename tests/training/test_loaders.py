from collections import Counter

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch_geometric.nn import SAGEConv

import graphpipe
from graphpipe import InputError
from graphpipe.sampling import memory, numbering
from graphpipe.training import LinkLoader, NeighborLoader
from tests.training.ranks import own_copies
from tests.training.stored import fields, links

RATES, RATED_BY = ("user", "rates", "movie"), ("movie", "rated_by", "user")
KNOWS, PLAIN = ("user", "knows", "user"), ("node", "to", "node")


def pairs(batch, edge_type, index=None):
    index = batch.edge_index_dict[edge_type] if index is None else index
    ends = [
        batch.n_id_dict[name][i].tolist() for name, i in zip(edge_type[::2], index, strict=True)
    ]
    return list(zip(*ends, strict=True))


def test_batches_hold_real_training_edges_with_their_features(plain):
    loader, seen = NeighborLoader(plain.run, [4, 2], "train", batch_size=32), []
    degrees = np.bincount(plain.dst[plain.train], minlength=400)
    for batch in loader:
        rows, seeds = batch.edge_attr[:, 0].long().numpy(), batch.n_id[: batch.batch_size]
        assert batch.n_id[batch.edge_index].tolist() == [
            list(plain.src[rows]),
            list(plain.dst[rows]),
        ]
        assert plain.train[rows].all()
        assert len(set(rows)) == len(rows)
        drawn = torch.bincount(batch.edge_index[1], minlength=len(batch.n_id))
        assert drawn[: len(seeds)].tolist() == np.minimum(degrees[seeds], 4).tolist()
        assert drawn[len(seeds) :].max() == 2
        assert batch.x[:, 1].tolist() == (-plain.ids[batch.n_id]).tolist()
        assert batch.y.tolist() == (plain.ids[seeds] % 7).tolist()
        seen += seeds.tolist()
    members = [p.global_ids()[p.split("train")] for p in map(plain.run.part, range(4))]
    assert sorted(seen) == torch.cat(members).tolist() != seen


def test_whole_neighbourhoods_give_pyg_its_full_graph_result(plain):
    (batch,) = NeighborLoader(plain.run, [-1, -1], torch.tensor([5, 300]), shuffle=False)
    edges = np.stack([plain.src, plain.dst])[:, plain.train]
    reverse = nx.DiGraph(list(zip(edges[1], edges[0], strict=True)))
    assert set(batch.n_id.tolist()) == {v for s in (5, 300) for v in nx.ego_graph(reverse, s, 2)}
    layer, x = SAGEConv(2, 2), torch.tensor(np.column_stack([plain.ids, -plain.ids])).float()
    expected = layer(layer(x, torch.tensor(edges)), torch.tensor(edges))[[5, 300]]
    torch.testing.assert_close(
        layer(layer(batch.x, batch.edge_index), batch.edge_index)[:2], expected
    )


@pytest.mark.parametrize("kind", [NeighborLoader, LinkLoader])
@pytest.mark.parametrize("fanout", [3, 30])
def test_labor_draws_each_edge_of_a_row_equally_often(plain, kind, fanout):
    """The row is split, has repeats and held-out edges, and under `LinkLoader` hidden ones.

    Only for the higher fan-out is it read whole.
    """
    hub = int(np.bincount(plain.dst).argmax())
    own, seeds = np.flatnonzero((plain.dst == hub) & plain.train), torch.tensor([hub])
    if kind is LinkLoader:
        seeds, own = (
            torch.tensor([[plain.src[own[0]]], [hub]]),
            own[plain.src[own] != plain.src[own[0]]],
        )
    assert len(set(plain.src[own])) < len(own)
    assert 16 * 3 < len(own) <= 16 * 30
    loader, counts = kind(plain.run, [fanout], seeds, sampler="labor", prefetch=0), Counter()
    for _ in range(1200 if fanout == 3 else 200):
        (batch,) = loader
        drawn = batch.edge_attr[batch.n_id[batch.edge_index[1]] == hub, 0].long().tolist()
        assert len(set(drawn)) == fanout
        counts.update(drawn)
    assert set(counts) == set(own)
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_labor_draws_as_many_edges_from_fewer_vertices(plain):
    def sizes(sampler):
        loader = NeighborLoader(plain.run, [3], batch_size=50, sampler=sampler)
        return np.sum([[batch.edge_index.shape[1], len(batch.n_id)] for batch in loader], axis=0)

    labor, uniform = sizes("labor"), sizes("uniform")
    assert labor[0] == uniform[0]
    assert labor[1] < 0.9 * uniform[1]


@given(st.lists(st.integers(0, 40)), st.lists(st.integers(0, 40)), st.sampled_from([41, 2**40]))
def test_vertices_are_numbered_as_they_appear(known, ids, vertices):
    everyone, places = numbering.relabel(np.array(known, int), np.array(ids, int), vertices)
    expected = known + [v for v in dict.fromkeys(ids) if v not in known]
    assert (everyone.tolist(), places.tolist()) == (expected, [expected.index(v) for v in ids])


def test_a_split_hub_is_sampled_uniformly(plain):
    hub = int(np.bincount(plain.dst).argmax())
    assert sum(hub in (p := plain.run.part(n)).global_ids()[p.csr().hub_rows] for n in range(4)) > 1
    (batch,) = NeighborLoader(plain.run, [5], torch.full((8000,), hub), batch_size=8000)
    counts = Counter(batch.edge_attr[:, 0].long().tolist())
    assert set(counts) == set(np.flatnonzero((plain.dst == hub) & plain.train))
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_draws_follow_the_seed_and_the_epoch(plain):
    def epoch(loader):
        return [batch.n_id.tolist() for batch in loader]

    loader = NeighborLoader(plain.run, [3], batch_size=100)
    first, second = epoch(loader), epoch(loader)
    loader.set_epoch(0)
    assert epoch(loader) == first != second
    assert epoch(NeighborLoader(plain.run, [3], batch_size=100, seed=1)) != first


@given(st.integers(0, 300), st.integers(0, 2**32))
def test_the_shuffle_is_a_permutation(count, seed):
    laps = numbering.shuffled(0, 2 * count, count, seed).reshape(2, count).tolist()
    assert list(map(sorted, laps)) == [list(range(count))] * 2
    assert count < 20 or laps[0] != laps[1]


def both_modes(rank, group, whole, copies, kind, options):
    """Return the steps, and the bytes sent in each way."""
    ways = [{}, {"cache": 0, "prefetch": 0}, {"prefetch": 0}, {}]
    epochs, sent = [], []
    for number, way in enumerate(ways):
        run, mode = (copies[rank], "distributed") if number else (whole, "shared")
        more = {"batch_size": 16 if kind is NeighborLoader else 128, "mode": mode, "group": group}
        loader = kind(graphpipe.open(run), [3, 2], **more, **options, **way)
        epochs.append([fields(batch) for batch in loader])
        sent.append(loader.bytes_sent)
        torch.testing.assert_close(epochs[-1], epochs[0], rtol=0, atol=0)
    return len(epochs[0]), *sent


@pytest.mark.parametrize(
    ("name", "kind", "options", "size"),
    [
        ("plain", NeighborLoader, {}, 4),
        ("plain", LinkLoader, {"seeds": "train"}, 4),
        ("plain", LinkLoader, {"seeds": "train", "sampler": "labor"}, 3),
        ("typed", NeighborLoader, {"node_type": "movie"}, 2),
        ("typed", LinkLoader, {"seeds": "test", "edge_type": RATES}, 3),
        ("typed", LinkLoader, {"edge_type": RATES, "shared_negatives": 9}, 2),
    ],
)
def test_the_mode_the_cache_and_prefetching_change_no_batch(
    ranks, request, tmp_path, name, kind, options, size
):
    output = request.getfixturevalue(name).output
    results = ranks.run(
        both_modes, output, own_copies(output, tmp_path, size), kind, options, size=size
    )
    steps, shared, asked, cached, prefetched = np.array(results).T
    assert len(set(steps)) == 1
    assert steps[0] > 0 == shared.sum()
    assert 0 < prefetched.sum() < cached.sum() < asked.sum()


def batch_sizes(rank, group, copies, counts):
    seeds = torch.arange(counts[rank]) % 400
    loader = NeighborLoader(graphpipe.open(copies[rank]), [2], seeds, mode="distributed")
    return [batch.batch_size for batch in loader]


@pytest.mark.parametrize(("counts", "steps"), [([1025, 1024, 1024, 1024], 2), ([4096, 0, 1, 0], 4)])
def test_every_rank_takes_the_same_number_of_steps(ranks, plain, tmp_path, counts, steps):
    sizes = ranks.run(batch_sizes, own_copies(plain.output, tmp_path), counts)
    assert [(len(own), sum(own)) for own in sizes] == [(steps, count) for count in counts]
    assert max(map(max, sizes)) <= 1024


@pytest.mark.parametrize("edge_type", [RATES, KNOWS])
@pytest.mark.parametrize("split", ["train", "test"])
def test_held_out_and_seed_edges_never_carry_messages(typed, edge_type, split):
    run, twin, seen = typed.run, RATED_BY if edge_type == RATES else KNOWS, []
    held_out = set(links(run, edge_type, "test"))
    for batch in LinkLoader(run, [-1, -1], split, edge_type=edge_type, negatives=2, batch_size=500):
        labelled = pairs(batch, edge_type, batch.edge_label_index)
        positives = labelled[: batch.batch_size]
        carried = {*pairs(batch, edge_type), *(pair[::-1] for pair in pairs(batch, twin))}
        assert carried
        assert not carried & {*held_out, *positives}
        assert batch.edge_label.tolist() == [1] * len(positives) + [0] * 2 * len(positives)
        assert [u for u, _ in labelled] == [u for u, _ in positives] * 3
        assert (
            batch.x_dict["user"][:, 0].tolist()
            == run.user_ids(batch.n_id_dict["user"], "user").to_pylist()
        )
        seen += positives
    assert Counter(seen) == Counter(links(run, edge_type, split))


def test_seed_edges_and_their_opposites_are_hidden_before_the_draw(plain):
    edges = list(zip(plain.src[plain.train], plain.dst[plain.train], strict=True))
    for batch in LinkLoader(plain.run, [5], "train", batch_size=500):
        seeds = set(pairs(batch, PLAIN, batch.edge_label_index[:, : batch.batch_size]))
        visible = [(u, v) for u, v in edges if (u, v) not in seeds and (v, u) not in seeds]
        assert not Counter(pairs(batch, PLAIN)) - Counter(visible)
        degrees, ends = Counter(v for _, v in visible), batch.edge_label_index.unique()
        drawn = torch.bincount(batch.edge_index[1], minlength=len(batch.n_id))[ends]
        assert drawn.tolist() == [min(degrees[v], 5) for v in batch.n_id[ends].tolist()]


def test_what_is_left_of_a_split_hub_is_sampled_uniformly(plain):
    hub = int(np.bincount(plain.dst).argmax())
    own = np.flatnonzero((plain.dst == hub) & plain.train)
    gone = np.unique(plain.src[own])[::3]
    seeds = torch.tensor(np.stack([gone, np.full(len(gone), hub)]))
    loader, counts = LinkLoader(plain.run, [20], seeds, negatives=0), Counter()
    for _ in range(150):
        (batch,) = loader
        counts.update(batch.edge_attr[batch.n_id[batch.edge_index[1]] == hub, 0].long().tolist())
    assert set(counts) == set(own[~np.isin(plain.src[own], gone)])
    assert chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("kind", [NeighborLoader, LinkLoader])
def test_seeds_are_copied(plain, kind):
    seeds = torch.tensor([3, 4] if kind is NeighborLoader else [[3], [4]])
    loader = kind(plain.run, [2], seeds, shuffle=False)
    seeds += 1
    assert next(iter(loader)).n_id[:2].tolist() == [3, 4]


def test_fanouts_by_edge_type(typed):
    (batch,) = NeighborLoader(typed.run, {RATED_BY: [2]}, node_type="user")
    sizes = {name: index.shape[1] for name, index in batch.edge_index_dict.items()}
    assert sizes == {RATED_BY: 400, RATES: 0, KNOWS: 0}
    with pytest.raises(InputError, match="x_dict"):
        batch.x  # noqa: B018


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seeds": "valid"}, "test, train"),
        ({"seeds": torch.tensor([400])}, "from 0 to 399"),
        ({"mode": "remote"}, "shared, distributed"),
        ({"held_out": ["val"]}, "no edge split 'val'"),
        ({"batch_size": 0}, "at least 1"),
        ({"sampler": "labour"}, "uniform, labor"),
        ({"cache": -1}, "a share"),
        ({"prefetch": 0.5}, "a count"),
        ({"dtype": "half"}, "a torch dtype"),
    ],
)
def test_bad_options(plain, options, words):
    with pytest.raises(InputError, match=words):
        NeighborLoader(plain.run, [2], **options)


def test_both_loaders_spell_out_the_same_options():
    import inspect

    from graphpipe.training.loaders.options import Options

    ours, theirs = (inspect.signature(kind).parameters for kind in (NeighborLoader, LinkLoader))
    assert [ours[name] for name in Options._fields] == [theirs[name] for name in Options._fields]


@pytest.mark.parametrize("widths", [[512], [2001], [3, 700, 1031]])
def test_wide_rows_that_go_past_the_cache_are_copied_whole(widths):
    rng = np.random.default_rng(0)
    columns = [rng.integers(256, size=(99, width), dtype=np.uint8) for width in widths]
    places = rng.integers(99, size=2**23 // sum(widths) + 1)
    rows = np.zeros((len(places) + 2, sum(widths)), np.uint8)
    addresses = np.array([[memory.address_of(column)] for column in columns])
    memory.copy_rows(addresses, np.array(widths), places, (0, 0), memory.address_of(rows[1:]))
    assert np.array_equal(rows[1:-1], np.hstack(columns)[places])
    assert not rows[[0, -1]].any()
