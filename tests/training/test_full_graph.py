import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch_geometric.nn.conv.gcn_conv import gcn_norm

import graphpipe
from graphpipe import InputError
from graphpipe.training import Embedding, FullGraph, NeighborLoader, infer
from tests.runs import partition
from tests.shard_files import write_run
from tests.training.ranks import Ranks, own_copies
from tests.training.stored import links

REDUCTIONS = ("sum", "mean", "gcn")


def dense(pairs, targets, sources):
    src, dst = torch.tensor(list(pairs)).T
    matrix = torch.zeros(targets, sources, dtype=torch.float64)
    return matrix.index_put_((dst, src), torch.tensor(1.0).double(), accumulate=True)


def normalised(matrix, reduce, same_type):
    if reduce == "mean":
        return matrix / matrix.sum(1, keepdim=True).clamp(min=1)
    if reduce == "gcn" and same_type:
        matrix = matrix + torch.eye(len(matrix))
        return matrix / (matrix.sum(1)[:, None] * matrix.sum(1)).sqrt()
    if reduce == "gcn":
        return matrix / (matrix.sum(1)[:, None] * matrix.sum(0)).sqrt().clamp(min=1)
    return matrix


def noise(count, seed):
    return torch.randn(count, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def check_against_dense(graph, edge_type, matrix, device="cpu"):
    src, _, dst = edge_type
    for reduce in REDUCTIONS:
        x, weights = noise(matrix.shape[1], 0).requires_grad_(), noise(len(matrix), 1)
        expected = normalised(matrix, reduce, src == dst) @ x
        (expected * weights).sum().backward()
        sources, targets = graph.global_ids(src).cpu(), graph.global_ids(dst).cpu()
        own = x.detach()[sources].to(device).requires_grad_()
        result = graph.aggregate(own, reduce, edge_type)
        (result * weights[targets].to(device)).sum().backward()
        torch.testing.assert_close(result.cpu(), expected[targets])
        torch.testing.assert_close(own.grad.cpu(), x.grad[sources])
    return len(targets)


def on_rank(rank, group, copies, parts, matrices, device="cpu"):
    graph = FullGraph(
        graphpipe.open(copies[rank]), parts and parts[rank], group=group, device=device
    )
    return [check_against_dense(graph, *entry, device) for entry in matrices.items()]


@pytest.fixture
def training_matrix(plain):
    pairs = zip(plain.src[plain.train], plain.dst[plain.train], strict=True)
    return {("node", "to", "node"): dense(pairs, 400, 400)}


@pytest.mark.parametrize("parts", [[[0], [1], [2], [3]], [[0, 2], [1, 3]], [[3, 1, 0], [], [2]]])
def test_outputs_and_gradients_equal_a_dense_reference(
    ranks, plain, training_matrix, tmp_path, parts
):
    copies = own_copies(plain.output, tmp_path, len(parts), parts)
    checked = ranks.run(on_rank, copies, parts, training_matrix, size=len(parts))
    assert sum(count for (count,) in checked) == 400


def test_every_edge_type_of_a_typed_graph(ranks, typed, tmp_path):
    run, count = typed.run, typed.run.num_vertices
    matrices = {e: dense(links(run, e, "train"), count(e[2]), count(e[0])) for e in run.edge_types}
    assert torch.equal(matrices["user", "rates", "movie"], matrices["movie", "rated_by", "user"].T)
    assert torch.equal(matrices["user", "knows", "user"], matrices["user", "knows", "user"].T)
    checked = ranks.run(on_rank, own_copies(typed.output, tmp_path), None, matrices)
    assert sum(map(sum, checked)) == sum(len(matrix) for matrix in matrices.values())


def vectors_sent(rank, group, copies):
    run = graphpipe.open(copies[rank])
    graph, sent, real = FullGraph(run, held_out=[]), [], dist.all_to_all_single

    def counting(output, given, *arguments, **options):
        sent.append(len(given))
        return real(output, given, *arguments, **options)

    with mock.patch.object(dist, "all_to_all_single", counting):
        for edge_type in run.edge_types:
            graph.aggregate(torch.ones(len(graph.global_ids(edge_type[0])), 5), "gcn", edge_type)
    assert graph.bytes_sent == sum(sent) * 5 * 4
    return sum(sent)


@pytest.mark.parametrize("name", ["plain", "typed"])
def test_the_vectors_sent_are_the_manifests_messages(ranks, request, name, tmp_path):
    made = request.getfixturevalue(name)
    sent = ranks.run(vectors_sent, own_copies(made.output, tmp_path))
    assert sum(sent) == made.run.manifest["metrics"]["messages"]


def test_rows_of_sources_give_the_same_aggregation(spark, ranks, plain, tmp_path):
    edges = str(plain.output.parent / "edges")
    run = partition(spark, tmp_path / "out", edges=edges, parts=4, direction="out", hub_degree=15)
    to_global = run.global_ids(plain.ids).numpy()
    pairs = zip(to_global[plain.src], to_global[plain.dst], strict=True)
    copies = own_copies(tmp_path / "out", tmp_path / "copies")
    ranks.run(on_rank, copies, None, {("node", "to", "node"): dense(pairs, 400, 400)})
    assert sum(ranks.run(vectors_sent, copies)) == run.manifest["metrics"]["messages"]
    with pytest.raises(InputError, match="--direction in"):
        graphpipe.training.NeighborLoader(run, [2])


def test_one_process_needs_no_group_and_agrees_with_pyg(plain):
    graph = FullGraph(plain.run)
    loops = torch.arange(400).repeat(2, 1)
    edges = torch.stack([torch.tensor(end[plain.train]) for end in (plain.src, plain.dst)])
    edges, weights = gcn_norm(torch.cat([edges, loops], 1), add_self_loops=False)
    x = graph.features()
    expected = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weights[:, None])
    torch.testing.assert_close(graph.aggregate(x, "gcn"), expected)
    assert graph.aggregate(x.bfloat16(), "mean").dtype == torch.bfloat16
    assert x[:, 0].tolist() == plain.ids.tolist()
    assert graph.labels().tolist() == (plain.ids % 7).tolist()
    assert torch.equal(graph.mask("train"), ~graph.mask("test"))
    with pytest.raises(InputError, match="400 node vertices"):
        graph.aggregate(x[1:])
    with pytest.raises(InputError, match="No rank holds part 2"):
        FullGraph(plain.run, [0, 1])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_tensors_over_gloo(ranks, plain, training_matrix, tmp_path):
    checked = ranks.run(on_rank, own_copies(plain.output, tmp_path), None, training_matrix, "cuda")
    assert sum(count for (count,) in checked) == 400


def over_nccl(rank, group, copies, matrix):
    on_rank(rank, group, copies, None, matrix, "cuda")
    run = graphpipe.open(copies[rank])
    loader = NeighborLoader(run, [3], mode="distributed", device="cuda", prefetch=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
    tables = [Embedding(run, 2, device=device) for device in ("cpu", "cuda")]
    for batch in loader:
        model(batch.x + sum(own(batch.n_id).cuda() for own in tables)).sum().backward()
    _, rows = infer(run, [lambda batch: batch.adj_t() @ batch.x], batch_edges=1, device="cuda")
    return run.all_reduce_degrees().tolist(), rows.tolist(), loader.bytes_sent


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_nccl(plain, training_matrix, tmp_path):
    """It has two ranks where there are two GPUs."""
    size = min(torch.cuda.device_count(), 2)
    ranks = Ranks(tmp_path / "store", "nccl", size)
    try:
        copies = own_copies(plain.output, tmp_path, size)
        degrees, rows, sent = zip(
            *ranks.run(over_nccl, copies, training_matrix, size=size), strict=True
        )
    finally:
        ranks.close()
    graph = FullGraph(plain.run)
    assert list(degrees) == [plain.run.degree_tensor.tolist()] * size
    assert [row for own in rows for row in own] == graph.aggregate(graph.features()).tolist()
    assert all(sent) == (size > 1)


def star(folder, leaves):
    """Write every leaf's edge to the hub 0 and back, with no row split."""
    ends = np.arange(1, leaves + 1), np.zeros(leaves, np.int64)
    return write_run(folder, np.concatenate(ends), np.concatenate(ends[::-1]), leaves + 1, 2)


def narrow_results(rank, group, output, dtype, value):
    graph, found = FullGraph(graphpipe.open(output), group=group), {}
    for reduce, scale in (("mean", 1), ("gcn", 1 / 256)):
        x = torch.full((len(graph.global_ids()), 1), value * scale, dtype=dtype, requires_grad=True)
        result = graph.aggregate(x, reduce)
        result.backward(torch.full_like(result, 1 / 4))
        assert result.dtype == x.grad.dtype == dtype
        found[reduce] = result[0].item() / (value * scale), x.grad[0].item()
    return found


@pytest.mark.parametrize(
    ("dtype", "value"), [(torch.float16, 6e4), (torch.bfloat16, 1e38), (torch.float32, 1e38)]
)
def test_only_a_sum_may_overflow_at_a_hub(ranks, tmp_path, dtype, value):
    output, gcn = star(tmp_path, 70_000), 70_000 / (2 * 70_001) ** 0.5
    expected = {"mean": (1, 70_000 / 4), "gcn": (gcn, gcn / 4)}
    spread = ranks.run(narrow_results, output, dtype, value, size=2)[0]
    for found in (spread, narrow_results(0, None, output, dtype, value)):
        for reduce, pair in expected.items():
            assert found[reduce] == pytest.approx(pair, rel=0.01)


def copies_agree(rank, group, output):
    model = torch.nn.Linear(2, 2)
    model.graph = graph = FullGraph(graphpipe.open(output), group=group)
    expected = graph.aggregate(model(graph.features()), "gcn")
    for other in (copy.deepcopy(model), pickle.loads(saved := pickle.dumps(model))):
        assert other.weight is not model.weight
        assert torch.equal(other.graph.aggregate(other(other.graph.features()), "gcn"), expected)
    return saved


def test_a_model_that_holds_a_graph_is_copied_and_pickled(ranks, plain):
    copies_agree(0, None, plain.output)
    ranks.run(copies_agree, plain.output)
    model = pickle.loads(ranks.run(copies_agree, plain.output, size=2)[1])
    with pytest.raises(graphpipe.GraphpipeError, match="saved as rank 1 of 2"):
        model.graph.aggregate(model.graph.features())
