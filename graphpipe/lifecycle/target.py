"""A Delta table outside any output, by its path or its catalog name, that a command replaces."""

import contextlib
from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession

from graphpipe.errors import BusyError, InputError
from graphpipe.format.layout import WORK, has_commit
from graphpipe.format.lease import Lease
from graphpipe.format.names import is_scratch
from graphpipe.format.ownership import clear_work
from graphpipe.lifecycle.delta import overwriting, replace_table
from graphpipe.lifecycle.turns import check_is_table_or_new, one_writer, tidied
from graphpipe.spark import sql
from graphpipe.spark.failures import SPARK_ERRORS, cause, raise_if_outage
from graphpipe.storage.location import Location


class Target:
    def __init__(self, spark: SparkSession, text: str) -> None:
        self._spark, self._text, place = spark, text, Location.parse(text)
        self.folder = place if "/" in text or place.is_folder() else None

    def __str__(self) -> str:
        return str(self.folder or self._text)

    @contextlib.contextmanager
    def _in_catalog(self) -> Iterator[str]:
        try:
            yield sql.identifier(*self._text.replace("`", "").split("."))
        except SPARK_ERRORS as error:
            raise_if_outage(error)
            if "AnalysisException" not in type(error).__name__ + str(error):
                raise
            raise InputError(
                f"Cannot write the table {self} in the catalog: {cause(error)}. For a folder of "
                f"that name, write ./{self}"
            ) from None

    def columns(self) -> list[str] | None:
        """Return None if there is no table yet, and refuse a place where none can be."""
        if self.folder:
            check_is_table_or_new(self.folder)
            delta = self._spark.read.format("delta")
            return delta.load(self.folder.spark).columns if has_commit(self.folder) else None
        with self._in_catalog() as name:
            if schema := name.rpartition(".")[0]:
                self._spark.sql(f"DESCRIBE SCHEMA {schema}").collect()
            return (
                self._spark.table(name).columns if self._spark.catalog.tableExists(name) else None
            )

    def replace(self, rows: DataFrame) -> None:
        if self.folder:
            with tidied(self.folder), one_writer(self.folder):
                replace_table(self.folder, rows)
        else:
            with self._in_catalog() as name:
                overwriting(rows).saveAsTable(name)

    def scratch(self, work_dir: str | None) -> contextlib.AbstractContextManager[Location] | None:
        """Give a folder that executors share, if one is known. Delta passes over our `_work`."""
        folder = Location.parse(work_dir) if work_dir else self.folder
        if not folder:
            return None
        for name in filter(is_scratch, (folder / WORK).names()):  # No `prune` ever comes here.
            with contextlib.suppress(BusyError), Lease(folder, name):
                clear_work(folder / WORK / name)
        return tidied(folder)
