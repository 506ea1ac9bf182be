"""Run Python on the executors, over the rows of a DataFrame."""

import ctypes
import functools
import gc
import pickle
import sys
import zipimport
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from graphpipe.spark.engine import is_connect
from graphpipe.storage import access, background, traffic

T = TypeVar("T")
Batches = Iterable[pa.RecordBatch]


def store_settings_for(spark: SparkSession) -> dict[str, str]:
    """Classic Spark hands the driver's keys to its executors. A Connect client keeps its own."""
    return access.adopted() if is_connect(spark) else access.current()


def on_executors(
    rows: DataFrame, function: Callable[[Batches], Batches], ddl: str | StructType
) -> DataFrame:
    """The way to the stores travels with the task, since some platforms pass on no variables."""
    settings = store_settings_for(rows.sparkSession)
    return rows.mapInArrow(functools.partial(_with_stores, settings, function), ddl)


def _with_stores(
    settings: Mapping[str, str], function: Callable[[Batches], Batches], batches: Batches
) -> Batches:
    access.adopt(settings)
    yield from function(batches)


def frame_of(spark: SparkSession, table: pa.Table) -> DataFrame:
    """Make one partition of a small table. `createDataFrame` takes none before Spark 4."""
    batches = table.combine_chunks().to_batches()

    def emit(given: Batches) -> Batches:
        for _ in given:
            yield from batches

    return spark.range(0, 1, 1, 1).mapInArrow(emit, from_arrow_schema(table.schema))


PICKLED = "pickled binary"
"""The schema of rows that each hold one Python value."""


def pickled(value: object) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.array([pickle.dumps(value)])], ["pickled"])


def collected(rows: DataFrame) -> list[Any]:
    return [pickle.loads(row[0]) for row in rows.collect()]


def reduced(rows: DataFrame, function: Callable[[Batches], T]) -> DataFrame:
    """Make one value of each partition, for `results`."""
    return on_executors(rows, functools.partial(_reduce, function), PICKLED)


def _reduce(function: Callable[[Batches], Any], batches: Batches) -> Batches:
    """Such a worker then stands by while others run the steps, so it gives its memory back."""
    yield pickled(as_task(function, batches))
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def results(rows: DataFrame) -> list[Any]:
    return [done.accepted() for done in collected(rows)]


@dataclass(frozen=True)
class Done(Generic[T]):
    """What some tasks have returned, and what they asked of storage."""

    value: T
    traffic: Counter[str]

    def __add__(self, other: "Done[Any]") -> "Done[T]":
        return Done(self.value + other.value, self.traffic + other.traffic)

    def accepted(self) -> T:
        """On the driver, count the traffic as its own."""
        traffic.count(**self.traffic)
        return self.value


def as_task(function: Callable[..., T], *arguments: Any) -> Done[T]:
    before = traffic.so_far()
    with background.uploading():
        value = function(*arguments)
    _tidy_worker()
    return Done(value, traffic.so_far() - before)


def _tidy_worker() -> None:
    """Save a reused Python worker about 0.4 s on its next task.

    Before each task Spark calls `importlib.invalidate_caches()`, which up to Python 3.12
    re-reads every zip file that has a cached importer. After each it collects garbage, which
    walks everything that numba and Arrow have imported unless that is frozen.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
    gc.collect()
    gc.freeze()
