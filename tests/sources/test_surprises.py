"""What is legal and yet seldom meant is a warning, with a count, examples and the remedy."""

import html
import math

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe.training import FullGraph, NeighborLoader
from tests.runs import command, delta

IDS = np.arange(40)
RING = {"src": IDS, "dst": (IDS + 1) % 40}


@pytest.fixture
def job(spark, tmp_path):
    features = [[math.nan if i in (3, 4) else 1.0, math.inf if i == 5 else 2.0] for i in IDS]
    labels = [[-1, 1][i % 2] if i < 20 else None for i in IDS]
    vertices = delta(tmp_path / "vertices", id=IDS, features=features, label=labels)
    weights = np.where(IDS == 7, -math.inf, np.where(IDS == 9, 1e300, 1))
    edges = delta(tmp_path / "edges", weight=weights, **RING)
    return [
        *("partition", "--edges", edges, "--vertices", vertices, "--output", tmp_path / "out"),
        *("--parts", 2, "--edge-features", "weight", "--split", "train=0.8,test=0.2"),
        *("--run-id", "r", "--no-publish"),
    ]


def test_each_is_in_the_summary_the_manifest_and_the_report(job, tmp_path, capsys):
    said = command(capsys, *job, "--edge-split", "training=0.8")
    run = graphpipe.open(tmp_path / "out", "r")
    report = html.unescape((tmp_path / "out/shards/r/report.html").read_text())
    held = sum(len(run.part(number).edge_split("training")) for number in range(2))
    for words in [
        ("features of", "NaN or infinite in 3 rows, such as 3, 4, 5.", "--non-finite fill"),
        ("weight of", "NaN or infinite in 1 rows, such as (7, 8)."),
        ("weight of", "too large for float32 in 1 rows, such as (9, 10)"),
        ("negative in 10 rows, such as 0, 2, 4, 6, 8.", "Renumber"),
        ("30 vertices", "no label, such as 0, 2, 4, 6, 8.", "--split-labelled-only"),
        ("is named 'train'", f"hold out all its {held} rows in training, such as ("),
    ]:
        (warning,) = [w for w in run.manifest["warnings"] if all(word in w for word in words)]
        assert warning in said
        assert warning in report
    assert FullGraph(run, held_out=[]).features().isnan().sum() == 2
    with pytest.warns(UserWarning, match="all its edges in training are held out"):
        NeighborLoader(run, [2])


def test_the_remedies(job, tmp_path, capsys):
    assert "in 1 rows" in command(capsys, *job, "--non-finite", "refuse", status=2)
    options = ["--non-finite", "fill", "--fill-value", 7, "--split-labelled-only"]
    said = command(capsys, *job, *options, "--edge-split", "test=0.1")
    assert not [words for words in ("NaN or", "no label", "named 'train'") if words in said]
    run = graphpipe.open(tmp_path / "out", "r")
    graph, ids = FullGraph(run), run.global_ids(IDS)
    assert graph.features()[ids[2:6]].tolist() == [[1, 2], [7, 2], [7, 2], [1, 7]]
    weights = torch.cat([run.part(number).edge_feature() for number in range(2)])
    assert weights.unique().tolist() == [1, 7, 1e300]
    assert torch.equal(graph.mask("train") | graph.mask("test"), graph.labels() == 1)
    training = sorted(len(run.part(number).split("train")) for number in range(2))
    assert training[1] - training[0] <= 1


def test_classes_keep_their_numbers_and_any_change_can_be_a_gate(spark, released, capsys):
    classes = np.array(["owl", "cat", "dog"])[np.arange(60) // 20]  # No yak is left.
    vertices = delta("lake/today", id=range(60), features=[[1.0, 2.0]] * 60, label=classes)
    job = ["partition", "--edges", "lake/edges", "--vertices", vertices, "--output", released]
    job += ["--edge-features", "weight", "--parts", 3, "--previous", "latest", "--run-id", "r"]
    said = command(capsys, *job, "--max-schema-changes", 1, status=3)
    run = graphpipe.open(released, "r")
    assert run.manifest["node_types"]["node"]["label"]["classes"] == ["dog", "owl", "yak", "cat"]
    assert FullGraph(run).labels()[run.global_ids([0, 20, 40])].tolist() == [1, 3, 0]
    (warning,) = run.manifest["warnings"]
    for change in ("features of node was float64[3] and is float64[2]", "1 new ('cat')"):
        assert change in warning
        assert change in said

    (released / "_attempts/r.json").write_bytes(b"")  # The verdict is lost, and is reached again.
    assert "--max-schema-changes 1" in command(
        capsys, "publish", released, "--run-id", "r", status=3
    )
    assert warning in command(capsys, *job)


def label(dtype="int64", classes=None, count=None):
    return {"dtype": dtype, "shape": [], "classes": classes, "num_classes": count}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            {"label": label(classes=["dog"])},
            {"label": label(classes=["cat", "dog"])},
            "1 renumbered",
        ),
        ({"label": label(count=2)}, {"label": label(count=3)}, "had 2 classes and has 3"),
        ({"label": label(count=2)}, {"label": label(classes=["a"])}, "was int64 and is string"),
        ({"label": label(count=2)}, {}, "label of n is gone"),
        ({"features": {"a": label()}}, {"features": {"a": label("int8")}}, "int64 and is int8"),
        ({}, {"features": {"a": label()}}, "feature a of n is new"),
        (
            {"features": dict.fromkeys("ab", label())},
            {"features": dict.fromkeys("ba", label())},
            "order",
        ),
    ],
)
def test_each_kind_of_change(old, new, words):
    from graphpipe.publish.changes import schema_changes

    def manifest(node):
        return {"node_types": {"n": {"features": {}, "label": None} | node}, "edge_types": {}}

    (change,) = schema_changes(manifest(old), manifest(new))
    assert words in change
    assert schema_changes(manifest(new), manifest(new)) == []
