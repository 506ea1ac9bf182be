"""Take turns at writing tables. On S3, a disk or NFS, Delta may miss another writer's commit."""

import contextlib
import os
from collections.abc import Iterator

from graphpipe.errors import InputError
from graphpipe.format.layout import LOCKS, WORK
from graphpipe.format.lease import Lease
from graphpipe.storage.delta_tables import LOG
from graphpipe.storage.location import Location


def one_writer(output: Location) -> Lease:
    return Lease(output, "_tables", brief=True)


def check_is_table_or_new(table: Location) -> None:
    """For a table outside any output. Delta passes over our folders there."""
    names = set(table.names())
    if table.size() is not None or not (LOG in names or names <= {LOCKS, WORK}):
        raise InputError(f"{table} holds something else. Choose a new folder or a Delta table.")


@contextlib.contextmanager
def tidied(table: Location) -> Iterator[Location]:
    """Leave no empty folder of ours behind."""
    made = [table / name for name in (WORK, LOCKS, LOG)] + [table] * (not table.exists())
    try:
        yield table
    finally:
        for folder in made * table.is_local:
            with contextlib.suppress(OSError):  # It is not empty.
                os.rmdir(folder.path)
