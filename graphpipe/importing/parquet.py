"""Read Parquet files, in types that Delta and Spark have."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphpipe.errors import InputError
from graphpipe.importing.columns import name_columns
from graphpipe.importing.files import ListFile
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.table import Rows

_BATCH_BYTES = 2**24
_IN_DELTA = {
    "uint8": pa.int16(),
    "uint16": pa.int32(),
    "uint32|duration": pa.int64(),
    "uint64": pa.decimal128(20, 0),
    "halffloat": pa.float32(),
    "date64": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    r"time\d|(large_)?string|null": pa.string(),
    r"\w*binary": pa.binary(),
}
"""By how Arrow's name for a type starts."""


def _in_delta(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _in_delta(kind.storage_type)
    if pa.types.is_map(kind):
        return pa.map_(_in_delta(kind.key_type), _in_delta(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _in_delta(field.type) for field in kind})
    if hasattr(kind, "value_type"):
        inner = _in_delta(kind.value_type)
        return inner if pa.types.is_dictionary(kind) else pa.list_(inner)
    return next((to for name, to in _IN_DELTA.items() if re.match(name, str(kind))), kind)


def _opened(stream: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False
    )


def _schema_of(file: ListFile) -> pa.Schema:
    if file.is_packed:
        raise InputError(f"{file} is packed, and Parquet is read in places. Unpack it.")
    with file.opened() as stream:
        fields = _opened(stream).schema_arrow
    return pa.schema({f.name: f.type if f.type == pa.null() else _in_delta(f.type) for f in fields})


def _id_type(name: str, kind: pa.DataType, options: ImportOptions) -> pa.DataType:
    is_whole = pa.types.is_integer(kind) or getattr(kind, "scale", None) == 0
    if is_whole and options.ids != "string":
        return pa.int64()
    is_text = kind in (pa.string(), pa.binary()) and options.ids == "auto"
    if is_text or (options.ids == "string" and not kind.num_fields):
        return pa.string()
    raise InputError(
        f"{name} of {options.file} is {kind}. Cast it to bigint, or pass --ids string."
    )


def read_parquet(files: list[ListFile], options: ImportOptions) -> Rows:
    try:
        united = pa.unify_schemas([*map(_schema_of, files)], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The parts of {options.file} are not alike: {error}.") from None
    stored = {field.name: _in_delta(field.type) for field in united}
    for key in files[0].keys:
        whole = all(re.fullmatch("|0|-?[1-9][0-9]{0,17}", file.keys[key]) for file in files)
        stored.setdefault(key, pa.int64() if whole else pa.string())
    naming = name_columns(options.file, list(stored), [[] for _ in stored], options)
    types = dict(zip(naming.names, stored.values(), strict=True))
    types |= {name: _id_type(name, types[name], options) for name in naming.ids}

    def batches() -> Iterator[pa.RecordBatch]:
        for file in files:
            with file.opened() as stream:
                parquet = _opened(stream)
                groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
                widest = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
                rows = _BATCH_BYTES // max(widest, 256) + 1
                for batch in parquet.iter_batches(rows, use_threads=False):
                    pairs = zip(stored, types.values(), strict=True)
                    yield pa.record_batch([_column(batch, *p, file) for p in pairs], list(types))

    return Rows(naming.schema(types), batches, naming.notes)


def _column(batch: pa.RecordBatch, name: str, kind: pa.DataType, file: ListFile) -> pa.Array:
    if name not in batch.schema.names:
        value = file.keys.get(name)
        return pa.repeat(value, len(batch)).cast(kind) if value else pa.nulls(len(batch), kind)
    array = getattr(batch[name], "storage", batch[name])
    if kind == pa.string() and _in_delta(array.type) == pa.binary():  # An id, as the job takes it.
        return pa.array([key and key.hex() for key in array.to_pylist()], kind)
    array = array.cast(options=pc.CastOptions(_in_delta(array.type), allow_time_truncate=True))
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        remedy = "If an id exceeds 64 bits, pass --ids string."
        raise InputError(f"{name} of {file} does not fit {kind}. {remedy}") from None
