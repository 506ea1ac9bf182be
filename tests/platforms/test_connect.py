"""What only Spark Connect has. `GRAPHPIPE_SPARK=connect` also runs all other tests through it."""

import os
import subprocess

import pytest

import graphpipe
from benchmarks.seaweed import free_ports
from tests import graphs
from tests.platforms import PLATFORM, connect
from tests.processes import GRAPHPIPE, ROOT, finished, python
from tests.runs import checksums, command, delta, partition

pytestmark = [
    pytest.mark.short,
    pytest.mark.skipif(PLATFORM != "connect", reason="GRAPHPIPE_SPARK is not connect"),
]
COMMANDS = """import importlib.util, sys
from graphpipe.cli import main
from graphpipe.pipeline import running
from graphpipe.spark.session import start_session
assert not importlib.util.find_spec("py4j")
running.SMALL_GRAPH = 0
vertices = sys.argv[1]
assert main(["import", "edges.csv", "edges"]) == 0
job = ["partition", "--edges=edges", f"--vertices={vertices}", "--output=out", "--parts=2"]
assert main([*job, "--run-id=r", "--catalog-schema=strict"]) == 0
assert main(["check", "--output=out"]) == main(["prune", "out", "--keep=1"]) == main(["setup"]) == 0
try:
    start_session().range(1).cache()
except Exception as error:
    print(error)"""


def test_a_bare_client_and_a_server_that_refuses_settings_and_caching(spark, tmp_path):
    src, dst = graphs.communities(300, 3000)
    (tmp_path / "edges.csv").write_text(
        "".join(f"{u},{v}\n" for u, v in zip(src, dst, strict=True))
    )
    vertices = delta(tmp_path / "vertices", id=range(300), features=[[n, 1.5] for n in range(300)])
    packages = ["--editable", f"{ROOT}[cluster]", "pyspark-client==4.1.*"]  # With our kernels.
    subprocess.run([ROOT / "scripts/install", tmp_path / "client", *packages], check=True)
    client = tmp_path / "client/bin/python"
    with connect.strict(os.environ["SPARK_REMOTE"]) as (url, refusals):
        script = [client, *python(COMMANDS, vertices)[1:]]
        status, said = finished(tmp_path / "log", script, SPARK_REMOTE=url, SPARK_HOME=None)
    assert status == 0, said
    assert "The job runs without changing spark.sql.autoBroadcastJoinThreshold" in said
    assert {"all settings", "spark.sql.parquet.columnarReaderBatchSize", "persist"} <= {*refusals}
    usual = partition(spark, tmp_path / "usual", edges=tmp_path / "edges", vertices=vertices)
    assert checksums(graphpipe.open(tmp_path / "out")) == checksums(usual)


def test_analytics_are_refused_at_once_with_the_reason(spark, tmp_path, capsys):
    job = ["--edges", "none/yet", "--output", tmp_path]
    for arguments in (["analyze", *job], ["partition", *job, "--parts=2", "--analytics=pagerank"]):
        assert "need Spark's JVM" in command(capsys, *arguments, status=2)
    with pytest.raises(graphpipe.InputError, match="need Spark's JVM"):
        graphpipe.graphframe(spark, tmp_path)


def test_a_server_that_is_down_is_named_and_its_token_is_not(tmp_path):
    url = f"sc://127.0.0.1:{free_ports(1)[0]}/;token=the-test-token"
    status, said = finished(tmp_path / "log", [*GRAPHPIPE, "check"], SPARK_REMOTE=url)
    assert status == 1
    assert "server at 127.0.0.1 does not answer" in said
    assert "the-test-token" not in said
    assert "Traceback" not in said
