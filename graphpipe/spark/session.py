"""Start a Spark session that has Delta, or borrow one and give it back unchanged."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext, inheritable_thread_target
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from graphpipe.errors import GraphpipeError
from graphpipe.spark.failures import explained
from graphpipe.spark.jars import PACKAGES, S3_PACKAGES, missing_jars, require_java
from graphpipe.spark.s3 import configure_hadoop, shared_with_python
from graphpipe.spark.signals import stoppable

_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_LOCAL_MEMORY = "3g"
_COLLECTOR = "-XX:+UseParallelGC -XX:NewRatio=7"
"""Garbage fills the young generation, however large that is, so it gets an eighth of the heap."""
_THREADS = 4
_REUSED_BYTES = str(2**29)
"""Has glibc reuse the memory of large arrays, rather than fault in new pages for each."""
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
}
_JOB_SETTINGS = {
    "spark.sql.shuffle.partitions": "8",  # Until `Work.size_shuffles` knows better.
    # A broadcast passes through the driver, which must not hold the vertices.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
    "spark.sql.maxConcurrentOutputFileWriters": "4",  # Or `Work.write_all` would sort its rows.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    "spark.sql.execution.arrow.maxBytesPerBatch": "33554432",
    "spark.sql.parquet.columnarReaderBatchSize": "4096",  # Until `Work.expect_rows_of`.
}


def start_session(s3: bool = False) -> SparkSession:
    """Join the JVM of `spark-submit`, or start a local one on loopback. Say if it needs `s3`."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ and SparkContext._gateway is None:
        _prepare_local_launch(s3)
    SparkContext._ensure_initialized()
    _require_delta_jar()
    conf = SparkConf()
    if s3:
        _require_class("org.apache.hadoop.fs.s3a.S3AFileSystem", "S3 client", " --s3", S3_PACKAGES)
        configure_hadoop(conf)
    if conf.get("spark.master", "local").startswith("local"):
        for key, value in _LOCAL_DEFAULTS.items():
            conf.setIfMissing(key, value)
    for name in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"):
        conf.setIfMissing(f"spark.executorEnv.{name}", _REUSED_BYTES)
    extensions = [name for name in conf.get("spark.sql.extensions", "").split(",") if name]
    if not any("delta" in name.lower() for name in extensions):
        conf.set("spark.sql.extensions", ",".join([*extensions, _EXTENSION]))
    conf.setIfMissing("spark.sql.catalog.spark_catalog", _CATALOG)
    conf.setIfMissing("spark.log.level", "ERROR")
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True  # They dump errors that we explain.
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _prepare_local_launch(s3: bool) -> None:
    """Memory and jars must be on the JVM's command line; from Python they come too late."""
    require_java()
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    arguments = [
        *("--name", "graphpipe", "--master", os.environ.get("GRAPHPIPE_MASTER", "local[*]")),
        *("--conf", "spark.ui.showConsoleProgress=false"),
        # Over TCP each task waits 40 ms more.
        *("--conf", "spark.python.unix.domain.socket.enabled=true"),
        *("--conf", "spark.python.daemon.module=graphpipe.spark.daemon"),
        *("--driver-memory", os.environ.get("GRAPHPIPE_MEMORY", _LOCAL_MEMORY)),
        *("--driver-java-options", f"{_COLLECTOR} -Dlog4j2.configurationFile={logging}"),
    ]
    if jars := missing_jars(s3):
        arguments += ["--driver-class-path", os.pathsep.join(map(str, jars))]
    given = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"{shlex.join(arguments)} {given}"
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable


def _require_delta_jar() -> None:
    _require_class("io.delta.tables.DeltaTable", "Delta Lake", "", PACKAGES)


def require_graphframes() -> None:
    _require_class("org.graphframes.GraphFrame", "GraphFrames", "", PACKAGES)


def _require_class(name: str, words: str, flag: str, packages: str) -> None:
    jvm = SparkContext._jvm
    assert jvm is not None
    try:
        jvm.Thread.currentThread().getContextClassLoader().loadClass(name)
    except Py4JJavaError:
        raise GraphpipeError(
            f"This Spark has no {words}. Run `graphpipe setup{flag}` once to add it, or pass\n"
            f"  --packages {packages}\nto spark-submit."
        ) from None


@contextlib.contextmanager
def borrowed(spark: SparkSession) -> Iterator[None]:
    """Tune a session for the job, then restore its settings and what it has cached."""
    if not hasattr(spark, "_jsc") or "connect" in type(spark).__module__:
        raise GraphpipeError("graphpipe needs a classic Spark session, not Spark Connect.")
    _require_delta_jar()
    before = {key: spark.conf.get(key, None) for key in _JOB_SETTINGS}
    cached = set(spark._jsc.getPersistentRDDs())
    try:
        for key, value in _JOB_SETTINGS.items():
            spark.conf.set(key, value)
        with shared_with_python(spark.sparkContext), explained(), stoppable(spark.sparkContext):
            yield
    finally:
        for key, old in before.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)
        for number, rdd in dict(spark._jsc.getPersistentRDDs()).items():
            if number not in cached and (rdd.name() or "").startswith("Delta"):
                rdd.unpersist(False)  # Delta caches the state of each table that it opens.


def tasks_done(spark: SparkSession) -> float | None:
    """Return the share of the running Spark stages' tasks that have finished."""
    tracker = spark.sparkContext.statusTracker()
    stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
    tasks = sum(stage.numTasks for stage in stages)
    return sum(stage.numCompletedTasks for stage in stages) / tasks if tasks else None


@contextlib.contextmanager
def side_by_side(spark: SparkSession) -> Iterator[Callable[..., Future[Any]]]:
    """Yield a function that starts a call on a thread. Small Delta jobs mostly wait on the driver.

    On leaving, those that have not begun are cancelled.
    """
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield lambda call, *args: pool.submit(inheritable_thread_target(spark)(call), *args)
    finally:
        pool.shutdown(cancel_futures=True)
