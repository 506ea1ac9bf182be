"""A Spark Connect session, which has no JVM, no SparkContext and perhaps no say in its settings."""

import contextlib
import functools
import itertools
import math
import operator
import pickle
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import GraphpipeError, InputError
from graphpipe.spark import engine, versions
from graphpipe.spark.engine import Engine
from graphpipe.spark.executors import PICKLED, Batches, collected, pickled
from graphpipe.spark.failures import SPARK_ERRORS, cause
from graphpipe.storage import access

_CORES_SECONDS = 60
"""Counting them takes a job, but a cluster may grow."""
_TRIES = 5
"""About 6 seconds in all. Once a server has answered, the client waits up to 10 minutes."""
_MOST_CORES = 2**20
_NOT_OURS = re.compile(r"\(redacted\)$|(Instance|InstanceProfile|Container)CredentialsProvider")
"""A value that is hidden, or that names the identity of the server's machine."""


class Connect(Engine):
    _cores, _counted = 0, 0.0

    def cores(self) -> int:
        if not self._cores or time.monotonic() - self._counted > _CORES_SECONDS:
            rows = self.spark.range(_MOST_CORES)  # It gets a partition for each core.
            last = rows.select(F.spark_partition_id().alias("number")).agg(F.max("number"))
            self._cores = last.collect()[0][0] + 1
            self._counted = time.monotonic()
        return self._cores

    def summed(self, task: Callable[[int], Any], tasks: int) -> Any:
        def run(batches: Batches) -> Batches:
            return (pickled(task(number)) for number in _values(batches))

        done = self.spark.range(0, tasks, 1, tasks).mapInArrow(run, PICKLED)
        if tasks > engine.FLAT_SUM_TASKS:
            done = done.repartition(math.isqrt(tasks)).mapInArrow(_add_up, PICKLED)
        return functools.reduce(operator.add, collected(done))

    def named(self, name: str) -> contextlib.AbstractContextManager[None]:
        return self.tagged(name.replace(",", ""))  # A client cannot describe its jobs.

    def task_seconds(self) -> None:
        return None

    def tasks_done(self) -> None:
        return None

    def store_settings(self) -> dict[str, str]:
        """A server hides secrets and its XML files. The session's settings win over its own."""
        try:
            given = self.spark.conf.getAll
        except SPARK_ERRORS:
            return {}
        named = {key.removeprefix("spark.hadoop."): value for key, value in given.items()} | given
        return {
            key: value
            for key, value in named.items()
            if value and re.search(access.WANTED, key) and not _NOT_OURS.search(value)
        }

    @contextlib.contextmanager
    def tagged(self, tag: str) -> Iterator[None]:
        self.spark.addTag(tag)
        try:
            yield
        finally:
            self.spark.removeTag(tag)

    def cancel(self, tag: str) -> None:
        self.spark.interruptTag(tag)

    def freeing_delta_cache(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()  # That is the server's own affair.

    def require_graphframes(self) -> None:
        raise InputError(
            "Analytics do not run through Spark Connect: they use GraphX and checkpoints, which "
            "need Spark's JVM. Use a classic session, or leave out --analytics and --landmarks."
        )


def _values(batches: Batches) -> Iterator[Any]:
    return itertools.chain.from_iterable(batch[0].to_pylist() for batch in batches)


def _add_up(batches: Batches) -> Batches:
    values = map(pickle.loads, _values(batches))
    if (first := next(values, None)) is not None:
        yield pickled(sum(values, first))


def start() -> SparkSession:
    """Connect to the server that SPARK_REMOTE names. Its URL may hold a token, so none is shown."""
    versions.require_supported("4.0", connect=True)
    try:
        from pyspark.sql.connect.client.retries import DefaultPolicy

        spark = SparkSession.builder.getOrCreate()
    except ImportError as error:
        raise GraphpipeError(
            f'Spark Connect\'s client is not whole: {cause(error)}. Run pip install ".[connect]" '
            "in graphpipe's folder, or unset SPARK_REMOTE."
        ) from None
    except ValueError:
        raise InputError("Bad SPARK_REMOTE. Write it as sc://host:port/;token=...") from None
    client = cast(Any, spark).client
    patient = client.get_retry_policies()
    client.set_retry_policies([DefaultPolicy(max_retries=_TRIES, max_backoff=2000)])
    try:
        spark.version  # noqa: B018
    except SPARK_ERRORS as error:
        client.close()
        raise GraphpipeError(
            f"The Spark Connect server at {client.host} does not answer: {cause(error)}. "
            "Start it, or correct SPARK_REMOTE."
        ) from None
    client.set_retry_policies(patient)
    return spark
