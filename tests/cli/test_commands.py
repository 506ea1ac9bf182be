"""The job as people start it, in processes of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

from graphpipe.cli import main
from graphpipe.settings.config import load_settings
from graphpipe.settings.schema import Schema
from tests.runs import QUICK_JVM, delta

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def run(*command, **environment):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    environment = os.environ | path | {"JAVA_TOOL_OPTIONS": QUICK_JVM} | environment
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)


@pytest.mark.slow  # The DAG's test also goes through spark-submit.
@pytest.mark.classic("launch of Spark")
def test_plain_spark_submit_runs_the_job(tmp_path):
    edges = delta(tmp_path / "edges", src=[1, 2, 3, 4], dst=[2, 1, 4, 3])
    options = ["--edges", edges, "--output", tmp_path / "out", "--parts", 2, "--run-id", "r"]
    done = run("spark-submit", ROOT / "jobs/partition.py", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[3/10] degrees: done" in done.stdout
    assert "hash cut" in done.stdout
    assert (tmp_path / "out/LATEST").read_text() == "r\n"


@pytest.mark.classic("launch of Spark")
def test_a_spark_without_delta_prints_the_remedy(tmp_path):
    home, bare = Path(pyspark.__file__).parent, tmp_path / "spark"
    (bare / "jars").mkdir(parents=True)
    for path in [home / "bin", home / "python", *home.glob("jars/*.jar")]:
        if not path.name.startswith("delta"):
            (bare / path.relative_to(home)).symlink_to(path)
    options = ["--edges", "a/b", "--output", tmp_path / "out", "--parts", 2]
    done = run("spark-submit", ROOT / "jobs/partition.py", *options, SPARK_HOME=str(bare))
    assert done.returncode == 1
    assert "--packages io.delta:delta-spark" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr


@pytest.mark.classic("launch of Spark")
def test_no_java_prints_the_remedy(tmp_path):
    done = run(BIN / "graphpipe", "demo", tmp_path, PATH=str(BIN), JAVA_HOME="")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Spark needs Java")


def test_help_imports_nothing_heavy():
    done = run(sys.executable, "-X", "importtime", "-m", "graphpipe", "partition", "--help")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--driver-edges N" in done.stdout
    assert not imported & {"pyspark", "numba", "numpy", "pyarrow", "torch"}


def test_an_unknown_flag_exits_2():
    with pytest.raises(SystemExit, match="2"):
        main(["partition", "--part", "3"])


@pytest.mark.parametrize("file", sorted(ROOT.glob("conf/*.yaml")), ids=lambda file: file.name)
def test_the_example_pipelines_are_valid(file):
    assert Schema.of(load_settings({}, file)).edge_types
