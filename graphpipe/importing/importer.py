"""Import a list into a Delta table, and say what became of it."""

import shlex
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.errors import InputError
from graphpipe.importing.files import ListFile, find_files
from graphpipe.importing.layout import text_layouts
from graphpipe.importing.matrix_market import read_matrix
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.parquet import read_parquet
from graphpipe.importing.records import decoded
from graphpipe.importing.table import Rows, columns_to_fit, write_table
from graphpipe.importing.text import Text
from graphpipe.storage.location import Location

_COUNTED_ROWS = 1_000_000
"""Counting the vertices holds their ids."""
_FORMATS = {"mtx": "mtx", "parquet": "parquet", "pq": "parquet", "parq": "parquet"}
_SQL = {"int64": "bigint", "bool": "boolean", "date32[day]": "date"}


def _format_of(files: list[ListFile], options: ImportOptions) -> str:
    """Go by the names. Hive and Athena give Parquet files no suffix, so look at the first too."""
    kinds = {_FORMATS.get(file.suffix, "text"): str(file) for file in files}
    if len(kinds) > 1:
        unlike = " and ".join(kinds.values())
        raise InputError(f"{unlike} differ in format. Choose with a pattern, such as '*.csv'.")
    if "text" not in kinds:
        return next(iter(kinds))
    top = next(decoded(files[0], options.encoding), "")[:20]
    if top.startswith("PAR1\x15"):
        return "parquet"
    return "mtx" if top.lower().startswith(("%matrixmarket", "%%matrixmarket")) else "text"


def read_list(options: ImportOptions, held: pa.Schema) -> Rows:
    files = find_files(Location.parse(options.file), options.member)
    kind = options.format or _format_of(files, options)
    if kind == "text":
        return Text(text_layouts(files, options), options).read(held)
    return (read_parquet if kind == "parquet" else read_matrix)(files, options)


def import_list(options: ImportOptions) -> str:
    """Write the table, and return what to tell the user."""
    table = Location.parse(options.table)
    rows = read_list(options, held := columns_to_fit(table, options.mode))
    is_edges, count = {"src", "dst"} <= set(rows.schema.names), 0
    ids: list[pa.Array] = []

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal count
        for batch in rows.batches():
            if (count := count + len(batch)) <= _COUNTED_ROWS and is_edges:
                ids.extend(batch[end].cast(pa.string()) for end in ("src", "dst"))
            yield batch

    write_table(table, rows._replace(batches=counted), held, options.mode)
    size, given = f"{count:,} vertices", f"--vertices {shlex.quote(str(table))} --edges TABLE"
    if is_edges:
        size, given = f"{count:,} edges", f"--edges {shlex.quote(str(table))}"
    if is_edges and rows.schema.field("src").metadata != rows.schema.field("dst").metadata:
        given = "--config FILE"
    elif ids and count <= _COUNTED_ROWS and not held:
        size = f"{pc.count_distinct(pa.chunked_array(ids)).as_py():,} vertices and {size}"
    columns = ", ".join(f"{f.name} {_SQL.get(str(f.type), f.type)}" for f in held or rows.schema)
    said = f"{table} {'gained' if held else 'has'} {size}, in the columns {columns}."
    return "\n".join(
        [*rows.notes, said, f"Next: graphpipe partition {given} --output DIR --parts K"]
    )
