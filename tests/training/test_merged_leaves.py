"""Merged leaves beside the batches that they stand for."""

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.training import NeighborLoader
from tests.training.ranks import own_copies


def first_layer(batch):
    """Return the ids and features of all but leaves, and by edge type their sums and edges."""
    found = {}
    for name, ids in batch.n_id_dict.items():
        assert sum(batch.num_sampled_nodes_dict[name]) == len(ids)
        inner = sum(batch.num_sampled_nodes_dict[name][:-1])
        assert (ids[:inner] >= 0).all()
        found[name] = ids[:inner], batch.x_dict.get(name, ids)[:inner]
    for kind, (sources, targets) in batch.edge_index_dict.items():
        x = batch.x_dict.get(kind[0], batch.n_id_dict[kind[0]][:, None]).double()
        sums = x.new_zeros(len(found[kind[2]][0]), x.shape[1]).index_add(0, targets, x[sources])
        found[kind] = sums, targets, batch.edge_attr_dict.get(kind), batch.edge_time_dict.get(kind)
        if batch.batch_dict:
            subgraphs = batch.batch_dict
            assert torch.equal(subgraphs[kind[0]][sources], subgraphs[kind[2]][targets])
    return found


def beside_plain(rank, group, copies, options):
    """Return the means, and the rows of features without and with them."""
    run, more = graphpipe.open(copies[rank]), {"mode": "distributed", "group": group}
    loaders = [
        NeighborLoader(run, batch_size=3, merge_leaves=merges, **more, **options)
        for merges in (False, True)
    ]
    plain, merged = map(list, loaders)
    expected = list(map(first_layer, plain))
    torch.testing.assert_close(list(map(first_layer, merged)), expected, rtol=1e-5, atol=1e-3)
    means = sum(int((ids == -1).sum()) for batch in merged for ids in batch.n_id_dict.values())
    rows = [sum(len(x) for batch in own for x in batch.x_dict.values()) for own in (plain, merged)]
    return means, *rows


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("plain", {"fanouts": [2, 10], "seeds": "train"}, 4),
        ("plain", {"fanouts": [-1], "seeds": "train", "cache": 0, "dtype": torch.float64}, 3),
        ("plain", {"fanouts": [2, 2, 9], "seeds": "train", "sampler": "labor", "prefetch": 0}, 2),
        ("typed", {"fanouts": [1, 8], "node_type": "movie"}, 3),
        ("events", {"fanouts": [2, 8], "node_type": "item", "temporal": "last", "seed_time": 0}, 2),
    ],
)
def test_every_other_vertex_keeps_its_sum_and_its_count(
    ranks, request, tmp_path, name, options, size
):
    copies = own_copies(request.getfixturevalue(name).output, tmp_path, size)
    means, plain, merged = np.sum(ranks.run(beside_plain, copies, options, size=size), axis=0)
    assert means > 0
    assert merged < plain


def test_seeds_are_never_merged(ranks, plain, tmp_path):
    options = {"fanouts": [], "seeds": torch.arange(0, 400, 40)}
    found = ranks.run(beside_plain, own_copies(plain.output, tmp_path, 2), options, size=2)
    assert found == [(0, 10, 10)] * 2


def test_means_of_integers_are_refused(plain):
    with pytest.raises(InputError, match="floating-point dtype"):
        NeighborLoader(plain.run, [2], merge_leaves=True, dtype="stored")
