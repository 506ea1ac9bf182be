"""Weights, maxima and the softmax over in-edges, against dense torch."""

import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph

WRITES, BUYS = ("user", "writes", "user"), ("user", "buys", "item")


def dense(frame, x, weights, reduce, targets, loops):
    """`x` is by vertex, head and feature, and `weights` by edge and head."""
    into = (torch.arange(targets)[:, None] == torch.tensor(frame.dst.values)).double()
    out_of = (torch.tensor(frame.src.values)[:, None] == torch.arange(len(x))).double()
    if reduce == "max":
        messages = weights[:, :, None] * x[frame.src.values.copy()]
        return torch.stack([messages[own].amax(0) if own.any() else 0 * x[0] for own in into > 0])
    if reduce == "attention":
        weights = torch.stack(
            [own.masked_fill(into == 0, -1e9).softmax(1).mul(into).sum(0) for own in weights.T], 1
        )
    matrix = (into * weights.T[:, None]) @ out_of
    if reduce == "gcn":
        matrix = matrix + torch.eye(targets) if loops else matrix
        after, before = (matrix.sum(axis, keepdim=True).clamp(min=1e-9) ** -0.5 for axis in (2, 1))
        matrix = after * matrix * (after.mT if loops else before)
    sums = torch.einsum("hts,shf->thf", matrix, x)
    return sums / into.sum(1).clamp(min=1)[:, None, None] if reduce == "mean" else sums


def compared(rank, group, output, frame, kind, parts):
    run = graphpipe.open(output)
    graph, counts = (
        FullGraph(run, parts and parts[rank], group=group),
        [run.num_vertices(n) for n in kind[::2]],
    )
    rows, (sources, targets) = (
        graph.edge_features(kind)[:, 0].long(),
        map(graph.global_ids, kind[::2]),
    )
    assert graph.edges(kind).T.tolist() == frame.iloc[rows][["src", "dst"]].values.tolist()
    train, column = frame[frame.fold == "train"], torch.tensor(frame.w.values)[:, None]
    kept, random = torch.tensor(train.row.values), torch.Generator().manual_seed(0)
    cases = [(own, how) for own in ("sum", "mean", "max", "gcn") for how in ("column", "heads")]
    for reduce, how in [*cases, ("max", None), ("attention", "heads")]:
        shapes = (counts[0], 2, 3), (counts[1], 2), (len(frame), 2), (counts[1], 2, 3)
        x, of_targets, each, gradient = (
            torch.rand(own, generator=random).double() for own in shapes
        )
        x = (x * 4).floor() - 2 if reduce == "max" else x  # With ties, and below 0.
        whole = [own.requires_grad_() for own in (x, of_targets, each)]
        mine = [
            own.detach()[i].requires_grad_()
            for own, i in zip(whole, (sources, targets, rows), strict=True)
        ]
        weights = {"column": column.expand(-1, 2), "heads": each, None: torch.ones_like(each)}[how]
        given = {"column": "w", "heads": mine[2], None: None}[how]
        if reduce == "attention":
            weights = (
                900 * each + x[frame.src.values.copy(), :, 0] * of_targets[frame.dst.values.copy()]
            )
            ends = (
                graph.at_edges(mine[0][:, :, 0], "src", kind),
                graph.at_edges(mine[1], "dst", kind),
            )
            given = graph.softmax(900 * given + ends[0] * ends[1], kind)
        expected = dense(train, x, weights[kept], reduce, counts[1], kind == WRITES)
        found = graph.aggregate(mine[0], reduce.replace("attention", "sum"), kind, weight=given)
        torch.testing.assert_close(found, expected[targets], msg=f"{reduce} by {how}")
        expected.backward(gradient)
        found.backward(gradient[targets])
        for own, oracle, i in zip(mine, whole, (sources, targets, rows), strict=True):
            torch.testing.assert_close(own.grad, None if oracle.grad is None else oracle.grad[i])
    return len(rows)


@pytest.mark.parametrize(
    ("kind", "size", "parts"),
    [(BUYS, 1, None), (WRITES, 2, None), (BUYS, 3, None), (BUYS, 3, [[0, 2], [], [1, 3]])],
)
def test_values_and_gradients_equal_dense_torch(ranks, events, kind, size, parts):
    arguments = events.output, events.edges[kind], kind, parts
    counts = (
        ranks.run(compared, *arguments, size=size) if size > 1 else [compared(0, None, *arguments)]
    )
    assert sum(counts) == len(events.edges[kind]) * 3 // 4


def test_narrow_rows_keep_their_type_and_bad_weights_are_refused(events):
    graph, x = FullGraph(events.run), torch.rand(200, 3).bfloat16()
    for reduce in ("sum", "max"):
        expected = graph.aggregate(x.float(), reduce, BUYS, weight="w").bfloat16()
        with torch.autocast("cpu"):
            assert torch.equal(graph.aggregate(x, reduce, BUYS, weight="w"), expected)
    for weight, words in [
        ("mass", "no feature of"),
        (x, "1,125 edges"),
        (torch.ones(1125, 2), "second"),
    ]:
        with pytest.raises(InputError, match=words):
            graph.aggregate(x, "sum", BUYS, weight=weight)
