"""Layer by layer, against PyG on the whole graph."""

import functools

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv, HeteroConv, SAGEConv
from torch_geometric.utils import spmm

import graphpipe
from graphpipe import InputError
from graphpipe.training import Embedding, FullGraph, infer, write_results
from tests.runs import read_delta
from tests.shard_files import write_run
from tests.training.ranks import own_copies


def plain_layers():
    torch.manual_seed(0)
    return (
        SAGEConv(2, 8),
        GCNConv(8, 6, normalize=False),
        GATConv(6, 3, edge_dim=1, add_self_loops=False),
    )


def through_plain(rank, group, copies, parts, table, batch_edges):
    run, (sage, gcn, gat) = graphpipe.open(copies[rank]), plain_layers()

    def normalised(batch):
        scale = (batch.in_degree[:, None] + 1).rsqrt()
        return scale * gcn(batch.x * scale, batch.edge_index)

    layers = [
        lambda batch: sage((batch.x, batch.x[: batch.batch_size]), batch.adj_t()).div(99).tanh(),
        normalised,
        lambda batch: gat(batch.x, batch.edge_index, batch.edge_attr / 5000),
    ]
    ids, rows = infer(run, layers, batch_edges=batch_edges, parts=parts[rank], group=group)
    write_results(run, table, ids, {"h": rows}, group=group)


@pytest.mark.parametrize(
    ("parts", "batch_edges"), [([range(4)], 10_000), ([[0, 2], [], [1, 3]], 30)]
)
def test_a_plain_graph_gives_the_full_forward_pass(ranks, plain, tmp_path, parts, batch_edges):
    copies = own_copies(plain.output, tmp_path, len(parts), parts)
    arguments = copies, parts, tmp_path / "table", batch_edges
    ranks.run(through_plain, *arguments, size=3) if parts[1:] else through_plain(
        0, None, *arguments
    )
    edges, (sage, gcn, gat) = (
        torch.tensor(np.stack([plain.src, plain.dst])[:, plain.train]),
        plain_layers(),
    )
    scale = (edges[1].bincount(minlength=400)[:, None] + 1).rsqrt()
    h = sage(torch.tensor(np.outer(plain.ids, [1, -1])).float(), edges).div(99).tanh()
    h = gat(scale * gcn(h * scale, edges), edges, torch.tensor(np.flatnonzero(plain.train)) / 5000)
    found = read_delta(tmp_path / "table").to_pandas().set_index("id").h[plain.ids]
    torch.testing.assert_close(torch.tensor(np.stack(found)), h)


def typed_layers(run):
    """The second leaves out the items."""
    torch.manual_seed(0)
    widths = {"user": 1, "item": 4}
    first = HeteroConv({e: SAGEConv((widths[e[0]], widths[e[2]]), 5) for e in run.edge_types})
    return first, HeteroConv({e: SAGEConv(5, 2, "max") for e in run.edge_types if e[2] == "user"})


def applied(conv, batch):
    return conv(batch.x_dict, batch.edge_index_dict)


def through_typed(rank, group, copies):
    run = graphpipe.open(copies[rank])
    layers = [functools.partial(applied, conv) for conv in typed_layers(run)]
    x = {"item": Embedding(run, 4, "item", group=group).weight}
    ids, rows = infer(run, layers, x, batch_edges=200, held_out=[], group=group)
    assert list(ids) == list(rows) == ["user"]
    return rows["user"].tolist()


@pytest.mark.filterwarnings("ignore:There exist node types")
def test_a_typed_graph_gives_the_full_forward_pass(ranks, events, tmp_path):
    run = events.run
    h = {"user": FullGraph(run).features("user"), "item": Embedding(run, 4, "item").weight}
    edges = {kind: torch.tensor(own[["src", "dst"]].values.T) for kind, own in events.edges.items()}
    for conv in typed_layers(run):
        h = conv(h, edges)
    first, second = ranks.run(through_typed, own_copies(events.output, tmp_path, 2), size=2)
    torch.testing.assert_close(torch.tensor(first + second), h["user"])


def test_batches_are_bounded_and_rows_of_the_wrong_shape_are_refused(plain, tmp_path):
    sizes = []

    def layer(batch):
        sizes.append((batch.batch_size, batch.edge_index.shape[1]))
        return batch.x.bfloat16()

    _, rows = infer(plain.run, [layer], batch_edges=20, folder=tmp_path)
    assert torch.equal(rows[:, 0], torch.tensor(plain.ids).bfloat16())
    assert all(seeds == 1 or seeds + edges <= 40 for seeds, edges in sizes)
    assert max(edges for _, edges in sizes) > 60
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="each of the 400 node vertices"):
        infer(plain.run, [layer], torch.ones(3, 2))
    with pytest.raises(InputError, match="Layer 0 gave 1 rows"):
        infer(plain.run, [lambda batch: batch.x[:1]])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_the_sparse_matrix_has_no_entry_twice(tmp_path, reduce):
    """cuSPARSE refuses more entries than cells."""
    src, dst = np.array([1] * 9 + [2, 0]), np.array([0] * 10 + [3])
    run = graphpipe.open(write_run(tmp_path, src, dst, 4, 2, features=1))

    def layer(batch):
        matrix = batch.adj_t()
        assert matrix.to_dense().count_nonzero() == len(matrix.values())
        return spmm(matrix, batch.x, reduce)

    _, rows = infer(run, [layer], batch_edges=1)
    assert rows[0].item() == pytest.approx({"sum": 11, "mean": 1.1, "max": 2}[reduce])
