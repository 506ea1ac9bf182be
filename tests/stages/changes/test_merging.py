"""After any Delta operations, a night's run equals a fresh one that is given its owners."""

import numpy as np
import pytest

from tests.runs import assert_whole, partition
from tests.stages.changes.nights import OPERATIONS, Events, contents, owners


def typed(spark, folder, rng):
    """String ids, a reverse, values of every kind, a vertex table and a sliding window."""
    events = Events(spark, folder / "events", rng, enableDeletionVectors="true")
    follows = Events(spark, folder / "follows", rng)

    def settings(night):
        users = spark.range(night, 300 + night).selectExpr("id", "float(id % 7) age")
        users.write.format("delta").mode("overwrite").save(str(folder / "users"))
        rates = {
            "type": ["user", "rates", "item"],
            "table": events.path,
            "where": f"day >= {night} AND (kind != 'b' OR time % 5 != {night % 2})",
            "features": ["weight", "kind"],
            "transforms": {"kind": "category"},
            "label": "fold",
            "time": "time",
            "time_split": "train,70%,val,90%,test",
            "reverse": "rated_by",
        }
        return {
            "nodes": {"user": {"table": str(folder / "users"), "features": ["age"]}, "item": {}},
            "edges": [
                rates,
                {"type": ["user", "to", "user"], "table": follows.path, "split": "fold"},
            ],
            "ids": "string",
            "unknown_vertices": "add",
            "fill_value": 0,
        }

    return [events, events, follows], settings


def undirected(spark, folder, rng):
    """Pairs that repeat, drawn splits, null ends, and a table that has a feed of its own."""
    events = Events(spark, folder / "events", rng, nulls=True, enableChangeDataFeed="true")
    edges = {"table": events.path, "split": {"train": 0.8, "test": 0.2}}
    edges |= {"time": "time"} if rng.random() < 0.5 else {}
    return [events], lambda _: {"edges": [edges], "undirected": True, "null_endpoints": "drop"}


def bare(spark, folder, rng):
    """Many pieces, most vertices fixed, mapped columns, and a path that a URI must escape."""
    properties = {"enableDeletionVectors": "true", "columnMapping.mode": "name"}
    events = Events(spark, folder / "a b+c", rng, **properties)
    sizes = {"block_edges": 600, "driver_edges": 1000, "direction": "out"}
    return [events], lambda _: {"edges": [{"table": events.path}], **sizes}


@pytest.mark.parametrize(
    ("graph", "seed"),
    [
        (undirected, 0),
        pytest.param(typed, 1, marks=pytest.mark.ci),
        pytest.param(bare, 2, marks=pytest.mark.ci),
        *(
            pytest.param(graph, seed, marks=pytest.mark.slow)
            for graph in (typed, undirected, bare)
            for seed in (3, 4, 5)
        ),
    ],
)
def test_nights_equal_fresh_runs(spark, tmp_path, graph, seed):
    rng, output = np.random.default_rng(seed), tmp_path / "out"
    tables, settings_of = graph(spark, tmp_path, rng)
    first = partition(spark, output, parts=3, previous="latest", **settings_of(0))
    for night, operations in enumerate(rng.permutation(OPERATIONS).reshape(3, 2), 1):
        for operation in operations:
            tables[rng.integers(len(tables))].apply(operation)
        settings = settings_of(night) | {"parts": 3}
        run = partition(spark, output, previous="latest", **settings)
        assert run.manifest["read_everything"] is None
        assert run.manifest["metrics"]["rows_read"] < first.manifest["metrics"]["rows_read"] / 2
        assert_whole(output, run)

        nodes = settings.pop("nodes", {"node": {}})
        nodes = {
            n: node | {"assignment": owners(spark, output, run.run_id, n)}
            for n, node in nodes.items()
        }
        fresh = partition(spark, anew := tmp_path / f"fresh-{night}", nodes=nodes, **settings)
        ours, theirs = contents(output, run.run_id), contents(anew, fresh.run_id)
        assert ours.keys() == theirs.keys()
        for key in ours:
            assert ours[key] == theirs[key], key
