"""Start a Spark session that has Delta, or borrow one and give it back unchanged."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from pyspark.errors import ParseException, PySparkException
from pyspark.sql import SparkSession

from graphpipe.errors import GraphpipeError, InputError
from graphpipe.spark import connect, versions
from graphpipe.spark.engine import Engine, is_connect
from graphpipe.spark.failures import SPARK_ERRORS, explained
from graphpipe.spark.signals import stoppable
from graphpipe.storage import access

_THREADS = 4
_SKIPPING_FILES = ["spark.sql.files.ignoreMissingFiles", "spark.sql.files.ignoreCorruptFiles"]
_JOB_SETTINGS = {
    **dict.fromkeys(_SKIPPING_FILES, "false"),
    "spark.sql.shuffle.partitions": "8",  # Until `Work.size_shuffles` knows better.
    # A broadcast passes through the driver, which must not hold the vertices.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
    "spark.sql.maxConcurrentOutputFileWriters": "4",  # Or a table's new rows are sorted by run.
    # These hold until `Work.expect_rows_of`. Any lower limit on bytes is checked for each row.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "16384",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.parquet.columnarReaderBatchSize": "4096",
}


class Loan(NamedTuple):
    refused: list[str]
    """The settings that the server would not change."""
    cancel: Callable[[], None]
    """Ends the Spark jobs that are running for us."""


def active_session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def start_session(s3: bool = False, meanwhile: Callable[[], object] = lambda: None) -> SparkSession:
    """Use the server in SPARK_REMOTE, or else a JVM here. Say if that needs a client for `s3`.

    `meanwhile` is called only if there is a new JVM to wait for.
    """
    versions.silence_query_logs()
    if os.environ.get("SPARK_REMOTE"):
        return connect.start()
    os.environ.pop("SPARK_REMOTE", None)  # Spark would take an empty one for a server.
    try:
        from graphpipe.spark import classic
    except ImportError:
        raise GraphpipeError(
            "This pyspark is only a client. Name a Spark Connect server in SPARK_REMOTE."
        ) from None
    return classic.start(s3, meanwhile)


def engine_of(spark: SparkSession) -> Engine:
    if is_connect(spark):
        return connect.Connect(spark)
    from graphpipe.spark.classic import Classic  # A bare Connect client cannot import it.

    return Classic(spark)


@contextlib.contextmanager
def borrowed(spark: SparkSession) -> Iterator[Loan]:
    """Tune a session for the job, then restore its settings and what it has cached."""
    engine = engine_of(spark)
    versions.require_supported(spark.version, is_connect(spark))
    _require_delta(spark)
    access.adopt(engine.store_settings())
    with (
        _tuned(engine) as refused,
        engine.freeing_delta_cache(),
        explained(),
        stoppable(engine) as cancel,
    ):
        yield Loan(refused, cancel)


def _require_delta(spark: SparkSession) -> None:
    """Only Delta's parser takes a path here. No setting tells, since platforms build it in."""
    try:
        spark.sql(f"DESCRIBE DETAIL 'none-{uuid.uuid4().hex}:/'")
    except ParseException:
        raise GraphpipeError(
            "This Spark session has no Delta Lake. Start it with Delta's jars, and with\n"
            "  spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension\n"
            "  spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog"
        ) from None
    except SPARK_ERRORS:
        pass


@contextlib.contextmanager
def _tuned(engine: Engine) -> Iterator[list[str]]:
    conf, before = engine.spark.conf, {}
    try:
        for key, value in _JOB_SETTINGS.items():
            with contextlib.suppress(*SPARK_ERRORS):
                old = conf.get(key, None)
                if engine.tune(key, value):
                    before[key] = old
                elif key in _SKIPPING_FILES and str(old).lower() == "true":
                    raise InputError(
                        f"{key} is on, so Spark would leave out edges in silence, and this server "
                        "will not change it. Have it turned off."
                    )
        yield [key for key in _JOB_SETTINGS if key not in {*before, *_SKIPPING_FILES}]
    finally:
        for key, old in before.items():
            with contextlib.suppress(*SPARK_ERRORS):
                conf.unset(key) if old is None else conf.set(key, old)


@contextlib.contextmanager
def side_by_side(spark: SparkSession) -> Iterator[Callable[..., Future[Any]]]:
    """Yield a function that starts a call on a thread. Small Delta jobs mostly wait on the driver.

    On leaving, those that have not begun are cancelled.
    """
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield lambda call, *args: pool.submit(versions.for_another_thread(spark, call), *args)
    finally:
        pool.shutdown(cancel_futures=True)
