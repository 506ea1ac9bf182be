import numpy as np
import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.training import Embedding, saved_rows
from tests.runs import delta, partition, read_delta


def ids_for(rank, step):
    """With repeats, and none at all on rank 1."""
    return torch.tensor(
        np.random.default_rng([rank, step]).integers(400, size=(30 * (rank != 1), 2))
    )


def loss(rows):
    return (rows[:, 0] * rows[:, 1]).sum(1).sin().sum()


def trained(rank, group, output, name):
    embedding = Embedding(graphpipe.open(output), 5, group=group)
    optimizer = getattr(torch.optim, name)(embedding.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        loss(embedding(ids_for(rank, step))).backward()
        optimizer.step()
    return embedding.weight.detach().numpy()


@pytest.mark.parametrize("name", ["SGD", "SparseAdam", "Adagrad"])
def test_it_trains_to_the_rows_of_torchs_own(ranks, plain, name):
    start = Embedding(plain.run, 5).weight.detach()
    oracle = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, sparse=True)
    optimizer = getattr(torch.optim, name)(oracle.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        (sum(loss(oracle(ids_for(rank, step))) for rank in range(3)) / 3).backward()
        optimizer.step()
    found = torch.tensor(np.concatenate(ranks.run(trained, plain.output, name, size=3)))
    torch.testing.assert_close(found, oracle.weight.detach(), rtol=1e-4, atol=1e-4)
    assert not torch.equal(found, start)


@pytest.fixture(scope="module")
def nights(spark, tmp_path_factory):
    """Two runs, with integer and with text ids. Overnight 20 vertices go and 30 come."""
    folder = tmp_path_factory.mktemp("nights")
    for parts, ids in [(4, np.arange(100)), (7, np.arange(20, 130))]:
        names = ["é" * (i % 3) + str(i) for i in ids]
        edges = [
            {
                "type": ["number", "is", "text"],
                "table": delta(folder / f"e{parts}", src=-ids, dst=names),
            }
        ]
        partition(spark, folder / str(parts), edges=edges, parts=parts, method="hash")
    return folder


def rows_by_id(rank, group, output, name, table, loads):
    run = graphpipe.open(output)
    embedding = Embedding(run, 3, name, group=group, seed=int(loads))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saved_rows, "_NUMBERS", 20)
        fresh = embedding.load(table) if loads else embedding.save(table) or embedding.save(table)
    ids = run.user_ids(embedding.global_ids(), name).to_pylist()
    return fresh, dict(zip(ids, embedding.weight.tolist(), strict=True))


@pytest.mark.parametrize("name", ["number", "text"])
def test_rows_saved_from_4_parts_load_into_7(ranks, nights, tmp_path, name):
    saved = ranks.run(rows_by_id, nights / "4", name, tmp_path, False, size=2)
    old, table = saved[0][1] | saved[1][1], read_delta(tmp_path).to_pydict()
    assert (len(table["id"]), dict(zip(table["id"], table["embedding"], strict=True))) == (100, old)
    run = graphpipe.open(nights / "7")
    fresh = zip(
        run.user_ids(range(110), name).to_pylist(),
        Embedding(run, 3, name, seed=1).weight.tolist(),
        strict=True,
    )
    counts, rows = zip(
        *ranks.run(rows_by_id, nights / "7", name, tmp_path, True, size=3), strict=True
    )
    assert (counts, rows[0] | rows[1] | rows[2]) == (
        (30,) * 3,
        {i: old.get(i, row) for i, row in fresh},
    )


def test_tables_that_do_not_fit_are_refused_and_nothing_changes(nights, tmp_path):
    embedding = Embedding(graphpipe.open(nights / "4"), 2, "number")
    before = embedding.weight.tolist()
    tables = {
        "width 3": {"id": [-1], "embedding": [[1.0, 2, 3]]},
        "ids of .* are string": {"id": ["-1"], "embedding": [[1.0, 2]]},
        "several rows": {"id": [-1, -1], "embedding": [[1.0, 2]] * 2},
        "needs the columns": {"id": [-1], "score": [1.0]},
    }
    for number, (words, columns) in enumerate(tables.items()):
        with pytest.raises(InputError, match=words):
            embedding.load(delta(tmp_path / str(number), **columns))
    with pytest.raises(InputError, match="no Delta table"):
        embedding.load(tmp_path / "missing")
    with pytest.raises(InputError, match="another table"):
        embedding.save(tmp_path / "3")
    assert embedding.weight.tolist() == before
