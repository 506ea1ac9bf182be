"""Write one run's rows to a Delta table, safely beside other runs and other writers."""

import re
from collections.abc import Callable, Container

import tenacity
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from graphpipe.format.layout import (
    ANALYTICS,
    BY_TYPE,
    Table,
    has_commit,
    rows_folder,
    table_folder,
    tables_folder,
)
from graphpipe.format.names import checked_run_id
from graphpipe.format.ownership import clear_rows
from graphpipe.spark import sql
from graphpipe.storage.delta_tables import removed_files, snapshot
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_where

_WHOLE = [table for table in Table if table not in (Table.RUNS, *BY_TYPE)]
_TRIES = 8
FOR_ANY_READER = {"delta.enableDeletionVectors": "false", "delta.columnMapping.mode": "none"}
_UNORDERED = {"delta.dataSkippingNumIndexedCols": "0", "parquet.enable.dictionary": "false"}
"""Rows lie by a hash of their ids, so neither would gain anything, and both slow the write."""
_CONFLICT = re.compile(r"DELTA_(CONCURRENT_|PROTOCOL_CHANGED|METADATA_CHANGED)")


def read_table(spark: SparkSession, output: Location, name: str) -> DataFrame | None:
    folder = table_folder(output, name)
    return spark.read.format("delta").load(folder.spark) if has_commit(folder) else None


def table_names(output: Location) -> list[str]:
    names = []
    for name in tables_folder(output).names():
        if name != ANALYTICS and table_folder(output, name).is_folder():
            inside = table_folder(output, name).names()
            names += [name] if "_delta_log" in inside else [f"{name}/{kind}" for kind in inside]
    return names


def _of_runs(output: Location) -> list[str]:
    """List the tables that are partitioned by run."""
    folder = tables_folder(output)
    return [*_WHOLE, *(kind.of(name) for kind in BY_TYPE for name in (folder / kind).names())]


def tables_with_rows(
    output: Location, run_id: str, types: list[str] | None = None, but: Container[str] = ()
) -> list[str]:
    """List our tables that hold files of a run, whose node and edge `types` may be known."""
    folder = tables_folder(output)
    names = [n for n in _of_runs(output) if types is None or n.partition("/")[2] in ("", *types)]
    return [name for name in names if name not in but and has_rows(folder / name, run_id)]


def has_rows(table: Location, run_id: str) -> bool:
    if rows_folder(table, run_id).exists():
        return True
    return has_commit(table) and bool(snapshot(table).where(run_id=run_id).files)


def replace_rows(output: Location, name: str, run_id: str, rows: DataFrame) -> None:
    """Replace the run's rows in one commit. Doing it twice leaves them there once."""
    writer = (
        rows.select(F.lit(run_id).alias("run_id"), "*")
        .write.format("delta")
        .mode("overwrite")
        .option("replaceWhere", f"run_id = '{checked_run_id(run_id)}'")
        .option("mergeSchema", True)
        .options(**FOR_ANY_READER, **_UNORDERED if name.partition("/")[0] in BY_TYPE else {})
    )
    if name != Table.RUNS:
        writer = writer.partitionBy("run_id")
    _commit(table := table_folder(output, name), lambda: writer.save(table.spark))


def overwriting(rows: DataFrame) -> DataFrameWriter:
    writer = rows.write.format("delta").mode("overwrite").option("overwriteSchema", True)
    return writer.options(**FOR_ANY_READER)


def replace_table(table: Location, rows: DataFrame) -> None:
    _commit(table, lambda: overwriting(rows).save(table.spark))


def delete_rows(
    spark: SparkSession, output: Location, name: str, run_ids: list[str]
) -> list[Location]:
    """Delete the runs' rows, and then the files that held them. Return any others found there."""
    if has_commit(table := table_folder(output, name)):
        rows = f"run_id IN ({', '.join(map(sql.literal, run_ids))})"
        _commit(table, lambda: spark.sql(f"DELETE FROM {sql.delta_at(table)} WHERE {rows}"))
    return [left for run_id in run_ids for left in clear_rows(rows_folder(table, run_id))]


def clear_scattered(output: Location) -> None:
    """Delete the files of deleted rows that are in no run's folder.

    Random prefixes and column mapping put them elsewhere, and then only the log knows them.
    """
    for table in filter(has_commit, (table_folder(output, name) for name in _of_runs(output))):
        if all(name.startswith(("run_id=", "_", ".")) for name in table.names()):
            continue
        held = set(table.files())
        for file in removed_files(table):
            path = file.path.removeprefix(f"{table.path}/")
            if path in held and not path.startswith("run_id="):
                file.remove()
                (file.parent / f".{file.name}.crc").remove()
                remove_where(file.parent, lambda _: False)  # It goes if it is empty.


def _commit(table: Location, change: Callable[[], object]) -> None:
    """Commit durably. A writer that takes no turn, such as an earlier release, can conflict."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: bool(_CONFLICT.search(str(error)))),
        wait=tenacity.wait_random_exponential(max=8),
        stop=tenacity.stop_after_attempt(_TRIES),
        reraise=True,
    )
    with table.syncing_new_files():
        retrying(change)
