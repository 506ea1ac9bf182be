"""Programs written against a release keep working, and what it wrote keeps opening."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe.training import Embedding, FullGraph, LinkLoader, NeighborLoader
from tests.releases import record
from tests.runs import PLAIN, assert_stores, command, partition, read_delta, table, unpack_release
from tests.training.stored import links

SURFACES = sorted(Path(__file__).parent.glob("*.json"))
SETTINGS = {key: value for key, value in record.SETTINGS.items() if key != "output"}
CHANGED = {
    "cache": "0.25",
    "prefetch": "8",
    "exclude": "None",
    "Settings.non_finite": "'refuse'",
    "Settings.split_labelled_only": "True",
}
"""The defaults for which CHANGELOG.md has an upgrade step."""


@pytest.fixture(params=[file.stem for file in SURFACES])
def released(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_release(request.param, tmp_path)


def lake(name):
    return read_delta(f"lake/{name}").to_pandas()


@pytest.mark.parametrize("file", SURFACES, ids=lambda file: file.stem)
def test_every_public_name_argument_flag_and_setting_is_still_there(file):
    released, names, flags = json.loads(file.read_text()), record.names(), record.flags()
    for name, old in released["names"].items():
        new = names[name] or []
        if "Loader" in name:
            old = old and [[key, kind, CHANGED.get(key, default)] for key, kind, default in old]
        assert all(argument in new for argument in old or [] if "VAR" not in argument[1]), name
        positional = [argument for argument in old or [] if "POSITIONAL" in argument[1]]
        assert new[: len(positional)] == positional, name
        added = [a for a in new if old is not None and a not in old and "VAR" not in a[1]]
        assert all(default is not None for _, _, default in added), name
    for name, old in released["flags"].items():
        assert old.keys() <= flags[name].keys(), name
        assert all(old.get(flag) for flag, required in flags[name].items() if required), name
    defaults = {key: CHANGED.get(key, default) for key, default in released["settings"].items()}
    assert defaults.items() <= record.settings().items()
    jobs = {path.stem for path in Path(__file__).parents[2].glob("jobs/*.py")}
    assert jobs >= {"analyze", "partition", "prune", "publish", "stats", "verify"}


def test_a_released_run_opens_whole_and_trains(released, capsys):
    run, edges, vertices = graphpipe.open(released, verify=True), lake("edges"), lake("vertices")
    assert run.manifest == json.loads((released / "shards/first/manifest.json").read_text())
    assert "is whole" in command(capsys, "verify", released)
    assert_stores(released, run, edges.src, edges.dst)
    ids = run.global_ids(vertices.id)
    assert run.degrees(held_out=[])[ids].tolist() == np.bincount(edges.src, minlength=60).tolist()
    training = links(run, run.edge_types[0], "train")
    assert run.degree_tensor.tolist() == np.bincount([u for u, _ in training]).tolist()
    weights = torch.cat([run.part(number).edge_feature() for number in range(3)])
    assert Counter(weights.tolist()) == Counter(edges.weight)

    graph = FullGraph(run)
    x, y, train = graph.features(), graph.labels(), graph.mask("train")
    np.testing.assert_allclose(x[ids], np.stack(vertices.features), rtol=1e-6)
    assert (y[ids].tolist(), train[ids].tolist()) == ((vertices.id // 20).tolist(), [0, 1] * 30)
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        scores = graph.aggregate(model(x), "gcn")
        torch.nn.functional.cross_entropy(scores[train], y[train]).backward()
        optimizer.step()
    assert (scores.argmax(1) == y)[~train].float().mean() > 0.9
    assert sum(batch.batch_size for batch in NeighborLoader(run, [3], "train")) == 30
    assert sum(batch.batch_size for batch in LinkLoader(run, [3])) == len(training)


def test_a_released_output_is_built_on_and_pruned(spark, released, capsys):
    first = graphpipe.open(released)
    assert graphpipe.read_table(spark, released, f"edges/{PLAIN}").count() == 360
    run = partition(spark, released, previous="latest", run_id="next", **SETTINGS)
    assert run.manifest["previous"]["run_id"] == "first"
    assert run.manifest["moves"]["kept"] >= 55
    assert run.manifest.keys() >= first.manifest.keys()
    assert not [warning for warning in run.manifest["warnings"] if "may not fit" in warning]
    statuses = {
        r["run_id"]: r["status"] for r in json.loads(command(capsys, "runs", released, "--json"))
    }
    assert statuses == {"next": "latest", "first": "published", "crashed": "unfinished"}

    command(
        capsys, "refresh", released, "--from=first", "--run-id=again", "--vertices=lake/vertices"
    )
    del first, run
    *left, done = command(capsys, "prune", released, "--keep", 1).splitlines()
    assert done == "Removed again, crashed, first."
    assert all(line.startswith(f"Left {released}/_work/crashed/") for line in left)
    shutil.rmtree(released / "_work/crashed")  # Only finished output is promised.
    assert [path.name for path in released.glob("shards/*")] == ["next"]
    assert not list(released.glob("_*/*"))
    assert {path.name for path in released.glob("tables/**/run_id=*")} == {"run_id=next"}
    assert set(table(released, "vertices/node").run_id) == {"next"}


@pytest.mark.parametrize("released", ["0.2.0"], indirect=True)
@pytest.mark.ci
def test_a_released_run_with_times_and_its_embedding(spark, released, capsys):
    output, ratings, tags = released.with_name("events"), lake("ratings"), lake("tags")
    run, cut = graphpipe.open(output, verify=True), ratings["at"].sort_values().iloc[240]
    counts = {kind[1]: int(own.sum()) for kind, own in run.degree_tensor.items()}
    assert counts == {"rates": 240, "rated_by": 240, "tags": (tags["at"] < cut).sum()}
    Path("job.yaml").write_text("nodes: {user: {table: lake/vertices}}")  # The lake has moved.
    masks = FullGraph(run).mask("train", "user")[run.global_ids(range(60), "user")]

    command(capsys, "refresh", output, "--from=latest", "--run-id=again", "--config=job.yaml")
    run = graphpipe.open(output)
    assert (run.run_id, run.manifest["settings"]["non_finite"]) == ("again", "refuse")
    assert torch.equal(
        FullGraph(run).mask("train", "user")[run.global_ids(range(60), "user")], masks
    )

    settings = {key: value for key, value in record.EVENTS.items() if key != "output"}
    run = partition(spark, output, previous="latest", split_seed=5, run_id="next", **settings)
    assert torch.equal(
        FullGraph(run).mask("train", "user")[run.global_ids(range(60), "user")], masks
    )
    users = Embedding(run, 2, "user")
    assert users.load("embedding") == 0
    assert users(run.global_ids(range(60), "user"))[:, 1].tolist() == list(range(60))
    users.save("embedding")
    assert len(read_delta("embedding")) == 60

    assert command(capsys, "prune", output, "--keep", 1) == "Removed again, cut, renewed.\n"
    assert [path.name for path in output.glob("shards/*")] == ["next"]
