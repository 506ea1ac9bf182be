"""Write one run's rows to a Delta table, safely beside other runs and other writers."""

import contextlib
import random
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
from delta.tables import DeltaTable
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.publish.lease import Lease
from graphpipe.shards.layout import checked_run_id, has_commit
from graphpipe.storage import Location

_TRIES = 8
_FOR_ANY_READER = {"delta.enableDeletionVectors": "false", "delta.columnMapping.mode": "none"}
_CONFLICT = re.compile(r"DELTA_(CONCURRENT_|PROTOCOL_CHANGED|METADATA_CHANGED)")


def table_folder(output: Location, name: str) -> Location:
    return output / "tables" / name


def read_table(spark: SparkSession, output: Location, name: str) -> DataFrame | None:
    folder = table_folder(output, name)
    return spark.read.format("delta").load(folder.spark) if has_commit(folder) else None


def table_names(output: Location) -> list[str]:
    names = []
    for name in (output / "tables").names():
        if table_folder(output, name).is_folder():
            inside = table_folder(output, name).names()
            names += [name] if "_delta_log" in inside else [f"{name}/{kind}" for kind in inside]
    return names


def one_writer(output: Location) -> contextlib.AbstractContextManager[Any]:
    """On S3, Delta does not notice another driver's commit, so drivers take turns."""
    return Lease(output, "_tables", brief=True) if output.is_s3 else contextlib.nullcontext()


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
        .options(**_FOR_ANY_READER)
    )
    if name != "runs":
        writer = writer.partitionBy("run_id")
    _commit(lambda: writer.save(table_folder(output, name).spark))


def replace_table(table: Location, rows: DataFrame) -> None:
    writer = rows.write.format("delta").mode("overwrite").option("overwriteSchema", True)
    _commit(lambda: writer.options(**_FOR_ANY_READER).save(table.spark))


def delete_rows(spark: SparkSession, output: Location, name: str, run_ids: list[str]) -> None:
    """Delete the runs' rows, and then the files that held them."""
    folder = table_folder(output, name)
    files = [folder / f"run_id={checked_run_id(run_id)}" for run_id in run_ids]
    if has_commit(folder) and (name == "runs" or any(file.exists() for file in files)):
        rows = F.col("run_id").isin(run_ids)
        _commit(lambda: DeltaTable.forPath(spark, folder.spark).delete(rows))
    for file in files:
        file.remove()


def _commit(change: Callable[[], None]) -> None:
    """Two writers conflict when both create a table, or share an unpartitioned one."""
    for attempt in range(1, _TRIES + 1):
        try:
            return change()
        except (Py4JJavaError, PySparkException) as error:
            if attempt == _TRIES or not _CONFLICT.search(str(error)):
                raise
            time.sleep(random.uniform(0, attempt))
