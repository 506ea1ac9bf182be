"""Write a run's rows to the output's Delta tables, without Spark SQL wherever that can be."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import HERE, Block, Listed
from graphpipe.format.layout import table_folder
from graphpipe.lifecycle import direct
from graphpipe.lifecycle.delta import delete_rows, replace_rows, tables_with_rows
from graphpipe.lifecycle.runs import run_rows
from graphpipe.lifecycle.turns import one_writer
from graphpipe.spark.executors import Batches, frame_of, on_executors
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.session import engine_of, side_by_side
from graphpipe.storage.delta_tables import snapshot
from graphpipe.storage.location import Location

_SMALL_BYTES = 2**26


class Derived(NamedTuple):
    """Rows that tasks make of Parquet work files, one file at a time."""

    files: list[Location]
    schema: pa.Schema
    columns: Callable[[pa.Table], Mapping[str, object]]

    def of(self, table: pa.Table) -> pa.Table:
        return pa.table(self.columns(table)).select(self.schema.names)

    def frame(self, spark: SparkSession) -> DataFrame:
        def rows(batches: Batches) -> Batches:
            for number in (number for batch in batches for number in batch[0].to_pylist()):
                yield from self.of(parquet.read(self.files[number])).cast(self.schema).to_batches()

        return on_executors(spark.range(len(self.files)), rows, from_arrow_schema(self.schema))


Rows: TypeAlias = DataFrame | Derived | pa.Table | str
"""A text is the id of a run whose rows to repeat."""


def write_tables(
    runner: SparkRunner, output: Location, run_id: str, tables: Mapping[str, Rows]
) -> None:
    """Leave the run with these rows alone, whatever an earlier attempt wrote under its id."""
    spark, written = runner.work.spark, {}
    for name, rows in tables.items():  # The runner serves one thread, and needs no turn.
        if isinstance(rows, Derived) and direct.takes(table_folder(output, name), rows.schema):
            addition = direct.Addition.to(table_folder(output, name), run_id, rows.schema)
            files = runner.run(
                _write, HERE, parquet.tables_in(rows.files), rows._replace(files=[]), addition
            )
            written[name] = addition, files
    with one_writer(output), side_by_side(spark) as submit:
        jobs = [submit(addition.commit, files) for addition, files in written.values()]
        jobs += [
            submit(_replace, spark, output, name, run_id, rows)
            for name, rows in tables.items()
            if name not in written
        ]
        for name in tables_with_rows(output, run_id, but=tables):
            delete_rows(spark, output, name, [run_id])
        for job in jobs:
            job.result()


def _write(
    block: Block, table: pa.Table, rows: Derived, addition: direct.Addition
) -> Listed[direct.Added]:
    return Listed(addition.write(block.number, rows.of(table)))


def _replace(spark: SparkSession, output: Location, name: str, run_id: str, rows: Rows) -> None:
    table = table_folder(output, name)
    if isinstance(rows, str):
        small = _small_rows(table, rows)
        rows = run_rows(spark, output, name, rows).drop("run_id") if small is None else small
    if isinstance(rows, pa.Table) and direct.add_rows(table, run_id, rows):
        return
    if isinstance(rows, Derived | pa.Table):
        rows = rows.frame(spark) if isinstance(rows, Derived) else frame_of(spark, rows)
    with engine_of(spark).named(f"writing {name}"):
        replace_rows(output, name, run_id, rows)


def _small_rows(table: Location, run_id: str) -> pa.Table | None:
    if not direct.takes(table, pa.schema([])):
        return None
    old = snapshot(table).where(run_id=run_id)
    if sum(file.location.size() or 0 for file in old.files) > _SMALL_BYTES:
        return None
    batches = (batch for file in old.files for batch in file.batches(old.schema))
    return pa.concat_tables([old.schema.empty_table(), *batches]).drop_columns("run_id")
