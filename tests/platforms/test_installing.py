"""The package as a user installs it: outside the checkout, with just some extras."""

import subprocess

import pytest

from tests.processes import ROOT, finished

TRAIN = """import importlib.util, torch, graphpipe
from graphpipe.cli import main
from graphpipe.training import FullGraph, NeighborLoader, pyg, write_results
assert "site-packages" in graphpipe.__file__
assert not any(map(importlib.util.find_spec, ["pyspark", "boto3", "azure", "hdfs_native"]))
assert main(["verify", "output"]) == main(["runs", "output"]) == 0
run = graphpipe.open("output")
graph = FullGraph(run)
write_results(run, "scores", torch.arange(60), {"x": graph.aggregate(graph.features(), "mean")})
print(sum(batch.batch_size for batch in NeighborLoader(run, [3], "train")), "seeds")
assert main(["check"]) == main(["prune", "output", "--keep=1"]) == 1"""
READ = """import graphpipe
from graphpipe.cli import main
open("links.csv", "w").write("src,dst\\n1,2\\n")
assert main(["import", "links.csv", "links"]) == main(["verify", "output"]) == 0
print(graphpipe.open("output").run_id)
import graphpipe.training"""


def installed(folder, extra=""):
    """Build a wheel, and return the Python of an environment that has it."""
    if not (wheels := folder / "wheels").exists():
        subprocess.run([ROOT / "scripts/install", folder / "env", "hatchling"], check=True)
        build = [folder / "env/bin/python", "-m", "hatchling", "build", "-t", "wheel", "-d", wheels]
        subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = wheels.glob("*.whl")
    subprocess.run([ROOT / "scripts/install", folder / "env", f"{wheel}{extra}"], check=True)
    return folder / "env/bin/python"


@pytest.mark.ci
def test_the_core_reads_and_a_trainer_needs_no_spark(released, tmp_path):
    status, said = finished(tmp_path / "log", [installed(tmp_path), "-c", READ])
    assert status == 1
    assert said.strip().endswith('of the torch extra: pip install "graphpipe[torch]"'), said
    status, said = finished(tmp_path / "log", [installed(tmp_path, "[torch]"), "-c", TRAIN])
    assert status == 0, said
    assert "30 seeds" in said
    assert said.count('of the spark extra: pip install "graphpipe[spark]"') == 2
