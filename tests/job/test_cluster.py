"""A standalone cluster of a master and two workers, on loopback."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyspark

import graphpipe
from tests import graphs
from tests.runs import QUICK_JVM, checksums, delta, partition

ROOT, SPARK = Path(__file__).parents[2], Path(pyspark.__file__).parent
ENVIRONMENT = os.environ | {
    "SPARK_HOME": str(SPARK),
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    "JAVA_TOOL_OPTIONS": QUICK_JVM,
}


@contextlib.contextmanager
def daemon(log, name, *arguments):
    logging = log.with_suffix(".properties")
    ours = (ROOT / "graphpipe/spark/log4j2.properties").read_text()
    logging.write_text(ours.replace("level = error", "level = info"))
    options = f"-Dspark.master.rest.enabled=false -Dlog4j2.configurationFile={logging.as_uri()}"
    command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1"]
    with log.open("w") as file:
        process = psutil.Popen(
            [*command, "--port", "0", "--webui-port", "0", *arguments],
            env=ENVIRONMENT | {"SPARK_DAEMON_JAVA_OPTS": options},
            stdout=file,
            stderr=file,
        )
    try:
        yield
    finally:
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def wait_for(log, pattern):
    for _ in range(600):
        if found := re.search(pattern, log.read_text()):
            return found[0]
        time.sleep(0.2)
    raise TimeoutError(log.read_text())


@contextlib.contextmanager
def standalone(folder):
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(folder / "master.log", "master.Master"))
        url = wait_for(folder / "master.log", r"spark://127.0.0.1:[1-9]\d*")
        for name in "ab":
            options = ["--cores", "1", "--memory", "1g", "--work-dir", folder / name, url]
            stack.enter_context(daemon(folder / f"{name}.log", "worker.Worker", *options))
        for name in "ab":
            wait_for(folder / f"{name}.log", "Successfully registered")
        yield url


def test_a_clusters_shards_equal_local_modes(spark, tmp_path):
    src, dst = graphs.communities(50_000, 450_000)  # Just enough for two blocks.
    edges = delta(tmp_path / "edges", src=src, dst=dst)
    settings = {"edges": edges, "parts": 4, "driver_edges": 300_000, "run_id": "r"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    with standalone(tmp_path) as url:
        spark_options = ["--master", url, "--conf", "spark.ui.enabled=false"]
        job = [ROOT / "jobs/partition.py", *flags, "--output", tmp_path / "cluster", "--no-publish"]
        done = subprocess.run(
            [SPARK / "bin/spark-submit", *spark_options, *job],
            env=ENVIRONMENT,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(list((tmp_path / name).glob("app-*/*/stderr")) for name in "ab")
    local = partition(spark, tmp_path / "local", no_publish=True, **settings)
    assert local.manifest["metrics"]["passes"] > 0
    assert checksums(graphpipe.open(tmp_path / "cluster", "r")) == checksums(local)
