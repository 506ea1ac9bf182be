"""Import a list into a Delta table."""

import shlex
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.layout import has_commit
from graphpipe.importing.columns import id_columns
from graphpipe.importing.files import Source, find_sources
from graphpipe.importing.layout import text_layout
from graphpipe.importing.matrix_market import has_banner, matrix_layout, read_matrix
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.parquet import read_parquet
from graphpipe.importing.scanning import read_text
from graphpipe.importing.text import Text
from graphpipe.lifecycle.delta import check_is_table_or_new, one_writer_of
from graphpipe.spark.failures import SPARK_ERRORS, cause, is_unreadable, raise_if_outage
from graphpipe.storage.location import Location

_COUNTED_ROWS = 5_000_000
"""With more, counting the vertices would take longer than the import."""
_FORMATS = {"mtx": "mtx", "parquet": "parquet", "pq": "parquet", "parq": "parquet"}
Reader = Callable[[SparkSession], tuple[DataFrame, list[str]]]
"""Gives the rows, and notes on how they were read."""


def prepare(options: ImportOptions) -> Reader:
    """Make the checks that need no Spark."""
    file, table = Location.parse(options.file), Location.parse(options.table)
    if has_commit(table) and options.mode == "error":
        raise InputError(f"{table} exists. Pass --mode overwrite or --mode append.")
    check_is_table_or_new(table)
    sources = find_sources(file, options.member)
    kind = options.format or _format_of(file, sources, options.encoding)
    if kind == "parquet":
        return lambda spark: read_parquet(spark, sources, options)
    if kind == "mtx":
        if len(sources) > 1:
            raise InputError(f"{file} has {len(sources):,} matrices. Import one at a time.")
        matrix = matrix_layout(sources[0], options.encoding)
        return lambda spark: read_matrix(spark, matrix, options)
    text = Text(text_layout(sources, options), options)

    def read(spark: SparkSession) -> tuple[DataFrame, list[str]]:
        rows, types = read_text(spark, sources, text)
        return rows, [f"Read {len(sources):,} files."] * (len(sources) > 1) + types.notes

    return read


def _format_of(file: Location, sources: list[Source], encoding: str) -> str:
    """Go by the names. Hive and Athena give Parquet files no suffix, so look at the first too."""
    kinds = {_FORMATS.get(source.suffix, "text"): source for source in sources}
    if len(kinds) > 1:
        unlike = " and ".join(map(str, kinds.values()))
        raise InputError(
            f"{file} holds files of several formats, such as {unlike}. Choose like ones with a "
            "pattern, such as '*.csv'."
        )
    if (kind := next(iter(kinds))) != "text":
        return kind
    with sources[0].opened() as stream:
        if stream.read(5) == b"PAR1\x15":
            return "parquet"
    return "mtx" if has_banner(sources[0], encoding) else "text"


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
    count, flag = held.count(), "edges" if len(ids) == 2 else "vertices"
    sizes = [f"{count:,} edges"] * (flag == "edges")
    if count <= _COUNTED_ROWS:
        vertices = held.select(F.explode(F.array(*ids))).dropna().distinct().count()
        sizes.insert(0, f"{vertices:,} vertices")
    columns = ", ".join(f"{name} {kind}" for name, kind in held.dtypes)
    return "\n".join(
        [
            *notes,
            f"{table} has {' and '.join(sizes) or f'{count:,} rows'}, in the columns {columns}.",
            f"Next: graphpipe partition --{flag} {shlex.quote(str(table))} "
            f"{'--edges TABLE ' * (flag != 'edges')}--output DIR --parts K",
        ]
    )
