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


def one_step(rank, group, output, half):
    embedding = Embedding(graphpipe.open(output), 32, half=half, group=group)
    rows = embedding(torch.arange(400).repeat(3))
    shares = 1 + torch.arange(1200)[:, None] % 4  # So the rows have four gradients among them.
    (rows * shares * torch.linspace(1, 2, 32) * 1e-12).sum().backward()
    return (
        rows.detach().numpy(),
        embedding.weight.grad.to_dense().numpy(),
        embedding._world.bytes_sent,
    )


def test_a_row_and_a_distinct_gradient_travel_once_and_at_will_in_half_precision(ranks, plain):
    whole, half = (ranks.run(one_step, plain.output, half, size=2) for half in (False, True))
    for found, size in ((whole, 4), (half, 2)):
        assert sum(own[2] for own in found) == 2 * 8 + 400 * 2 * 4 + (400 + 2 * 4) * 32 * size
    for exact, rounded in zip(whole, half, strict=True):
        np.testing.assert_equal(rounded[0], torch.tensor(exact[0]).bfloat16().float().numpy())
        np.testing.assert_allclose(rounded[1], exact[1], rtol=2**-8)


def permuted_gradients(rank, group, output):
    embedding = Embedding(graphpipe.open(output), 3, group=group)
    embedding(torch.arange(400)).backward(torch.eye(3).repeat(134, 1)[:400])
    return embedding.weight.grad.to_dense().numpy()


def test_gradients_with_the_same_numbers_in_another_order_are_kept_apart(ranks, plain):
    found = np.concatenate(ranks.run(permuted_gradients, plain.output, size=2))
    np.testing.assert_equal(found, np.tile(np.eye(3), (134, 1))[:400])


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


def step(embedding, optimizer, run, ids):
    optimizer.zero_grad()
    embedding(run.global_ids(ids, "number")).sin().sum().backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("name", "options"),
    [("SparseAdam", {}), ("Adagrad", {"lr_decay": 0.5}), ("SGD", {"momentum": 0.9})],
)
def test_rows_and_their_optimiser_outlast_a_night_away(nights, tmp_path, name, options):
    def made(folder, seed):
        embedding = Embedding(run := graphpipe.open(nights / folder), 3, "number", seed=seed)
        return embedding, getattr(torch.optim, name)(embedding.parameters(), 0.1, **options), run

    first, away, back, ids = made("4", 0), made("7", 1), made("4", 2), -np.arange(100)
    step(*first, ids)
    first[0].save(tmp_path, optimizer=first[1])
    assert away[0].load(tmp_path, optimizer=away[1]) == 30
    away[0].save(tmp_path, optimizer=away[1])
    assert back[0].load(tmp_path, optimizer=back[1]) == 0
    for own in (first, back):
        step(*own, ids[::3])
    torch.testing.assert_close(back[0].weight, first[0].weight)
    table = read_delta(tmp_path).to_pandas()
    assert table.run_id.value_counts().to_dict() == {away[2].run_id: 110, first[2].run_id: 20}
    assert set(table.node_type) == {"number"}

    back[0].save(tmp_path)
    with pytest.raises(InputError, match=f"state of no optimiser, and not of {name}"):
        back[0].load(tmp_path, optimizer=back[1])
    assert away[0].load(tmp_path) == 0
    assert away[0].load(tmp_path, version=0) == 30
    with pytest.raises(InputError, match="version 9"):
        away[0].load(tmp_path, version=9)
    with pytest.raises(InputError, match="not given this embedding's"):
        away[0].save(tmp_path, optimizer=back[1])


def test_one_node_types_table_is_refused_for_another(typed, tmp_path):
    users, movies = (Embedding(typed.run, 2, name) for name in ("user", "movie"))
    movies.save(tmp_path)
    for use in (users.load, users.save):
        with pytest.raises(InputError, match="node type movie, and this embedding is of user"):
            use(tmp_path)


def test_a_table_is_read_whatever_its_features(spark, plain, tmp_path):
    saved, loaded, name = (
        Embedding(plain.run, 2),
        Embedding(plain.run, 2, seed=1),
        f"delta.`{tmp_path}`",
    )
    saved.save(tmp_path)
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES (delta.enableDeletionVectors = true)")
    spark.sql(f"DELETE FROM {name} WHERE id < 7")
    assert list(tmp_path.glob("deletion_vector_*"))
    assert loaded.load(tmp_path) == 7
    assert (saved.weight == loaded.weight).all(1).tolist() == (plain.ids >= 7).tolist()
    saved.save(tmp_path)
    assert spark.table(name).count() == 400
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES (delta.columnMapping.mode = 'name')")
    spark.sql(f"ALTER TABLE {name} DROP COLUMN run_id")
    spark.sql(f"UPDATE {name} SET embedding = array(id, 0) WHERE id < 7")
    assert loaded.load(tmp_path) == 0
    assert loaded.weight[plain.run.global_ids(range(7)), 0].tolist() == list(range(7))
