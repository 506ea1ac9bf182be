"""The loaders in a training loop: resuming, pickling, types, PyG's shapes, and failing ranks."""

import copy
import itertools
import os
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE

import graphpipe
from graphpipe import InputError
from graphpipe.training import LinkLoader, NeighborLoader
from tests.runs import delta, partition
from tests.training.ranks import Ranks, own_copies
from tests.training.stored import fields


def assert_same(found, expected):
    torch.testing.assert_close([*map(fields, found)], [*map(fields, expected)], rtol=0, atol=0)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("done", [0, 3, 4, 5])
def test_a_state_goes_on_after_the_last_batch_handed_out(plain, prefetch, done):
    def make():
        return NeighborLoader(plain.run, [3], batch_size=100, prefetch=prefetch)

    whole, first, second = make(), make(), make()
    expected = [*whole, *whole, *whole]
    before = list(itertools.islice(itertools.chain(first, first), done))
    second.load_state_dict(first.state_dict())
    second.set_epoch(done // 4)  # As a loop over epochs would.
    after = list(itertools.islice(itertools.chain(second, second, second), 12 - done))
    assert_same(before + after, expected)


def test_a_state_from_within_another_kind_of_epoch_is_refused(plain):
    next(iter(loader := NeighborLoader(plain.run, [3], batch_size=100)))
    with pytest.raises(InputError, match=r"steps=4.*set_epoch\(0\)"):
        NeighborLoader(plain.run, [3], batch_size=50).load_state_dict(loader.state_dict())


def pickled(rank, group, copies):
    run = pickle.loads(pickle.dumps(graphpipe.open(copies[rank])))
    options = {"mode": "distributed", "group": group, "cache": 0.5, "prefetch": 2}
    list(loader := LinkLoader(run, [3, 2], "train", batch_size=500, **options))
    twins = pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)
    expected = list(loader)
    del loader, run
    for twin in twins:
        assert_same(twin, expected)
    return len(expected)


def test_runs_and_loaders_pickle(ranks, plain, tmp_path):
    assert min(ranks.run(pickled, own_copies(plain.output, tmp_path, 2), size=2)) > 1


def beside_collectives(rank, group, copies):
    """The ranks also leave each pass early, when their threads have got unequally far."""
    run, seen = graphpipe.open(copies[rank]), {0: [], 3: []}
    for prefetch, batches in seen.items():
        loader = NeighborLoader(run, [3, 3], batch_size=10, mode="distributed", prefetch=prefetch)
        for _ in range(3):
            for batch in itertools.islice(loader, 6):
                dist.all_reduce(ones := torch.ones(1000))
                assert (ones == 4).all()
                batches.append(batch)
    assert_same(*seen.values())
    return len(seen[3])


def test_prefetching_runs_beside_other_collectives(ranks, plain, tmp_path):
    assert ranks.run(beside_collectives, own_copies(plain.output, tmp_path)) == [18] * 4


def outlive(rank, group, copies):
    run, errors = graphpipe.open(copies[rank]), []
    options = {"batch_size": 5, "mode": "distributed"}
    passes = [iter(NeighborLoader(run, [3, 3], prefetch=n, **options)) for n in (2, 0)]
    assert all(next(own).batch_size for own in passes)
    dist.barrier()
    if rank == 3:
        os._exit(1)
    for own in passes:
        with pytest.raises(RuntimeError) as caught:
            list(own)
        errors.append(str(caught.value))
    return errors


@pytest.mark.ci
def test_when_a_rank_dies_the_others_raise(plain, tmp_path):
    doomed = Ranks(tmp_path / "store")
    try:
        results = doomed.run(outlive, own_copies(plain.output, tmp_path), answering=3)
    finally:
        doomed.close()
    assert [len(own) for own in results] == [2, 2, 2]
    assert not any("Timed out" in error for own in results for error in own)


@pytest.fixture(scope="module")
def narrow(spark, tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("narrow"), np.arange(100)
    columns = {"a": ids.astype(np.int8), "b": ids + 2**40, "c": [[i / 4, -1.0] for i in ids]}
    columns["d"] = ids.astype(np.float32)
    table = delta(folder / "vertices", id=ids, **columns)
    nodes = {
        "half": {"table": table, "features": "c", "transforms": "c=float16"},
        "mixed": {"table": table, "features": "a,b,c"},
        "two": {"table": table, "features": "d,c"},
    }
    links = delta(folder / "edges", src=ids, dst=ids * 7 % 100)
    edges = [{"type": ["half", "to", "mixed"], "table": links}]
    partition(spark, folder / "out", nodes=nodes, edges=edges, method="hash")
    return folder / "out"


def test_features_come_in_the_type_that_is_asked_for(plain, narrow):
    run = graphpipe.open(narrow)
    (batch,) = NeighborLoader(run, [1], node_type="mixed", dtype=torch.float64)
    ids = run.user_ids(batch.n_id_dict["mixed"], "mixed").to_pylist()
    assert batch.x_dict["mixed"].tolist() == [[i, i + 2**40, i / 4, -1] for i in ids]
    with pytest.raises(InputError, match="mixed has float64 and int64 and int8"):
        NeighborLoader(run, [1], node_type="mixed", dtype="stored")
    for given, expected in [("stored", torch.int64), (torch.bfloat16, torch.bfloat16)]:
        (batch,) = NeighborLoader(plain.run, [1], dtype=given)
        assert batch.x.dtype == batch.edge_attr.dtype == expected
        assert torch.equal(batch.x[:, 0], torch.tensor(plain.ids[batch.n_id]).to(expected))


@pytest.mark.parametrize(("name", "row"), [("two", [8, 2, -1]), ("mixed", [8, 2**40, 2, -1])])
def test_one_vertex_with_features_of_several_types(narrow, name, row):
    run = graphpipe.open(narrow)
    (batch,) = NeighborLoader(run, [], run.global_ids([8], name), node_type=name)
    assert batch.x_dict[name].tolist() == [row]


def sent_for_halves(rank, group, output):
    run = graphpipe.open(output)
    seeds = run.part(1 - rank).global_ids("half")[:10]
    options = {"mode": "distributed", "group": group, "cache": 0, "prefetch": 0}
    loader = NeighborLoader(run, [], seeds, node_type="half", **options)
    (batch,) = loader
    return batch.x_dict["half"].dtype, loader.bytes_sent


def test_features_travel_as_they_are_stored(ranks, narrow):
    counts, ids, rows = 3 * 8, 10 * 4, 10 * 2 * 2
    assert ranks.run(sent_for_halves, narrow, size=2) == [(torch.float32, counts + ids + rows)] * 2


def test_hop_counts_let_pyg_trim_its_layers(plain):
    batch = next(iter(NeighborLoader(plain.run, [3, 3, 3], batch_size=10)))
    data, model = batch.to_data(), GraphSAGE(2, 4, 3)
    assert isinstance(data, Data)
    assert data.validate()
    assert (sum(data.num_sampled_nodes), data.batch_size) == (data.num_nodes, 10)
    trimmed = model(
        data.x,
        data.edge_index,
        num_sampled_nodes_per_hop=data.num_sampled_nodes,
        num_sampled_edges_per_hop=data.num_sampled_edges,
    )
    assert len(trimmed) < data.num_nodes / 2
    torch.testing.assert_close(trimmed[:10], model(batch.x, batch.edge_index)[:10])


def test_a_typed_batch_is_hetero_data(typed):
    rates = "user", "rates", "movie"
    batch = next(iter(LinkLoader(typed.run, [2, 2], "test", edge_type=rates, batch_size=8)))
    data = batch.to_data()
    assert isinstance(data, HeteroData)
    assert data.validate()
    assert data[rates].edge_label_index is batch.edge_label_index
    assert data["user"].x is batch.x_dict["user"]
    for name, counts in data.num_sampled_edges_dict.items():
        assert (len(counts), sum(counts)) == (2, data[name].num_edges)
    for name, counts in data.num_sampled_nodes_dict.items():
        assert (len(counts), sum(counts)) == (3, data[name].num_nodes)
