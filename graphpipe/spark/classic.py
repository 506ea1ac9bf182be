"""A classic session, whose JVM is beside this process."""

import contextlib
import functools
import operator
import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from py4j.protocol import Py4JJavaError
from pyspark import RDD, SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from graphpipe.errors import GraphpipeError
from graphpipe.spark import engine, versions
from graphpipe.spark.engine import Engine
from graphpipe.spark.jars import missing_jars, require_java
from graphpipe.storage import access
from graphpipe.storage.backends import s3a

_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_DESCRIPTION = "spark.job.description"
_LOCAL_MEMORY = "3g"
_COLLECTOR = "-XX:+UseParallelGC -XX:NewRatio=7"
"""Garbage fills the young generation, however large that is, so it gets an eighth of the heap."""
_COMPILER = (
    "-XX:Tier4InvocationThreshold=60000 -XX:Tier4MinInvocationThreshold=10000 "
    "-XX:Tier4CompileThreshold=150000 -XX:Tier4BackEdgeThreshold=150000"
)
"""Loops over rows pass these at once. Optimising Spark's planner too costs more than it saves."""
_REUSED_BYTES = str(2**29)
"""Has glibc reuse the memory of large arrays, rather than fault in new pages for each."""
_HUGE_PAGES = "glibc.malloc.hugetlb=1"
"""Kernels read their arrays at random. Unlike NumPy, numba does not ask for large pages itself."""
_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
}
_SECRETS = (s3a.KEY, s3a.SECRET, s3a.TOKEN, "fs.s3a.encryption.key")


class Classic(Engine):
    def cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    def summed(self, task: Callable[[int], Any], tasks: int) -> Any:
        """An RDD's job starts several times as fast as a query's."""
        if tasks not in self._empty:
            self._empty[tasks] = self.spark.sparkContext.parallelize([], tasks)
        done = self._empty[tasks].mapPartitionsWithIndex(functools.partial(_once, task))
        if tasks > engine.FLAT_SUM_TASKS:
            return done.treeReduce(operator.add)
        return functools.reduce(operator.add, done.collect())

    @functools.cached_property
    def _empty(self) -> dict[int, RDD[Any]]:
        return {}

    @contextlib.contextmanager
    def named(self, name: str) -> Iterator[None]:
        context = self.spark.sparkContext
        before = context.getLocalProperty(_DESCRIPTION)
        context.setLocalProperty(_DESCRIPTION, f"{before}: {name}" if before else name)
        try:
            yield
        finally:
            with contextlib.suppress(Exception):  # A signal may have ended the JVM.
                context.setLocalProperty(_DESCRIPTION, cast(str, before))

    def task_seconds(self) -> float:
        """For a local Spark the list has the driver's uptime, so each is asked for again."""
        store = self.spark._jsc.sc().statusStore()
        listed = store.executorList(False)
        executors = (store.executorSummary(listed.apply(n).id()) for n in range(listed.size()))
        return sum(executor.totalDuration() for executor in executors) / 1000

    def tasks_done(self) -> float | None:
        tracker = self.spark.sparkContext.statusTracker()
        stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
        tasks = sum(stage.numTasks for stage in stages)
        return sum(stage.numCompletedTasks for stage in stages) / tasks if tasks else None

    def store_settings(self) -> dict[str, str]:
        return _wanted(self.spark._jsparkSession.sessionState().newHadoopConf())

    @contextlib.contextmanager
    def tagged(self, tag: str) -> Iterator[None]:
        self.spark.sparkContext.addJobTag(tag)
        try:
            yield
        finally:
            with contextlib.suppress(Exception):  # A signal may have ended the JVM.
                self.spark.sparkContext.removeJobTag(tag)

    def cancel(self, tag: str) -> None:
        self.spark.sparkContext.cancelJobsWithTag(tag)

    @contextlib.contextmanager
    def freeing_delta_cache(self) -> Iterator[None]:
        cached = set(self.spark._jsc.getPersistentRDDs())
        try:
            yield
        finally:
            for number, rdd in dict(self.spark._jsc.getPersistentRDDs()).items():
                if number not in cached and (rdd.name() or "").startswith("Delta"):
                    rdd.unpersist(False)

    def require_graphframes(self) -> None:
        _require_class("org.graphframes.GraphFrame", "GraphFrames")


def _once(task: Callable[[int], Any], number: int, rows: Iterable[Any]) -> list[Any]:
    """Spark reuses only a worker that has read its rows to their end."""
    return [*rows, task(number)]


@contextlib.contextmanager
def submitted() -> Iterator[None]:
    """Be an application of `spark-submit`, for a command that runs no Spark job.

    YARN fails one that starts no SparkContext. And Spark's settings may say how to reach a store.
    """
    SparkContext._ensure_initialized()
    is_ours, conf = SparkContext._active_spark_context is None, SparkConf()
    _set_defaults(conf)
    context = SparkContext.getOrCreate(conf)
    try:
        access.adopt(_wanted(cast(Any, context._jsc).hadoopConfiguration()))
        yield
    finally:
        if is_ours:
            context.stop()


def _set_defaults(conf: SparkConf) -> None:
    if conf.get("spark.master", "local").startswith("local"):
        for key, value in _LOCAL_DEFAULTS.items():
            conf.setIfMissing(key, value)
    conf.setIfMissing("spark.log.level", "ERROR")


def _wanted(hadoop: Any) -> dict[str, str]:
    found = dict(hadoop.getValByRegex(access.WANTED))
    if hadoop.get("hadoop.security.credential.provider.path"):
        found |= {key: "".join(hadoop.getPassword(key) or "") for key in _SECRETS}
    return {key: value.strip() for key, value in found.items() if value.strip()}


def start(s3: bool, meanwhile: Callable[[], object]) -> SparkSession:
    """Join the JVM of `spark-submit`, or start a local one on loopback. Say if it needs `s3`."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ and SparkContext._gateway is None:
        _prepare_local_launch(s3)
        _launch_quietly(meanwhile)
    SparkContext._ensure_initialized()
    _require_class("io.delta.tables.DeltaTable", "Delta Lake")
    conf = SparkConf()
    if s3:
        _require_class("org.apache.hadoop.fs.s3a.S3AFileSystem", "S3 client", s3=True)
        _tell_hadoop_of_s3(conf)
    _set_defaults(conf)
    for name in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"):
        conf.setIfMissing(f"spark.executorEnv.{name}", _REUSED_BYTES)
    conf.setIfMissing("spark.executorEnv.GLIBC_TUNABLES", _HUGE_PAGES)
    extensions = [name for name in conf.get("spark.sql.extensions", "").split(",") if name]
    if not any("delta" in name.lower() for name in extensions):
        conf.set("spark.sql.extensions", ",".join([*extensions, _EXTENSION]))
    conf.setIfMissing("spark.sql.catalog.spark_catalog", _CATALOG)
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _tell_hadoop_of_s3(conf: SparkConf) -> None:
    """Spark copies the keys from the environment by itself, and keeps them out of its logs."""
    given, endpoint = access.current(), f"spark.hadoop.{s3a.ENDPOINT}"
    if address := conf.get(endpoint, None) or given.get(s3a.ENDPOINT):
        given[s3a.ENDPOINT] = address
        conf.set(endpoint, address).setIfMissing("spark.hadoop.fs.s3a.path.style.access", "true")
    if region := s3a.region(given) or (address and s3a.ANY_REGION):
        conf.setIfMissing(f"spark.hadoop.{s3a.REGION}", region)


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
        "--driver-java-options",
        f"{_COLLECTOR} {_COMPILER} -Dlog4j2.configurationFile={logging}",
    ]
    if jars := missing_jars(s3):
        arguments += ["--driver-class-path", os.pathsep.join(map(str, jars))]
    given = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"{shlex.join(arguments)} {given}"
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable


def _launch_quietly(meanwhile: Callable[[], object]) -> None:
    """No flag keeps the JVM from warning of a module that Spark 4 asks for."""
    read, write = os.pipe()

    def pass_on() -> None:
        for line in os.fdopen(read, "rb"):
            if not line.startswith(b"WARNING: Using incubator modules"):
                with contextlib.suppress(OSError):
                    os.write(2, line)

    threading.Thread(target=pass_on, daemon=True).start()
    with os.fdopen(write, "wb") as stderr, ThreadPoolExecutor(1) as pool:
        launched = pool.submit(launch_gateway, popen_kwargs={"stderr": stderr})
        meanwhile()
        SparkContext._ensure_initialized(gateway=launched.result())


def _require_class(name: str, words: str, s3: bool = False) -> None:
    jvm = SparkContext._jvm
    assert jvm is not None
    try:
        jvm.Thread.currentThread().getContextClassLoader().loadClass(name)
    except Py4JJavaError:
        jars = versions.jars()
        raise GraphpipeError(
            f"This Spark has no {words}. Run `graphpipe setup{' --s3' * s3}` once to add it, or "
            f"pass\n  --packages {jars.s3 if s3 else jars.packages}\nto spark-submit."
        ) from None
