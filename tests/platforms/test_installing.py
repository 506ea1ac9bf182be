"""The requirements for a trainer, and for a cluster that brings its own Spark."""

import subprocess
import tomllib

import pytest

from tests.processes import ROOT, finished

TRAIN = """import importlib.util, torch, graphpipe
from graphpipe.cli import main
from graphpipe.training import FullGraph, NeighborLoader, pyg, write_results
assert not importlib.util.find_spec("pyspark")
assert main(["verify", "output"]) == main(["runs", "output"]) == 0
run = graphpipe.open("output")
graph = FullGraph(run)
write_results(run, "scores", torch.arange(60), {"x": graph.aggregate(graph.features(), "mean")})
print(sum(batch.batch_size for batch in NeighborLoader(run, [3], "train")), "seeds")
assert main(["check"]) == main(["prune", "output", "--keep=1"]) == 1"""


def installed(folder, requirements, *others):
    """Return the Python of a new environment. Being editable, it shares our compiled kernels."""
    install = [ROOT / "scripts/install", folder]
    subprocess.run([*install, "-r", ROOT / f"requirements/{requirements}.txt", *others], check=True)
    subprocess.run([*install, "--no-deps", "--editable", ROOT], check=True)
    return folder / "bin/python"


def listed(name):
    lines = (ROOT / f"requirements/{name}").read_text().splitlines()
    own = {line for line in lines if line[0] not in "#-"}
    return own.union(*(listed(line[3:]) for line in lines if line.startswith("-r ")))


def test_they_agree_with_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed, torch = set(project["dependencies"]), set(project["optional-dependencies"]["torch"])
    brought = {name for name in needed if name.startswith(("pyspark", "delta-spark"))}
    assert listed("cluster.txt") == needed - brought
    assert torch <= listed("trainer.txt") <= listed("cluster.txt") | torch


@pytest.mark.ci
def test_a_trainer_needs_no_spark(released, tmp_path):
    status, said = finished(tmp_path / "log", [installed(tmp_path / "env", "trainer"), "-c", TRAIN])
    assert status == 0, said
    assert "30 seeds" in said
    assert said.count("This command needs pyspark") == 2
