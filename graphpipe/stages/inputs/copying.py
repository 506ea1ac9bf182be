"""Read the user's tables, which is where their faults show, into the work folder."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError, VanishedError
from graphpipe.spark.failures import SPARK_ERRORS, cause, failed_file, is_bad_value, raise_if_outage
from graphpipe.spark.work import Frame, Measures, Work
from graphpipe.stages.inputs.inputs import Input, Inputs


def copy_inputs(
    work: Work, name: str, tables: Mapping[str, Input], measures: Mapping[str, Measures] = {}
) -> dict[str, Frame]:
    for table in tables.values():
        work.expect_rows_of(table.frame)
    alone = next(iter(tables.values())) if len(tables) == 1 else None
    try:
        with blaming(work, alone):
            frames = work.write_all(
                name, [(table.frame, measures.get(k, {})) for k, table in tables.items()]
            )
    except SPARK_ERRORS as error:
        if not alone and (failed_file(error) or is_bad_value(error)):  # Find the one to blame.
            for key, table in tables.items():
                copy_inputs(work, f"{name}/alone", {key: table}, measures)
        raise
    return dict(zip(tables, frames, strict=True))


@contextlib.contextmanager
def blaming(work: Work, table: Input | None) -> Iterator[None]:
    """Explain what goes wrong in reading one of the user's tables, perhaps beside work files."""
    try:
        yield
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        file = failed_file(error)
        if table and (pin := table.pin) and file and f"{work.folder.path}/" not in file:
            raise VanishedError(
                f"A file of version {pin.version} of {pin.table} is missing or damaged; the "
                "version may have been vacuumed. Read a newer one under a new --run-id."
            ) from None
        if table and is_bad_value(error):
            raise InputError(f"Reading {table.title} failed: {cause(error)}.") from None
        raise


def freeze_frames(work: Work, inputs: Inputs) -> Inputs:
    """Copy the inputs that may differ on each read, and hash their rows."""
    changing = {key: table for key, table in inputs.tables.items() if not table.is_deterministic}
    sums = {key: _hash_sums(table.frame.schema) for key, table in changing.items()}
    tables, hashes = dict(inputs.tables), {}
    for key, frame in copy_inputs(work, "given", changing, sums).items():
        content = repr([changing[key].frame.dtypes, frame.measures])
        hashes[key] = hashlib.sha256(content.encode()).hexdigest()
        tables[key] = Input(work.read(frame), changing[key].title, None, True)
    return dataclasses.replace(inputs, tables=tables, hashes=hashes)


def _hash_sums(schema: T.StructType) -> Measures:
    cells = [cell for field in schema for cell in _cells(field)]
    return {f"h{n}": F.sum(F.xxhash64(F.lit(n), *cells).cast("decimal(38)")) for n in (0, 1)}


def _cells(field: T.StructField) -> list[Column]:
    """Add what Spark's hash passes over: nulls, a list's length, and the sign of a zero."""
    column, element = F.col(field.name), getattr(field.dataType, "elementType", field.dataType)

    def mark(value: Column) -> Column:
        marked = F.when(value.isNull(), 1)
        if isinstance(element, T.FractionalType):
            marked = marked.when((value == 0) & value.cast("string").startswith("-"), 2)
        return marked.otherwise(0)

    if element is field.dataType:
        return [mark(column), column]
    return [F.coalesce(F.array_size(column), F.lit(-1)), F.transform(column, mark), column]
