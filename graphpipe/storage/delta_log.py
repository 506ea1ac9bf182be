"""Reach a Delta table through the `deltalake` package, which needs no Spark."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq
from deltalake import DeltaTable

from graphpipe.errors import InputError
from graphpipe.storage.location import Location
from graphpipe.storage.retries import retried

_LOG = "_delta_log"
_ENTRY = re.compile(r"\d{20}\.(json|checkpoint.*\.parquet)")
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")


@contextlib.contextmanager
def log_of(table: Location) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the URI and the options with which to read a table's log and commit to it.

    `deltalake` decodes a path once too often, and so takes `a%41` for `aA`. Such a table's log
    is reached through a link.
    """
    if not _ESCAPE.search(os.path.realpath(table.path) if table.is_local else table.path):
        uri, options = retried(table.store.for_deltalake, table.path)
        yield uri, {"allow_unsafe_rename": "true"} if table.is_volume else options  # No links.
    elif table.is_local:
        os.makedirs((table / _LOG).path, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            os.symlink((table / _LOG).path, os.path.join(folder, _LOG))
            yield folder, {}
    else:
        raise InputError(f"deltalake cannot write to {table}. Choose a name without '%'.")


def files_in(table: Location) -> list[Location]:
    """List the data files of a table of ours. Only `Location` touches the store."""
    log = [file for file in (table / _LOG).names() if _ENTRY.fullmatch(file)]
    first = max((file[:20] for file in log if file[20:] == ".checkpoint.parquet"), default="")
    with tempfile.TemporaryDirectory() as name:
        for file in log:
            if file >= first:
                with (Location.parse(name) / _LOG / file).create(durable=False) as copy:
                    copy.writelines((table / _LOG / file).pieces())
        paths = DeltaTable(name).get_add_actions()["path"].to_pylist()
    return [table / unquote(path) for path in paths]


def read_small(files: list[Location]) -> list[dict[str, Any]]:
    rows = []
    for own in files:
        with own.open() as stream:
            file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            rows += file.read(use_threads=False).to_pylist()
    return rows
