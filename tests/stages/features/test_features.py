"""Features, labels and splits on their way into the shards."""

import numpy as np
import pytest
import torch
from pyspark.ml.linalg import Vectors

from graphpipe import InputError
from graphpipe.pipeline import running
from graphpipe.settings.models import NodeSource
from graphpipe.stages.inputs.features import with_usual_columns
from graphpipe.stages.inputs.undirected import distinct_pairs
from tests import graphs
from tests.runs import assert_whole, checksums, delta, partition, stored_edges


def joined(run, read):
    return torch.cat([read(run.part(number)) for number in range(run.num_parts)])


def members(run, split):
    return joined(run, lambda part: part.global_ids()[part.split(split)])


def test_every_row_lines_up_whatever_the_order_of_the_input(spark, tmp_path, monkeypatch):
    src, dst = graphs.communities(600, 6000, 20)
    runs = []
    for seed in range(2):
        monkeypatch.setattr(running, "SMALL_GRAPH", seed * 10**6)  # On executors, then the driver.
        rng, folder = np.random.default_rng(seed), tmp_path / str(seed)
        for ids in np.array_split(rng.permutation(601), 3):
            vertices = delta(
                folder / "vertices",
                "append",
                id=ids,
                age=(ids % 100).astype(np.int16),
                embedding=[np.float32([i, i / 2, -i]) for i in ids],
                kind=[None if i % 10 == 1 else "cba"[i % 3] for i in ids],
                fold=[["train", "val", None][min(i // 200, 2)] for i in ids],
            )
        for rows in np.array_split(rng.permutation(6000), 3):
            extra = {"row": rows, "bits": [[r % 2 == 0, True] for r in rows.tolist()]}
            edges = delta(folder / "edges", "append", src=src[rows], dst=dst[rows], **extra)
        attributes = {"features": "age,embedding", "label": "kind", "split": "fold"}
        attributes |= {"block_edges": 1000}
        attributes |= {"edge_features": ["row", "bits"], "edge_split": "train=0.7,test=0.2"}
        runs.append(
            partition(spark, tmp_path, edges=edges, vertices=vertices, parts=4, **attributes)
        )
    run = runs[0]
    assert checksums(run) == checksums(runs[1])
    assert_whole(tmp_path, run)

    ids = np.array(run.user_ids(range(601)))
    assert joined(run, lambda p: p.feature("age")).tolist() == (ids % 100).tolist()
    assert joined(run, lambda p: p.feature("embedding")).tolist() == [[i, i / 2, -i] for i in ids]
    labels = np.where(ids % 10 == 1, -1, 2 - ids % 3)
    assert joined(run, lambda p: p.label()).tolist() == labels.tolist()
    assert sorted(ids[members(run, "val")]) == [i for i in range(200, 400) if i % 10 != 1]
    assert max(len(run.part(n).split("train")) for n in range(4)) <= 52
    described = run.manifest["node_types"]["node"]
    assert described["label"]["classes"] == ["a", "b", "c"]
    assert described["features"] == {
        "age": {"dtype": "int16", "shape": []},
        "embedding": {"dtype": "float32", "shape": [3]},
    }

    rows = joined(run, lambda p: p.edge_feature("row")).numpy()
    stored = [edge[:2] for edge in stored_edges(tmp_path, run.run_id)]
    assert stored == list(zip(src[rows], dst[rows], strict=True))
    assert sorted(rows) == list(range(6000))
    assert joined(run, lambda p: p.edge_feature("bits"))[:, 0].tolist() == (rows % 2 == 0).tolist()
    train, test = (
        joined(run, lambda p, name=name: p.edge_feature("row")[p.edge_split(name)]).numpy()
        for name in ("train", "test")
    )
    assert (len(train) / 6000, len(test) / 6000) == pytest.approx((0.7, 0.2), abs=0.03)
    assert not {frozenset((src[r], dst[r])) for r in train} & {
        frozenset((src[r], dst[r])) for r in test
    }


def test_vectors_fills_merges_and_added_vertices(spark, tmp_path):
    rows = [
        (1, Vectors.dense(1, 2), [7], 0.5),
        (2, Vectors.sparse(2, {1: 3}), [None, 8], None),
        (3, None, None, 2.0),
    ]
    vertices = spark.createDataFrame(rows, ["id", "vector", "list", "label"])
    edges = spark.createDataFrame(
        [(1, 2, 1), (2, 1, 2), (3, 4, None), (4, 4, 5)], "src long, dst long, w int"
    )
    settings = {"features": "vector,list", "label": "label", "edge_features": "w", "merge": "mean"}
    settings |= {
        "fill_value": -1,
        "unknown_vertices": "add",
        "undirected": True,
        "no_publish": True,
    }
    run = partition(spark, tmp_path, edges=edges, vertices=vertices, **settings)
    order = run.global_ids([1, 2, 3, 4])
    assert joined(run, lambda p: p.feature("vector"))[order].tolist() == [
        [1, 2],
        [0, 3],
        [-1, -1],
        [-1, -1],
    ]
    assert joined(run, lambda p: p.feature("list"))[order].tolist() == [
        [7, -1],
        [-1, 8],
        [-1, -1],
        [-1, -1],
    ]
    np.testing.assert_equal(
        joined(run, lambda p: p.label())[order].numpy(), [0.5, np.nan, 2, np.nan]
    )
    stored = [edge[:2] for edge in stored_edges(tmp_path, run.run_id)]
    weights = dict(zip(stored, joined(run, lambda p: p.edge_feature()).tolist(), strict=True))
    assert weights == {(1, 2): 1.5, (2, 1): 1.5, (3, 4): -1, (4, 3): -1, (4, 4): 5}


@pytest.mark.parametrize(
    ("merge", "expected"), [("sum", [4, 9]), ("mean", [2, 4.5]), ("min", [1, 2]), ("max", [3, 7])]
)
def test_lists_merge_element_by_element(spark, merge, expected):
    edges = spark.createDataFrame(
        [(1, 2, [1, 7]), (2, 1, [3, 2])], "src long, dst long, f array<int>"
    )
    assert [row["f"] for row in distinct_pairs(edges, merge).collect()] == [expected]


@pytest.mark.parametrize(
    ("value", "settings", "words"),
    [
        ("if(id = 2, null, 1.0D)", {"features": "c"}, "nulls in 1 rows; see the rows of 2"),
        (
            "sequence(0, least(id, 2))",
            {"features": "c"},
            "lists of 2 to 3 numbers; see the rows of 1",
        ),
        ("if(id = 2, null, 1)", {"features": "c", "fill_value": 0.5}, "cannot hold"),
        ("'text'", {"features": "c"}, "c of .* is string"),
        ("'../x'", {"split": "c"}, "cannot name splits"),
        ("1", {"features": "d"}, "no column named 'd'"),
        ("1", {"balance": "train"}, "Cannot balance 'train'"),
        ("1", {"edge_features": "w", "undirected": True}, r"such as \(1, 2\). Pass --merge"),
        ("1", {"edge_split": "w", "undirected": True, "merge": "sum"}, "one label, split"),
    ],
)
def test_bad_attributes_are_refused(spark, tmp_path, value, settings, words):
    edges = spark.createDataFrame([(1, 2, 1), (2, 1, 2)], "src long, dst long, w int")
    vertices = spark.range(1, 4).selectExpr("id", f"{value} c")
    with pytest.raises(InputError, match=words):
        partition(spark, tmp_path, edges=edges, vertices=vertices, **settings)
    assert not (tmp_path / "shards").exists()


def test_each_usual_column_is_a_default_of_its_own(spark):
    frame = spark.createDataFrame([], "id long, Features double, label long, split string")
    source = with_usual_columns(NodeSource(label="", split="train=1"), frame)
    assert (source.features, source.label, source.split) == (["features"], None, {"train": 1.0})
    assert with_usual_columns(NodeSource(), frame.select("id")) == NodeSource()
