import numpy as np
import pandas as pd
import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph, recommend
from graphpipe.training.ranking import index, recommending, scoring
from tests.runs import delta, partition, read_delta
from tests.training.ranks import own_copies
from tests.training.stored import links


def rows_of(run, node_type, width=6):
    """Small integers, so that scores are exact and many tie."""
    generator = torch.Generator().manual_seed(len(node_type))
    return torch.randint(-9, 9, (run.num_vertices(node_type), width), generator=generator).float()


def written(rank, group, copies, kind, table, options):
    run = graphpipe.open(copies[rank])
    graph = FullGraph(run, group=group)
    rows = [rows_of(run, name)[graph.global_ids(name)] for name in kind[::2]]
    with pytest.MonkeyPatch.context() as patch:
        for module, name, size in [
            (recommending, "SOURCES", 90),
            (scoring, "TILE", 70),
        ]:
            patch.setattr(module, name, size)
        return recommend(run, *rows, table, edge_type=kind, group=group, **options)


def assert_as_dense(run, kind, table, seen, k):
    scores = rows_of(run, kind[0]) @ rows_of(run, kind[2]).T
    for pair in seen + [(n, n) for n in range(len(scores)) if kind[0] == kind[2]]:
        scores[pair] = -torch.inf
    found = read_delta(table).to_pandas()
    src, dst = run.global_ids(found.src, kind[0]), run.global_ids(found.dst, kind[2])
    assert scores[src, dst].tolist() == found.score.tolist()
    wanted = scores.sort(descending=True, stable=True)
    assert wanted.indices[src, found["rank"] - 1].tolist() == dst.tolist()
    assert (
        len(found) == len(found.groupby(["src", "rank"])) == wanted.values[:, :k].isfinite().sum()
    )
    assert set(found.run_id) == {run.run_id}


@pytest.mark.parametrize(("size", "exclude"), [(2, True), (3, ["train"]), (4, False)])
def test_it_equals_dense_torch(ranks, plain, tmp_path, size, exclude):
    kind, copies = ("node", "to", "node"), own_copies(plain.output, tmp_path, size)
    found = ranks.run(written, copies, kind, tmp_path / "t", {"exclude": exclude}, size=size)
    seen = links(plain.run, kind, None if exclude is True else "train") if exclude else []
    assert_as_dense(plain.run, kind, tmp_path / "t", seen, 20)
    assert found == [1] * size


def test_string_ids_and_too_few_targets(spark, ranks, tmp_path):
    rng, kind = np.random.default_rng(0), ("user", "likes", "place")
    src = [f"ü{n}" for n in rng.integers(40, size=300)]
    dst = ["é" * n for n in rng.zipf(1.5, 300) % 12]
    edges = [{"type": kind, "table": delta(tmp_path / "edges", src=src, dst=dst)}]
    run = partition(spark, tmp_path / "out", edges=edges, parts=4, hub_degree=20)
    ranks.run(written, own_copies(tmp_path / "out", tmp_path), kind, tmp_path / "t", {"k": 9})
    assert_as_dense(run, kind, tmp_path / "t", links(run, kind), 9)
    written(0, None, [tmp_path / "out"], kind, tmp_path / "t", {"k": 3})
    assert_as_dense(run, kind, tmp_path / "t", links(run, kind), 3)
    with pytest.raises(InputError, match="holds no recommendations"):
        written(0, None, [tmp_path / "out"], kind, tmp_path / "edges", {})
    with pytest.raises(InputError, match="k must be"):
        written(0, None, [tmp_path / "out"], kind, tmp_path / "t", {"k": 0})


def test_an_index_finds_the_share_that_it_reports_and_nothing_seen(spark, tmp_path):
    items, generator = np.arange(20_000), torch.Generator().manual_seed(0)
    edges = [
        {
            "type": ["user", "likes", "item"],
            "table": delta(tmp_path / "e", src=items % 400, dst=items),
        }
    ]
    run = partition(spark, tmp_path / "out", edges=edges, parts=2, method="hash")
    tastes = torch.randn(50, 15, generator=generator)
    rows = [
        tastes[run.user_ids(torch.arange(count), name).to_numpy() % 50]
        + 0.3 * torch.randn(count, 15, generator=generator)
        for name, count in (("user", 400), ("item", 20_000))
    ]
    recommend(run, *rows, tmp_path / "exact")
    reported = recommend(run, *rows, tmp_path / "near", recall=0.8)
    exact, near = (read_delta(tmp_path / name).to_pandas() for name in ("exact", "near"))
    assert len(near) == len(exact)
    assert (near.dst % 400 != near.src).all()
    assert 0.8 <= reported < 1
    assert len(pd.merge(exact, near, on=["src", "dst"])) / len(exact) == pytest.approx(
        reported, abs=0.03
    )


def through_an_index(rank, group, output, table, least):
    """Sources of zeros tie everywhere, and lists are longer than a tile."""
    run, generator = graphpipe.open(output), torch.Generator().manual_seed(0)
    rows = torch.randn(run.num_vertices(), 3, generator=generator)
    sources = rows * (torch.arange(len(rows))[:, None] % 5 > 0)
    own = FullGraph(run, group=group).global_ids()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "_LEAST_INDEXED", least)
        patch.setattr(index, "_TRAINED_ON", 4)
        patch.setattr(recommending, "_ANSWERS", 32 * 150)
        patch.setattr(scoring, "TILE", 8)
        found = recommend(run, sources[own], rows[own], table, 5, recall=0.8, group=group)
    return found, (sources @ rows.T).numpy()


@pytest.mark.parametrize(("size", "least"), [(2, 1), (3, 150)])  # Then only one rank has lists.
def test_an_index_on_several_ranks_gives_true_scores(ranks, plain, tmp_path, size, least):
    reported, scores = ranks.run(through_an_index, plain.output, tmp_path, least, size=size)[0]
    seen = np.array(links(plain.run, ("node", "to", "node"))).T
    scores[tuple(seen)] = scores[np.diag_indices(len(scores))] = -np.inf
    found = read_delta(tmp_path).to_pandas()
    src, dst = (plain.run.global_ids(found[end]).numpy() for end in ("src", "dst"))
    np.testing.assert_allclose(found.score, scores[src, dst], atol=1e-5)
    assert len(found) == len(found.groupby(["src", "dst"])) == 5 * len(scores)
    share = np.mean(scores[src, dst] >= np.sort(scores)[src, -5])
    assert 0.8 <= share == pytest.approx(reported, abs=0.05)
    assert reported < 1
