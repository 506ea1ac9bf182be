from collections import Counter

import numpy as np
import pytest
import torch
from torch_geometric import loader
from torch_geometric.data import Data, HeteroData

import graphpipe
from graphpipe import GraphpipeError
from graphpipe.training.pyg import FeatureStore, GraphStore, to_data
from tests.training.ranks import own_copies
from tests.training.stored import links

RATES = "user", "rates", "movie"


def test_the_feature_store(plain, typed):
    store, index = FeatureStore(plain.run), torch.tensor([399, 0, 150, 0])
    assert store.get_tensor(None, "x", index)[:, 0].tolist() == plain.ids[index].tolist()
    assert store[None, "y", None].tolist() == (plain.ids % 7).tolist()
    assert store.get_tensor(None, "features", 7).tolist() == [plain.ids[7], -plain.ids[7]]
    assert store.get_tensor_size(None, "x") == (400, 2)
    with pytest.raises(GraphpipeError, match="read-only"):
        store.put_tensor(torch.zeros(1), None, "x", None)
    attributes = FeatureStore(typed.run).get_all_tensor_attrs()
    assert [(a.group_name, a.attr_name) for a in attributes] == [
        ("movie", "n_id"),
        ("user", "x"),
        ("user", "features"),
    ]
    assert FeatureStore(typed.run)["movie", "n_id", torch.tensor([5, 0])].tolist() == [5, 0]


def test_the_graph_store_serves_pygs_layouts(plain, typed):
    row, pointers, _ = GraphStore(plain.run).csc()
    found = zip(row.tolist(), torch.repeat_interleave(pointers.diff()).tolist(), strict=True)
    assert Counter(found) == Counter(
        zip(plain.src[plain.train], plain.dst[plain.train], strict=True)
    )
    rows, columns, _ = GraphStore(typed.run).coo()
    for edge in typed.run.edge_types:
        found = zip(rows[edge].tolist(), columns[edge].tolist(), strict=True)
        assert Counter(found) == Counter(links(typed.run, edge, "train"))


def test_pygs_loaders_run_on_the_stores(plain, typed):
    pytest.importorskip("pyg_lib")
    stores, seeds = (FeatureStore(plain.run), GraphStore(plain.run)), torch.arange(50)
    (batch,) = loader.NeighborLoader(stores, [-1], input_nodes=seeds, batch_size=50)
    wanted = plain.train & (plain.dst < 50)
    found = Counter(map(tuple, batch.n_id[batch.edge_index].T.tolist()))
    assert found == Counter(zip(plain.src[wanted], plain.dst[wanted], strict=True))
    assert batch.x[:, 0].tolist() == plain.ids[batch.n_id].tolist()
    assert batch.y.tolist() == (plain.ids[batch.n_id] % 7).tolist()

    stores, rates = (FeatureStore(typed.run), GraphStore(typed.run)), ("user", "rates", "movie")
    pairs = torch.tensor(links(typed.run, rates, "test")[:20]).T
    (batch,) = loader.LinkNeighborLoader(
        stores, [3, 3], edge_label_index=(rates, pairs), batch_size=20
    )
    users, movies = batch["user"].n_id, batch["movie"].n_id
    assert batch["user"].x[:, 0].tolist() == typed.run.user_ids(users, "user").to_pylist()
    sources, targets = batch[rates].edge_index
    found = set(zip(users[sources].tolist(), movies[targets].tolist(), strict=True))
    assert set() < found <= set(links(typed.run, rates, "train"))

    (batch,) = loader.NeighborLoader(stores, [-1], input_nodes=("movie", seeds), batch_size=50)
    sources, targets = batch[rates].edge_index
    found = zip(
        batch["user"].n_id[sources].tolist(), batch["movie"].n_id[targets].tolist(), strict=True
    )
    assert Counter(found) == Counter(e for e in links(typed.run, rates, "train") if e[1] < 50)


def test_parts_as_data_cover_the_graph(plain, tmp_path):
    rows = []
    for data in (to_data(plain.run, part) for part in range(4)):
        assert isinstance(data, Data)
        assert data.validate()
        assert data.x[:, 0].tolist() == plain.ids[data.n_id].tolist()
        assert torch.equal(data.train_mask | data.test_mask, data.owned_mask)
        assert torch.equal(data.y >= 0, data.owned_mask)
        own = data.edge_attr[:, 0].long()
        assert data.n_id[data.edge_index].tolist() == [list(plain.src[own]), list(plain.dst[own])]
        assert data.owned_mask[
            data.edge_index[1]
        ].all()  # So a split hub's owner has all its edges.
        rows += own.tolist()
    assert sorted(rows) == plain.train.nonzero()[0].tolist()
    alone = to_data(plain.run, 1, mirror_features=False)
    assert not alone.x[~alone.owned_mask].any()
    owner = int(plain.run.owners([np.bincount(plain.dst).argmax()]))
    with pytest.raises(GraphpipeError, match="is not here, and has edges of a hub"):
        to_data(graphpipe.open(own_copies(plain.output, tmp_path)[owner]), owner)


def test_a_typed_part_is_hetero_data(typed):
    data = to_data(typed.run, 0)
    assert isinstance(data, HeteroData)
    assert data.validate()
    assert set(data.edge_types) == set(typed.run.edge_types)
    tested = typed.run.owners([v for _, v in links(typed.run, RATES, "test")], "movie")
    assert data["rates"].test_edge_label_index.shape[1] == (tested == 0).sum()
