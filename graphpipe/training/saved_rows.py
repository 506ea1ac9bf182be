"""Read the Delta table that an `Embedding` was saved to, a little at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from graphpipe.errors import InputError
from graphpipe.storage.delta_log import files_in, log_of
from graphpipe.storage.location import Location

COLUMN = "embedding"
_NUMBERS = 2**22
"""In one batch."""
_HIDING = {"deletionVectors", "columnMapping"}


def _opened(folder: Location) -> tuple[pa.Schema, bool] | None:
    """Also say if the table's rows are simply those of its files."""
    if not (folder / "_delta_log").names():
        return None
    with log_of(folder) as (uri, options):
        held = DeltaTable(uri, storage_options=options)
        protocol, is_whole = held.protocol(), not held.metadata().partition_columns
        is_plain = protocol.min_reader_version != 2 and not _HIDING & {
            *(protocol.reader_features or ())
        }
        return pa.schema(held.schema().to_arrow()), is_whole and is_plain


def check_replaceable(folder: Location) -> None:
    if (opened := _opened(folder)) and opened[0].names != ["id", COLUMN]:
        raise InputError(f"{folder} is another table than a saved embedding. Choose a new folder.")


def files(folder: Location, id_type: str) -> list[Location]:
    if not (opened := _opened(folder)):
        raise InputError(f"There is no Delta table at {folder}. Name one that save() wrote.")
    schema, is_plain = opened
    if not ({"id", COLUMN} <= set(schema.names) and pa.types.is_list(schema.field(COLUMN).type)):
        raise InputError(f"{folder} needs the columns id and {COLUMN}, which is an array.")
    if pa.types.is_integer(kind := schema.field("id").type) != (id_type != "string"):
        raise InputError(f"The ids of {folder} are {kind}, and this node type's are {id_type}.")
    if not is_plain:
        raise InputError(
            f"{folder} has partitions, deletion vectors or column mapping. Make a plain copy."
        )
    return files_in(folder)


def _batches(some: list[Location], column: str, size: int) -> Iterator[tuple[Location, pa.Array]]:
    for file in some:
        with file.open() as stream:
            for batch in pq.ParquetFile(stream).iter_batches(size, columns=[column]):
                if batch[column].null_count:
                    raise InputError(f"{column} is null in {file}. Delete those rows.")
                yield file, batch[column]


def ids(some: list[Location], id_type: str, width: int) -> pa.Array:
    """Refuse another `width` now, while no row has changed."""
    next(rows(some, width), None)
    kind = pa.large_string() if id_type == "string" else pa.int64()
    chunks = [own.cast(kind) for _, own in _batches(some, "id", _NUMBERS)]
    return pa.concat_arrays([pa.array([], kind), *chunks])


def rows(some: list[Location], width: int) -> Iterator[np.ndarray]:
    for file, lists in _batches(some, COLUMN, _NUMBERS // width + 1):
        if other := set(pc.unique(pc.list_value_length(lists)).to_pylist()) - {width}:
            raise InputError(f"{file} has rows of width {min(other)}, and this embedding {width}.")
        values = lists.flatten().to_numpy(zero_copy_only=False)
        yield values.astype(np.float32).reshape(len(lists), width)
