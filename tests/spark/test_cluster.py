"""A standalone cluster of a master and two workers, on loopback."""

import contextlib
import json
import os

import psutil
import pytest

import graphpipe
from benchmarks import seaweed
from tests.processes import ROOT, SPARK, flags, started, wait_for
from tests.runs import assert_whole, checksums

HOSTS = {"a": "127.0.0.1", "b": "localhost"}
"""Spark speculates only on a host of another name."""


def daemon(log, name, host, *arguments, **variables):
    logging = log.with_suffix(".properties")
    ours = (ROOT / "graphpipe/spark/log4j2.properties").read_text()
    logging.write_text(ours.replace("level = error", "level = info"))
    options = f"-Dspark.master.rest.enabled=false -Dlog4j2.configurationFile={logging.as_uri()}"
    command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", host]
    command += ["--port", "0", "--webui-port", "0", *arguments]
    return started(log, command, SPARK_DAEMON_JAVA_OPTS=options, **variables)


@contextlib.contextmanager
def standalone(folder, disks):
    """Yield the master's URL and the workers' processes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon(folder / "master.log", "master.Master", "127.0.0.1"))
        url, workers = wait_for(folder / "master.log", r"spark://127.0.0.1:[1-9]\d*"), []
        for name, host in HOSTS.items():
            options = ["--cores", "1", "--memory", "1g", "--work-dir", folder / name, url]
            workers += [
                stack.enter_context(
                    daemon(
                        folder / f"{name}.log",
                        "worker.Worker",
                        host,
                        *options,
                        SPARK_LOCAL_DIRS=str(disks / name),
                    )
                )
            ]
        for name in "ab":
            wait_for(folder / f"{name}.log", "Successfully registered")
        yield url, workers


def living(processes):
    """The shell that launched one may have left a zombie."""
    return [process for process in processes if process.status() != "zombie"]


@pytest.mark.ci
@pytest.mark.classic("launch of Spark")
@pytest.mark.skipif(not seaweed.WEED, reason="needs SeaweedFS")
def test_a_straggler_and_a_lost_executor_give_local_modes_shards(undisturbed, tmp_path):
    from graphpipe.spark.jars import missing_jars

    settings, expected = undisturbed
    log, job = tmp_path / "job.log", [ROOT / "jobs/partition.py", *flags(settings), "--no-publish"]
    job += ["--output", tmp_path / "cluster", "--work-dir", "s3://lake/work"]
    jars, disks = os.pathsep.join(map(str, missing_jars(s3=True))), tmp_path / "disks"
    conf = {
        "ui.enabled": "false",
        "driver.extraClassPath": jars,
        "executor.extraClassPath": jars,
        "speculation": "true",
        "speculation.quantile": 0.5,
        "speculation.minTaskRuntime": "2s",
        "speculation.task.duration.threshold": "2s",
        "locality.wait": 0,
        "eventLog.enabled": "true",
        "eventLog.dir": tmp_path,
        "eventLog.compress": "false",
        "eventLog.rolling.enabled": "false",
    }
    options = [word for key, value in conf.items() for word in ("--conf", f"spark.{key}={value}")]
    (tmp_path / "s3").mkdir()
    with seaweed.serving(tmp_path / "s3") as store, standalone(tmp_path, disks) as (url, workers):
        submit = [SPARK / "bin/spark-submit", "--master", url, *options]
        with started(log, [*submit, *job], **store.variables) as process:
            wait_for(log, "partition: building", process)
            (executor,) = living(workers[0].children())
            for python in (slow := living(executor.children(recursive=True))):
                python.suspend()
            wait_for(log, "partition: coarsening", process)  # Only a twin can have done its task.
            for python in slow:
                with contextlib.suppress(psutil.NoSuchProcess):
                    python.resume()
            wait_for(log, "refining on messages", process)
            assert list(disks.glob("b/**/graphpipe-*/*/*"))
            living(workers[1].children())[0].kill()
            assert process.wait(600) == 0, log.read_text()
    assert "Lost executor" in log.read_text()
    assert not list(disks.glob("a/**/graphpipe-*/*/*"))
    events = [json.loads(line) for line in next(tmp_path.glob("app-*")).read_text().splitlines()]
    ended = [event["Task Info"] for event in events if event["Event"] == "SparkListenerTaskEnd"]
    assert any(task["Speculative"] and not (task["Failed"] or task["Killed"]) for task in ended)
    run = graphpipe.open(tmp_path / "cluster", "r")
    assert checksums(run) == checksums(expected)
    assert_whole(tmp_path / "cluster", run)

    started_jobs = [event for event in events if event["Event"] == "SparkListenerJobStart"]
    names = [event["Properties"]["spark.job.description"] for event in started_jobs]
    assert {"partition: cluster.apply", "shards: edges.write"} <= set(names)
    assert all(
        name.removeprefix("Delta: ").split(":")[0] in {*run.manifest["stage_costs"], "closing"}
        for name in names
    )
    costs = run.manifest["stage_costs"]["partition"]
    assert 0 < costs["idle_share"] < 1
    assert min(costs["requests"], costs["bytes_read"], costs["bytes_written"]) > 100
