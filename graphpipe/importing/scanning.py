"""Have Spark's executors read the pieces of an import."""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from graphpipe.importing.files import Source
from graphpipe.importing.lines import Piece, pieces_of
from graphpipe.importing.survey import Survey
from graphpipe.importing.text import Text, Types
from graphpipe.spark.executors import Batches, on_executors
from graphpipe.spark.failures import explained

T = TypeVar("T")
Read = Callable[[Piece], Iterator[pa.RecordBatch]]
_TASK_BYTES = 2**24
_FILE_BYTES = 2**18
"""Opening a file costs about as much as reading these."""


def rows_of(
    spark: SparkSession, pieces: Sequence[Piece], read: Read, schema: pa.Schema
) -> DataFrame:
    """Small pieces share a task. The order of the rows is kept."""
    sizes = ((piece.stop or piece.source.size) - piece.start + _FILE_BYTES for piece in pieces)
    tasks = min(len(pieces), sum(sizes) // _TASK_BYTES + 1)
    nullable = pa.schema([own.with_nullable(True) for own in schema])
    ddl = from_arrow_schema(nullable, prefer_timestamp_ntz=True)
    numbers = spark.range(0, len(pieces), 1, tasks)
    return on_executors(numbers, functools.partial(_read_all, read, pieces), ddl)


def _read_all(read: Read, pieces: Sequence[Piece], numbers: Batches) -> Batches:
    for batch in numbers:
        for number in batch[0].to_pylist():
            yield from read(pieces[number])


def looks_at(spark: SparkSession, pieces: Sequence[Piece], look: Callable[[Piece], T]) -> list[T]:
    """Return something small of each piece."""
    rows = rows_of(spark, pieces, functools.partial(_pickled, look), pa.schema({"seen": "binary"}))
    with explained():
        return [pickle.loads(row[0]) for row in rows.collect()]


def _pickled(look: Callable[[Piece], object], piece: Piece) -> Iterator[pa.RecordBatch]:
    yield pa.RecordBatch.from_arrays([pa.array([pickle.dumps(look(piece))])], ["seen"])


def read_text(spark: SparkSession, sources: list[Source], text: Text) -> tuple[DataFrame, Types]:
    pieces = pieces_of(sources, text.options.encoding)
    types = text.types(
        Survey.of_all(zip(pieces, looks_at(spark, pieces, text.survey), strict=True))
    )
    return rows_of(
        spark, pieces, functools.partial(text.batches, types.schema), types.schema
    ), types
