"""Parquet work files, as steps share them with Spark SQL."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.errors import DamageError, StorageError
from graphpipe.storage.location import Location

CHECKS_PAGES = not pa.__version__.startswith("14.")
"""Every page carries a checksum, except with pyarrow 14. Then each stage checks whole files."""
_SUMMING = {"write_page_checksum": True} if CHECKS_PAGES else {}
_CHECKING = {"page_checksum_verification": True} if CHECKS_PAGES else {}


def write(file: Location, table: pa.Table) -> None:
    with file.create(durable=False) as stream:
        pq.write_table(table, stream, use_dictionary=False, store_schema=False, **_SUMMING)


@contextlib.contextmanager
def opened(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, **_CHECKING)
    except (StorageError, PermissionError):
        raise
    except (OSError, ValueError) as error:  # Arrow reports bad pages as either.
        raise DamageError.of(file, "was changed or deleted") from error
