"""A standalone cluster of a master and two workers, on loopback."""

import contextlib

import pytest

import graphpipe
from tests.processes import ROOT, SPARK, flags, started, wait_for
from tests.runs import checksums


def daemon(log, name, *arguments):
    logging = log.with_suffix(".properties")
    ours = (ROOT / "graphpipe/spark/log4j2.properties").read_text()
    logging.write_text(ours.replace("level = error", "level = info"))
    options = f"-Dspark.master.rest.enabled=false -Dlog4j2.configurationFile={logging.as_uri()}"
    command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1"]
    command += ["--port", "0", "--webui-port", "0", *arguments]
    return started(log, command, SPARK_DAEMON_JAVA_OPTS=options)


@contextlib.contextmanager
def standalone(folder):
    """Yield the master's URL and the workers' processes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(folder / "master.log", "master.Master"))
        url, workers = wait_for(folder / "master.log", r"spark://127.0.0.1:[1-9]\d*"), []
        for name in "ab":
            options = ["--cores", "1", "--memory", "1g", "--work-dir", folder / name, url]
            workers += [
                stack.enter_context(daemon(folder / f"{name}.log", "worker.Worker", *options))
            ]
        for name in "ab":
            wait_for(folder / f"{name}.log", "Successfully registered")
        yield url, workers


@pytest.mark.ci
@pytest.mark.classic("launch of Spark")
def test_a_cluster_that_loses_an_executor_gives_local_modes_shards(undisturbed, tmp_path):
    settings, expected = undisturbed
    log, job = tmp_path / "job.log", [ROOT / "jobs/partition.py", *flags(settings), "--no-publish"]
    with standalone(tmp_path) as (url, workers):
        submit = [SPARK / "bin/spark-submit", "--master", url, "--conf", "spark.ui.enabled=false"]
        with started(log, [*submit, *job, "--output", tmp_path / "cluster"]) as process:
            wait_for(log, "partition: coarsening", process)
            children = workers[0].children()  # The shell that launched it may have left a zombie.
            (executor,) = [child for child in children if child.status() != "zombie"]
            executor.kill()
            assert process.wait(600) == 0, log.read_text()
    assert "Lost executor" in log.read_text()
    assert all(list((tmp_path / name).glob("app-*/*/stderr")) for name in "ab")
    assert checksums(graphpipe.open(tmp_path / "cluster", "r")) == checksums(expected)
