"""Hold rows to a Delta table's constraints, which a commit of finished files does not."""

import json
import re
import tempfile
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder, Schema, write_deltalake
from deltalake.exceptions import DeltaError

from graphpipe.errors import InputError
from graphpipe.storage.location import Location

_PREFIX = "delta.constraints."
_LITERAL = re.compile(r"('[^']*')")
_OTHER_DIALECT = re.compile(r'[/\\"\[]')
"""Spark reads these otherwise than deltalake: whole division, escapes, quotes and subscripts."""


def check_constraints(
    table: Location, properties: Mapping[str, str], schema: Schema, rows: pa.Table
) -> None:
    """A condition must be true of every row. One that cannot be evaluated here is refused."""
    conditions = {
        k.removeprefix(_PREFIX): v for k, v in properties.items() if k.startswith(_PREFIX)
    }
    for field in schema.fields:
        if invariant := field.metadata.get("delta.invariants"):
            saved = json.loads(invariant) if isinstance(invariant, str) else invariant
            conditions[f"on {field.name}"] = saved["expression"]["expression"]
    if not conditions:
        return
    with tempfile.TemporaryDirectory() as folder:  # deltalake's SQL reads only tables.
        write_deltalake(folder, rows.rename_columns([name.lower() for name in rows.column_names]))
        query = QueryBuilder().register("results", DeltaTable(folder))
        for name, condition in conditions.items():
            words = f"the constraint {name} of {table}, {condition}"
            if len(broken := _breaking(query, condition, words)):
                shown = broken.take(pc.bottom_k_unstable(broken, 5)).to_pylist()
                raise InputError(
                    f"{len(broken):,} rows violate {words}, such as those of {shown}. Repair them, "
                    "or drop the constraint."
                )


def _breaking(query: QueryBuilder, condition: str, words: str) -> pa.ChunkedArray:
    pieces = _LITERAL.split(condition)
    pieces[::2] = [piece.lower() for piece in pieces[::2]]  # Spark ignores the case of names.
    try:
        if _OTHER_DIALECT.search(condition):
            raise DeltaError("it may mean something else outside Spark")
        found = query.execute(f"SELECT id FROM results WHERE ({''.join(pieces)}) IS NOT TRUE")
        ids = pa.table(found.read_all())["id"]
    except Exception as error:  # deltalake raises plain ones too.
        raise InputError(
            f"Cannot check these rows against {words}: {str(error).splitlines()[0]}. Write to a "
            "new table, and insert from there with Spark."
        ) from None
    return ids if pa.types.is_integer(ids.type) else ids.cast(pa.large_string())
