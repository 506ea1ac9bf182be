"""Parquet work files, as steps share them with Spark SQL."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphpipe.blocks.exchange import from_files
from graphpipe.errors import DamageError, StorageError
from graphpipe.storage import traffic
from graphpipe.storage.location import Location

CHECKS_PAGES = not pa.__version__.startswith("14.")
"""Every page carries a checksum, except with pyarrow 14. Then each stage checks whole files."""
_SUMMING = {"write_page_checksum": True} if CHECKS_PAGES else {}
_CHECKING = {"page_checksum_verification": True} if CHECKS_PAGES else {}
_PLAIN = {"use_dictionary": False, "store_schema": False, "write_statistics": False}

Sums = dict[Location, tuple[int, str]]
"""The size and the checksum of some files."""
_noted: ContextVar[Sums] = ContextVar("noted")


@contextlib.contextmanager
def noting() -> Iterator[Sums]:
    """Gather the files that a task writes, so that nobody has to read them back for their sums."""
    written: Sums = {}
    token = _noted.set(written)
    try:
        yield written
    finally:
        _noted.reset(token)


def write(file: Location, table: pa.Table) -> None:
    """Integers are packed into bits, which is smaller than Snappy and several times as fast."""
    packed = [field.name for field in table.schema if field.type in (pa.int32(), pa.int64())]
    pq.write_table(
        table,
        stream := pa.BufferOutputStream(),
        column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED"),
        compression=dict.fromkeys(_leaves(table.schema), "snappy") | dict.fromkeys(packed, "none"),
        **_PLAIN,
        **_SUMMING,
    )
    file.write_bytes(data := memoryview(stream.getvalue()).cast("B"))
    _noted.get()[file] = len(data), xxhash.xxh3_128_hexdigest(data)


def _leaves(schema: pa.Schema) -> list[str]:
    return [f"{f.name}.list.element" if pa.types.is_list(f.type) else f.name for f in schema]


def checksum(file: Location) -> str:
    """A work file fits a task, so it comes with one request."""
    return xxhash.xxh3_128_hexdigest(file.read_bytes())


def read(file: Location, columns: list[str] | None = None) -> pa.Table:
    """A remote file comes whole, with one request."""
    try:
        with file.open() if file.is_local else pa.BufferReader(file.read_bytes()) as stream:
            traffic.count(bytes_read=stream.size() * file.is_local)
            return pq.ParquetFile(stream, **_CHECKING).read(columns, use_threads=False)
    except (StorageError, PermissionError):
        raise
    except (OSError, ValueError) as error:  # Arrow reports bad pages as either.
        raise DamageError.of(file, "was changed or deleted") from error


def tables_in(
    files: Sequence[Location | None], columns: Sequence[list[str] | None] | None = None
) -> pa.Table:
    """As an argument, gives each block some `columns` of a file. For no file it gives None."""
    return from_files(read, files, columns or [None] * len(files))
