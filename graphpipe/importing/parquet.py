"""Read Parquet files. Where Spark cannot, for their types or since they differ, Arrow does."""

import functools
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from graphpipe.errors import InputError
from graphpipe.importing.columns import id_columns, name_columns
from graphpipe.importing.files import Source
from graphpipe.importing.lines import Piece
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.scanning import looks_at, rows_of
from graphpipe.stages.inputs.columns import id_column
from graphpipe.storage.location import Location

_BATCH_BYTES = 2**24
_PIECE_BYTES = 2**27
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.date64(): pa.date32(),
}
"""As Spark reads these."""
_FOREIGN = re.compile(r"halffloat|timestamp\[ns|time(32|64)\[|extension<|(^|: )null\b")
"""What Spark has no type for, as Arrow prints it."""


def read_parquet(
    spark: SparkSession, sources: list[Source], options: ImportOptions
) -> tuple[DataFrame, list[str]]:
    if packed := [source for source in sources if source.is_packed]:
        raise InputError(f"{packed[0]} is packed, and Parquet is read in places. Unpack it.")
    file, notes = Location.parse(options.file), []
    schemas = list(dict.fromkeys(looks_at(spark, [Piece(own) for own in sources], _schema_of)))
    kinds = " ".join(f"{own.name}: {own.type}" for schema in schemas for own in schema)
    if len(schemas) > 1 or _FOREIGN.search(kinds):
        rows = _through_arrow(spark, sources, _united(schemas, sources, file))
        notes += ["Times in nanoseconds are cut to microseconds."] * ("timestamp[ns" in kinds)
    else:
        reader = spark.read.options(
            **{"basePath": file.spark} if sources[0].keys and file.exists() else {}
        )
        rows = reader.parquet(*(source.file.spark_pattern for source in sources))
    naming = name_columns(file, rows.columns, [[] for _ in rows.columns], options)
    rows = rows.toDF(*naming.names)
    for name in id_columns(naming.names):
        column, kind, _ = id_column(rows, name, str(file), options.ids == "string")
        if kind == "string" and options.ids == "integer":
            raise InputError(f"{name} of {file} holds strings. Leave out --ids integer.")
        rows = rows.withColumn(name, column)
    return rows, [*naming.notes, *notes]


def _opened(source: Source, stream: pa.NativeFile) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(
            stream, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"Cannot read {source} whole, in this --format: {error}") from None


def _schema_of(piece: Piece) -> pa.Schema:
    with piece.source.opened() as stream:
        return _opened(piece.source, stream).schema_arrow.remove_metadata()


def _for_spark(kind: pa.DataType, null: pa.DataType) -> pa.DataType:
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _for_spark(kind.storage_type, null)
    if types.is_dictionary(kind):
        return _for_spark(kind.value_type, null)
    if types.is_map(kind):
        return pa.map_(_for_spark(kind.key_type, null), _for_spark(kind.item_type, null))
    if types.is_struct(kind):
        return pa.struct({own.name: _for_spark(own.type, null) for own in kind})
    if hasattr(kind, "value_type"):
        return pa.list_(_for_spark(kind.value_type, null))
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_time(kind) or str(kind) == "string_view":
        return pa.string()
    if types.is_fixed_size_binary(kind) or str(kind) == "binary_view":
        return pa.binary()
    if types.is_duration(kind):
        return pa.int64()
    return (_WIDER | {pa.float16(): pa.float32(), pa.null(): null}).get(kind, kind)


def _converted(schema: pa.Schema, null: pa.DataType) -> pa.Schema:
    return pa.schema([(own.name, _for_spark(own.type, null)) for own in schema])


def _united(schemas: list[pa.Schema], sources: list[Source], file: Location) -> pa.Schema:
    try:
        own = [_converted(schema, pa.null()) for schema in schemas]
        schema = _converted(pa.unify_schemas(own, promote_options="permissive"), pa.string())
    except pa.ArrowException as error:
        raise InputError(f"The parts of {file} are not alike: {error}. Import like ones.") from None
    for key in [key for key in sources[0].keys if key not in schema.names]:
        whole = all(re.fullmatch("|0|-?[1-9][0-9]{0,17}", own.keys[key]) for own in sources)
        schema = schema.append(pa.field(key, pa.int64() if whole else pa.string()))
    return schema


def _through_arrow(spark: SparkSession, sources: list[Source], schema: pa.Schema) -> DataFrame:
    starts = [(own, at) for own in sources for at in range(0, own.size, _PIECE_BYTES)]
    pieces = [Piece(own, at, min(at + _PIECE_BYTES, own.size)) for own, at in starts]
    return rows_of(spark, pieces, functools.partial(_batches, schema), schema)


def _batches(schema: pa.Schema, piece: Piece) -> Iterator[pa.RecordBatch]:
    """A piece has the same share of its file's row groups as of its bytes."""
    source = piece.source
    with source.opened() as stream:
        file = _opened(source, stream)
        first, stop = (file.num_row_groups * (at or 0) // source.size for at in piece[1:])
        for number in range(first, stop):
            group = file.metadata.row_group(number)
            rows = min(group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1), 2**16)
            for batch in file.iter_batches(max(rows, 1), [number], use_threads=False):
                arrays = [_column(batch, own, source) for own in schema]
                yield pa.RecordBatch.from_arrays(arrays, schema.names)


def _column(batch: pa.RecordBatch, wanted: pa.Field, source: Source) -> pa.Array:
    if wanted.name not in batch.schema.names:
        value = pa.scalar(source.keys.get(wanted.name) or None, pa.string())
        return (
            pa.repeat(value.cast(wanted.type), len(batch))
            if value.is_valid
            else pa.nulls(len(batch), wanted.type)
        )
    array = batch[wanted.name]
    return getattr(array, "storage", array).cast(
        options=pc.CastOptions(wanted.type, allow_time_truncate=True)
    )
