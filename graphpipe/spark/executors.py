"""Run Python on the executors, in the one way that every Spark has."""

import functools
from collections.abc import Callable, Iterable, Mapping

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from graphpipe.spark.engine import is_connect
from graphpipe.storage import access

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
