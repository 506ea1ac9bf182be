"""Write one run's rows to a Delta table, safely beside other runs and other writers."""

import random
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.shards.layout import checked_run_id
from graphpipe.storage import Location

_TRIES = 8
_CONFLICT = re.compile(r"DELTA_(CONCURRENT_|PROTOCOL_CHANGED|METADATA_CHANGED)")


def table_folder(output: Location, name: str) -> Location:
    return output / "tables" / name


def read_table(spark: SparkSession, output: Location, name: str) -> DataFrame | None:
    folder = table_folder(output, name)
    if not any(file.endswith(".json") for file in (folder / "_delta_log").names()):
        return None
    return spark.read.format("delta").load(folder.spark)


def small_frame(
    spark: SparkSession, rows: Iterable[Mapping[str, Any]], schema: pa.Schema
) -> DataFrame:
    return spark.createDataFrame(pa.Table.from_pylist(list(rows), schema)).coalesce(1)


def replace_rows(output: Location, name: str, run_id: str, rows: DataFrame) -> None:
    """Replace the run's rows in one commit. Doing it twice leaves them there once."""
    writer = (
        rows.select(F.lit(run_id).alias("run_id"), "*")
        .write.format("delta")
        .mode("overwrite")
        .option("replaceWhere", f"run_id = '{checked_run_id(run_id)}'")
        .option("mergeSchema", True)
        .option("delta.enableDeletionVectors", False)
        .option("delta.columnMapping.mode", "none")
    )
    if name != "runs":
        writer = writer.partitionBy("run_id")
    for attempt in range(1, _TRIES + 1):
        try:
            return writer.save(table_folder(output, name).spark)
        except (Py4JJavaError, PySparkException) as error:
            if attempt == _TRIES or not _is_conflict(error):
                raise
            time.sleep(random.uniform(0, attempt))


def _is_conflict(error: Exception) -> bool:
    """Two writers conflict when both create a table, or share an unpartitioned one."""
    return _CONFLICT.search(str(error)) is not None
