"""What is legal and yet seldom meant is refused, or else put right."""

import html
import math

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph, NeighborLoader
from tests.runs import command, delta, partition

IDS = np.arange(40)
RING = {"src": IDS, "dst": (IDS + 1) % 40}


@pytest.fixture
def job(spark, tmp_path):
    """Give a function that runs a ring with some columns on its vertices, or on its edges."""

    def run(columns, on_edges=False, output="out", **settings):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        edges = delta(folder / "edges", **RING, **columns if on_edges else {})
        vertices = None if on_edges else delta(folder / "vertices", id=IDS, **columns)
        settings = {"method": "hash"} | settings
        return partition(spark, tmp_path / output, edges=edges, vertices=vertices, **settings)

    return run


def by_id(run, values):
    return values[run.global_ids(IDS)]


@pytest.mark.parametrize("value", [math.nan, -math.inf, 1e300])
def test_a_value_that_is_not_finite_to_a_trainer_is_refused(job, value):
    values = np.where(np.isin(IDS, [3, 4]), value, 1)
    with pytest.raises(InputError, match=r"features of .* in 2 rows, such as 3, 4. .*--non-finite"):
        job({"features": [[own, 0.0] for own in values]})
    with pytest.raises(InputError, match=r"w of .* in 2 rows, such as \(3, 4\), \(4, 5\)"):
        job({"w": values}, on_edges=True, edge_features="w")


def test_such_values_are_filled_or_kept_when_that_is_asked_for(job, tmp_path):
    columns = {"features": np.r_[math.nan, math.inf, 1e300, np.ones(37)]}
    run = job(columns, non_finite="fill", fill_value=7)
    assert by_id(run, FullGraph(run).features())[:4, 0].tolist() == [7, 7, 7, 1]
    with pytest.warns(UserWarning, match="in 3 rows, such as 0, 1, 2"):
        run = job(columns, non_finite="keep")
    assert FullGraph(run).features().isnan().sum() == 1
    report = html.unescape((tmp_path / f"out/shards/{run.run_id}/report.html").read_text())
    assert run.manifest["warnings"][0] in report


def test_a_negative_label_is_refused_until_its_meaning_is_given(job):
    columns = {"label": np.array([-1, 1, 10, 2])[IDS % 4]}
    for on_edges in (False, True):
        with pytest.raises(InputError, match=r"negative in 10 rows.*missing.*class"):
            job(columns, on_edges, **{"edge_label": "label"} if on_edges else {})
    run = job(columns, negative_labels="class")
    assert by_id(run, FullGraph(run).labels())[:4].tolist() == [0, 1, 3, 2]
    assert run.manifest["node_types"]["node"]["label"]["classes"] == ["-1", "1", "2", "10"]
    run = job(columns, output="other", negative_labels="missing", split="train=1")
    assert by_id(run, FullGraph(run).labels())[:4].tolist() == [-1, 1, 10, 2]
    assert by_id(run, FullGraph(run).mask("train"))[:4].tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("given", "missing", "stored", "options"),
    [
        (1, [None], -1, {}),
        (0.5, [None, math.nan], math.nan, {}),
        ([0.5, 1.0], [None, [math.nan] * 2], [math.nan] * 2, {}),
        ([0, 1], [None], [-1, -1], {"fill_value": 7}),
        (
            [0.5, 1.0],
            [None, [math.nan] * 2, [math.inf, 1.0]],
            [math.nan] * 2,
            {"non_finite": "fill", "fill_value": 7},
        ),
    ],
)
def test_ratios_divide_the_labelled_and_no_label_is_made_up(job, given, missing, stored, options):
    labels = [given if i < 12 else missing[i % len(missing)] for i in IDS]
    run = job({"label": labels}, split="train=0.5,test=0.5", **options)
    graph = FullGraph(run)
    assert by_id(run, graph.mask("train") | graph.mask("test")).tolist() == list(IDS < 12)
    np.testing.assert_equal(by_id(run, graph.labels()).tolist(), [given] * 12 + [stored] * 28)


def test_a_split_column_loses_its_unlabelled_unless_they_are_wanted(job):
    columns = {"label": [1] * 10 + [None] * 30, "split": ["train"] * 40}
    with pytest.warns(UserWarning, match="30 vertices .* have no label"):
        assert FullGraph(job(columns)).mask("train").sum() == 10
    assert FullGraph(job(columns, split_labelled_only=False)).mask("train").all()


def test_an_edge_split_of_another_name_needs_held_out(job):
    with pytest.warns(UserWarning, match="No split .* is named 'train'"):
        run = job({"fold": ["training"] * 32 + ["test"] * 8}, on_edges=True, edge_split="fold")
    for use in (FullGraph, lambda run: NeighborLoader(run, [1]), lambda run: run.degree_tensor):
        with pytest.raises(InputError, match="which of test, training"):
            use(run)
    assert FullGraph(run, held_out=["test"]).edges().shape == (2, 32)


@pytest.mark.filterwarnings("ignore:A model trained")
def test_another_seed_cuts_anew_and_keeps_the_splits(job):
    def splits(**seeds):
        run = job({}, split="train=0.5,test=0.5", edge_split="train=0.5,test=0.5", **seeds)
        graph = FullGraph(run)
        sources = sorted(run.user_ids(graph.edges()[0]).to_pylist())
        return run, (by_id(run, graph.mask("train")).tolist(), sources)

    (first, usual), (other, same), (redrawn, drawn) = splits(), splits(seed=1), splits(split_seed=1)
    assert not torch.equal(first.global_ids(IDS), other.global_ids(IDS))
    assert usual == same
    assert (usual[0] == drawn[0], usual[1] == drawn[1]) == (False, False)
    assert "--split-seed 0 and now with 1" in redrawn.manifest["warnings"][-1]


@pytest.mark.filterwarnings("ignore:A model trained")
@pytest.mark.parametrize("on_edges", [False, True])
def test_codes_follow_the_outputs_last_run(job, on_edges):
    def codes(*names):
        values, prefix = np.resize(names, 40), "edge_" * on_edges
        settings = {"features": "kind", "transforms": "kind=category", "label": "y"}
        run = job(
            {"kind": values, "y": values}, on_edges, **{prefix + k: v for k, v in settings.items()}
        )
        (entry,) = run.manifest["edge_types" if on_edges else "node_types"].values()
        return entry["label"]["classes"], entry["features"]["kind"]["transform"]["categories"]

    assert codes("owl", "dog") == (["dog", "owl"],) * 2
    assert codes("owl", "cat") == (["dog", "owl", "cat"],) * 2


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
    from graphpipe.lifecycle.changes import schema_changes

    def manifest(node):
        types = {"node_types": {"n": {"features": {}, "label": None} | node}, "edge_types": {}}
        return types | {"settings": {"seed": 0, "edges": [], "nodes": {}}}

    (change,) = schema_changes(manifest(old), manifest(new))
    assert words in change
    assert schema_changes(manifest(new), manifest(new)) == []
