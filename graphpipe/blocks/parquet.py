"""Parquet work files, as steps share them with Spark SQL. Every page carries a checksum."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.errors import DamageError, StorageError
from graphpipe.storage.location import Location


def write(file: Location, table: pa.Table) -> None:
    with file.create(durable=False) as stream:
        options = {"use_dictionary": False, "store_schema": False, "write_page_checksum": True}
        pq.write_table(table, stream, **options)


@contextlib.contextmanager
def opened(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, page_checksum_verification=True)
    except (StorageError, PermissionError):
        raise
    except (OSError, ValueError) as error:  # Arrow reports bad pages as either.
        raise DamageError.of(file, "was changed or deleted") from error
