"""Import one list into a Delta table."""

import shlex
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.layout import LOCKS, has_commit
from graphpipe.importing.columns import id_columns, name_columns
from graphpipe.importing.layout import text_layout
from graphpipe.importing.matrix_market import matrix_layout, read_matrix
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.text import Lines, read_rows
from graphpipe.publish.delta import one_writer_of
from graphpipe.sources.columns import id_column
from graphpipe.spark.failures import SPARK_ERRORS, cause, is_unreadable, raise_if_outage
from graphpipe.storage.location import Location

Reader = Callable[[SparkSession], tuple[DataFrame, list[str]]]
"""Gives the rows, and notes on how they were read."""


def prepare(options: ImportOptions) -> Reader:
    """Make the checks that need no Spark."""
    file, table = Location.parse(options.file), Location.parse(options.table)
    if not file.exists():
        raise InputError(f"{file} does not exist.")
    if has_commit(table) and options.mode == "error":
        raise InputError(f"{table} exists. Pass --mode overwrite or --mode append.")
    if (
        table.exists()
        and not (table / "_delta_log").exists()
        and (not table.is_folder() or set(table.names()) - {LOCKS})
    ):
        raise InputError(f"{table} holds something else. Choose a new folder or a Delta table.")
    suffix = file.name.lower().removesuffix(".gz").rpartition(".")[2]
    kind = options.format or {"mtx": "mtx", "parquet": "parquet", "pq": "parquet"}.get(suffix)
    if file.is_folder() and (has_commit(file) or kind not in (None, "parquet")):
        raise InputError(f"{file} is a folder. Import one text file at a time; Delta needs none.")
    if kind == "parquet" or file.is_folder():
        return lambda spark: _read_parquet(spark, file, options)
    if kind == "mtx":
        matrix = matrix_layout(file)
        return lambda spark: read_matrix(Lines.read(spark, file), matrix, options)
    layout = text_layout(file, options)
    return lambda spark: read_rows(Lines.read(spark, file), layout, options)


def _read_parquet(
    spark: SparkSession, file: Location, options: ImportOptions
) -> tuple[DataFrame, list[str]]:
    rows = spark.read.parquet(file.spark_pattern)
    rows = rows.toDF(*name_columns(rows.columns, len(rows.columns), options))
    for name in id_columns(rows.columns):
        column, kind, _ = id_column(rows, name, str(file))
        if kind == "string" and options.ids == "integer":
            raise InputError(f"{name} of {file} holds strings. Leave out --ids integer.")
        rows = rows.withColumn(name, column.cast("string") if options.ids == "string" else column)
    return rows, []


def import_list(spark: SparkSession, reader: Reader, options: ImportOptions) -> str:
    """Write the table in one commit, and return what to tell the user."""
    table = Location.parse(options.table)
    try:
        rows, notes = reader(spark)
        writer = rows.write.format("delta").mode(options.mode)
        with one_writer_of(table), table.syncing_new_files():
            writer.option("overwriteSchema", options.mode == "overwrite").save(table.spark)
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        if "DELTA_FAILED_TO_MERGE" in str(error) or "schema mismatch" in str(error):
            raise InputError(f"{table} has other columns or types than {options.file}.") from None
        unread = ("while reading file", "INFER_SCHEMA", "FOOTER")
        if not (is_unreadable(error) or any(word in str(error) for word in unread)):
            raise
        raise InputError(
            f"Cannot read {options.file} whole, in this --format: {cause(error)}."
        ) from None

    held, ids = spark.read.format("delta").load(table.spark), id_columns(rows.columns)
    vertices = held.select(F.explode(F.array(*ids))).dropna().distinct().count()
    edges, flag = (f" and {held.count():,} edges", "edges") if len(ids) == 2 else ("", "vertices")
    columns = ", ".join(f"{name} {kind}" for name, kind in held.dtypes)
    return "\n".join(
        [
            *notes,
            f"{table} has {vertices:,} vertices{edges}, in the columns {columns}.",
            f"Next: graphpipe partition --{flag} {shlex.quote(str(table))} "
            f"{'--edges TABLE ' * (flag != 'edges')}--output DIR --parts K",
        ]
    )
