"""A database of customers, products and orders, in which rows and vertices have times."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from deltalake import write_deltalake

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph, LinkLoader, NeighborLoader, Task, infer
from tests.runs import assert_whole, command, delta, partition, read_delta
from tests.training.ranks import own_copies

START, YEAR = np.datetime64("2020-01-01", "us"), np.timedelta64(31_556_952, "s")
BUYS, OF = ("order", "product", "product"), ("product", "rev_product", "order")
PLACED, LIKE = ("order", "by", "customer"), ("product", "like", "product")


def days(numbers):
    return START + np.asarray(numbers).astype("m8[D]")


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    """An order may be older than its product, and may have none. Likeness has no time."""
    folder, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    frames = {
        "customer": {
            "id": [f"c{n}" for n in range(20)],
            "born": days(-400 * np.arange(20)),
            "tier": ["a", "b"] * 10,
        },
        "product": {"id": np.arange(15), "at": days(rng.integers(60, size=15))},
        "order": {
            "id": np.arange(400),
            "at": days(rng.permutation(400) // 4),
            "by": [f"c{n % 20}" for n in rng.zipf(1.4, 400)],
            "product": pa.array(rng.zipf(1.4, 400) % 15, mask=np.arange(400) % 7 == 0),
        },
    }
    nodes = {name: {"table": delta(folder / name, **own)} for name, own in frames.items()}
    nodes["customer"] |= {"features": "born,tier", "transforms": {"tier": "category"}}
    nodes["product"] |= {"time": "at"}
    nodes["order"] |= {"time": "at", "foreign_keys": {"by": "customer", "product": "product"}}
    src, dst = rng.integers(15, size=(2, 90))
    like = {"type": LIKE, "table": delta(folder / "like", src=src, dst=dst)}
    run = partition(spark, folder / "out", nodes=nodes, edges=[like], parts=4, hub_degree=12)
    rows = {
        "who": [f"c{n % 20}" for n in range(90)],
        "day": days(rng.integers(110, size=90)).astype("M8[D]"),
    }
    rows |= {"label": np.arange(90) / 2, "split": ["train", "train", "test"] * 30}
    for start in (0, 50):
        write_deltalake(folder / "task", pa.table(rows).slice(start, 50), mode="append")
    frames = {name: pa.table(own).to_pandas().set_index("id") for name, own in frames.items()}
    return SimpleNamespace(
        folder=folder, run=run, task=pd.DataFrame(rows), like=(src, dst), **frames
    )


def task_of(run, folder, **options):
    return Task(run, folder / "task", node_type="customer", id="who", time="day", **options)


def pairs(run, batch, kind):
    """Return each sampled edge's subgraph and the user's ids of its ends."""
    index = batch.edge_index_dict[kind]
    ends = (
        run.user_ids(batch.n_id_dict[n][at], n).to_pylist()
        for n, at in zip(kind[::2], index, strict=True)
    )
    return sorted(zip(batch.batch_dict[kind[2]][index[1]].tolist(), *ends, strict=True))


def predicted(rank, group, copies, folder, table):
    run = graphpipe.open(copies[rank])
    task = task_of(run, folder, group=group)
    fanouts = {PLACED: [-1, 0, 0], OF: [0, -1, 0], LIKE: [0, 0, -1]}
    batches = list(
        NeighborLoader(run, fanouts, task["train"], batch_size=8, mode="distributed", group=group)
    )
    numbers, labels = (torch.cat([getattr(b, name) for b in batches]) for name in ("input_id", "y"))
    task.write(table, numbers, {"seen": labels})
    return pickle.dumps(batches)


def test_each_row_sees_only_its_past_and_goes_back_as_itself(ranks, shop, tmp_path):
    run, copies = shop.run, own_copies(shop.folder / "out", tmp_path, 3)
    assert_whole(shop.folder / "out", run)
    assert run.manifest["format_version"] == 3
    found = ranks.run(predicted, copies, shop.folder, tmp_path / "t", size=3)
    wanted = shop.task[shop.task.split == "train"]
    written = read_delta(tmp_path / "t").sort_by("seen")
    assert written.schema.field("day").type == pa.date32()
    assert [*zip(*written.to_pydict().values(), strict=True)] == [
        *zip(wanted.who, wanted.day.dt.date, wanted.label, strict=True)
    ]
    for batch in (batch for own in found for batch in pickle.loads(own)):
        rows, expected = (
            shop.task.iloc[(2 * batch.y).long().tolist()],
            {PLACED: [], OF: [], LIKE: []},
        )
        for n, row in enumerate(rows.itertuples()):
            orders = shop.order[(shop.order.by == row.who) & (shop.order["at"] < row.day)]
            born = set(shop.product.index[shop.product["at"] < row.day])
            bought = orders["product"][orders["product"].isin(born)]
            expected[PLACED] += [(n, order, row.who) for order in orders.index]
            expected[OF] += [(n, product, order) for order, product in bought.items()]
            expected[LIKE] += [
                (n, a, b) for a, b in zip(*shop.like, strict=True) if a in born and b in set(bought)
            ]
        for kind, edges in expected.items():
            assert pairs(run, batch, kind) == sorted(edges)
        customers = shop.customer.loc[rows.who]
        ages = (rows.day.to_numpy() - customers.born.to_numpy()) / YEAR
        np.testing.assert_allclose(batch.numbers("customer")[:, 0], ages, atol=1e-4)
        assert batch.categories("customer").equal(
            torch.tensor(1 + (customers.tier == "b").to_numpy()[:, None])
        )
        orders = run.user_ids(batch.n_id_dict["order"], "order").to_pylist()
        assert (
            batch.node_time_dict["order"].tolist()
            == shop.order["at"][orders].to_numpy("M8[us]").astype(int).tolist()
        )


@pytest.mark.parametrize("exclude", [None, False])
def test_no_negative_is_drawn_before_its_time(shop, exclude):
    options = {"edge_type": BUYS, "negatives": 3, "temporal": "last", "exclude": exclude}
    (batch,) = LinkLoader(shop.run, [2], **options)
    targets = batch.edge_label_index[1, batch.edge_label == 0]
    assert len(targets) > 500
    assert (
        batch.node_time_dict["product"][targets]
        < batch.seed_time[batch.batch_dict["product"][targets]]
    ).all()


def test_a_seed_edge_without_a_time_is_still_hidden(shop):
    options = {"edge_type": LIKE, "negatives": 0, "temporal": "last", "seed_time": days(99)}
    for batch in LinkLoader(shop.run, {LIKE: [3]}, batch_size=30, **options):
        drawn, seeds = (
            {*map(tuple, own.T.tolist())}
            for own in (batch.edge_index_dict[LIKE], batch.edge_label_index)
        )
        assert len(drawn) > 30
        assert not drawn & seeds


def test_infer_is_held_to_a_moment(shop):
    def counts(batch):
        kind = {"customer": PLACED, "product": LIKE}.get(batch.seed_type, OF)
        found = batch.edge_index_dict[kind][1].bincount(minlength=batch.batch_size)
        assert kind != LIKE or batch.in_degree_dict[LIKE][: batch.batch_size].equal(found)
        first = batch.x_dict["customer"][: batch.batch_size, 0] if kind == PLACED else found
        return torch.stack([found.float(), first.float()], 1)

    ids, rows = infer(shop.run, [counts], time=days(30))
    names = shop.run.user_ids(ids["customer"], "customer").to_pylist()
    past = shop.order.by[shop.order["at"] < days(30)].value_counts().reindex(names, fill_value=0)
    assert rows["customer"][:, 0].tolist() == past.tolist()
    np.testing.assert_allclose(
        rows["customer"][:, 1], (days(30) - shop.customer.born[names]) / YEAR, atol=1e-4
    )
    assert rows["product"][:, 0].sum() == (shop.product["at"][shop.like[0]] < days(30)).sum()


@pytest.mark.short
def test_without_a_time_a_date_is_an_age_at_the_runs_moment(shop):
    graph, now = FullGraph(shop.run), np.datetime64(shop.run.manifest["as_of"][:19])
    born = shop.customer.born[
        shop.run.user_ids(graph.global_ids("customer"), "customer").to_pylist()
    ]
    (batch,) = NeighborLoader(shop.run, [], node_type="customer", shuffle=False)
    for x in (graph.features("customer"), batch.x_dict["customer"]):
        np.testing.assert_allclose(x[:, 0], (now - born) / YEAR, atol=1e-4)
    assert (shop.run.num_features("customer"), shop.run.num_categories("customer")) == (2, [3])


def test_a_refresh_renews_the_times(spark, shop, tmp_path, capsys):
    shutil.copytree(shop.folder / "out", tmp_path / "out")
    table = delta(tmp_path / "products", id=np.arange(15), at=days(np.arange(15)))
    (config := tmp_path / "job.yaml").write_text(f"nodes: {{product: {{table: {table}}}}}")
    command(capsys, "refresh", tmp_path / "out", "--from", "latest", "--config", config)
    run = graphpipe.open(tmp_path / "out")
    for part in map(run.part, range(4)):
        ids = run.user_ids(part.global_ids("product")[: part.num_owned("product")], "product")
        assert part.time("product").tolist() == days(ids.to_numpy()).astype(int).tolist()
    assert run.manifest["node_types"]["customer"] == shop.run.manifest["node_types"]["customer"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"who": ["c1", "nobody"]}, "such as \\['nobody'\\]"),
        ({"day": pa.array([None, 1], pa.date32())}, "day is null"),
        ({"day": ["2020", "2021"]}, "which is no time"),
        ({"day": [1, 2]}, "far outside"),
        ({"label": [1, None]}, "split of their own"),
        ({"split": ["val", "val"]}, "no split of"),
    ],
)
def test_a_bad_task_is_refused(shop, tmp_path, change, words):
    rows = {"who": ["c1", "c2"], "day": days([1, 2]), "label": [0, 1], "split": ["train"] * 2}
    delta(tmp_path / "task", **rows | change)
    with pytest.raises(InputError, match=words):
        NeighborLoader(shop.run, [2], task_of(shop.run, tmp_path)["train"])


def masked(rank, group, output):
    run = graphpipe.open(output)
    masks = torch.arange(400) % 3 == 0, FullGraph(run, group=group).mask("train")
    options = {"batch_size": 8, "mode": "distributed", "group": group}
    found = [
        [n for b in NeighborLoader(run, [2], mask, **options) for n in b.input_id.tolist()]
        for mask in masks
    ]
    given = torch.arange(100 + 9 * rank).flip(0)
    batches = list(NeighborLoader(run, [2], given, drop_last=True, **options))
    assert [batch.batch_size for batch in batches] == [8] * 12
    assert all(given[b.input_id].equal(b.n_id[:8]) and b.num_nodes == len(b.x) for b in batches)
    return found


def test_pygs_habits(ranks, plain):
    thirds, train = zip(*ranks.run(masked, plain.output, size=2), strict=True)
    assert sorted(thirds[0] + thirds[1]) == [*range(0, 400, 3)]
    assert (
        sorted(train[0] + train[1]) == FullGraph(plain.run).mask("train").nonzero()[:, 0].tolist()
    )
    assert (plain.run.num_features(), plain.run.num_classes()) == (2, 7)
