"""Have the executors' Python ready by the time that the tables are open."""

import contextlib
import functools
import gc
import importlib
import threading
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from graphpipe.arrays.compiled import hashed
from graphpipe.spark import versions
from graphpipe.spark.engine import is_connect
from graphpipe.spark.executors import reduced
from graphpipe.spark.session import engine_of

_STEPS = ("graphpipe.stages.shards.writer", "graphpipe.stages.changes.merging")
"""Between them, these import all that tasks need."""
_PATIENCE = 15
"""Seconds. A Spark that stopped under one of these jobs would print a stack trace."""
_warm: weakref.WeakSet[SparkSession] = weakref.WeakSet()


def prepare(_task: int = 0) -> int:
    """Imports, numba's first kernel and Arrow's first array take a new worker some seconds."""
    for name in _STEPS:
        importlib.import_module(name)
    pa.array(hashed(np.arange(1), 0))
    gc.freeze()
    return 1


@contextlib.contextmanager
def warming_up(spark: SparkSession) -> Iterator[None]:
    """Start jobs that no stage waits for. `probe` explains an executor on which they fail.

    Spark has one pool of workers for queries, and another for RDDs.
    """

    def run(job: Callable[[int], object]) -> None:
        with contextlib.suppress(Exception), engine.named("starting the workers"):
            job(-(-engine.cores() // len(jobs)))

    def as_query(tasks: int) -> None:
        reduced(spark.range(0, tasks, 1, tasks), lambda rows: prepare(len([*rows]))).collect()

    engine = engine_of(spark)
    jobs = [as_query, *[functools.partial(engine.summed, prepare)] * (not is_connect(spark))]
    threads = [
        threading.Thread(target=versions.for_another_thread(spark, run), args=[job], daemon=True)
        for job in jobs * (spark not in _warm)
    ]
    _warm.add(spark)
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for thread in threads:
            thread.join(_PATIENCE / len(threads))
