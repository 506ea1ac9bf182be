"""Programs written against a release keep working, and what it wrote keeps opening."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe.training import FullGraph, LinkLoader, NeighborLoader
from tests.releases import record
from tests.runs import PLAIN, assert_stores, command, partition, read_delta, table

SURFACES = sorted(Path(__file__).parent.glob("*.json"))
SETTINGS = {key: value for key, value in record.SETTINGS.items() if key != "output"}


def lake(name):
    return read_delta(f"lake/{name}").to_pandas()


@pytest.mark.parametrize("file", SURFACES, ids=lambda file: file.stem)
def test_every_public_name_argument_flag_and_setting_is_still_there(file):
    released, names, flags = json.loads(file.read_text()), record.names(), record.flags()
    for name, old in released["names"].items():
        new = names[name] or []
        assert all(argument in new for argument in old or []), name
        positional = [argument for argument in old or [] if "POSITIONAL" in argument[1]]
        assert new[: len(positional)] == positional, name
        added = [a for a in new if old is not None and a not in old and "VAR" not in a[1]]
        assert all(default is not None for _, _, default in added), name
    for name, old in released["flags"].items():
        assert old.keys() <= flags[name].keys(), name
        assert all(old.get(flag) for flag, required in flags[name].items() if required), name
    assert released["settings"].items() <= record.settings().items()
    jobs = {path.stem for path in Path(__file__).parents[2].glob("jobs/*.py")}
    assert jobs >= {"analyze", "partition", "prune", "publish", "stats", "verify"}


def test_a_released_run_opens_whole_and_trains(released, capsys):
    run, edges, vertices = graphpipe.open(released, verify=True), lake("edges"), lake("vertices")
    assert run.manifest == json.loads((released / "shards/first/manifest.json").read_text())
    assert "is whole" in command(capsys, "verify", released)
    assert_stores(released, run, edges.src, edges.dst)
    ids = run.global_ids(vertices.id)
    assert run.degree_tensor[ids].tolist() == np.bincount(edges.src, minlength=60).tolist()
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
    assert sum(batch.batch_size for batch in LinkLoader(run, [3])) == len(edges)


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

    assert command(capsys, "prune", released, "--keep", 1) == "Removed crashed, first.\n"
    assert [path.name for path in released.glob("shards/*")] == ["next"]
    assert not list(released.glob("_*/*"))
    assert {path.name for path in released.glob("tables/**/run_id=*")} == {"run_id=next"}
    assert set(table(released, "vertices/node").run_id) == {"next"}
