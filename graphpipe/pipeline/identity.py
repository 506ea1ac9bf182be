"""What makes two commands the same run."""

import hashlib
import json
from typing import Any

import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.format.layout import Table, has_commit, table_folder
from graphpipe.format.manifest import Start
from graphpipe.settings.affects import Affects, affecting
from graphpipe.settings.models import Settings
from graphpipe.settings.schema import Schema
from graphpipe.stages.inputs.inputs import Inputs
from graphpipe.storage.delta_tables import opened
from graphpipe.storage.location import Location
from graphpipe.version import __version__

_WHERE_FROM = {"table", "version", "assignment"}
"""A table's id and pinned version stand in for these."""
_RUN_ID_DIGITS = 16


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def default_run_id(fingerprint: str) -> str:
    return fingerprint[:_RUN_ID_DIGITS]


def resolved(settings: Settings, schema: Schema) -> dict[str, Any]:
    """Return the settings with every default filled in, in a fixed order, as JSON values."""
    complete = {"nodes": schema.nodes, "edges": schema.sources, "balance": schema.balance}
    return settings.model_copy(update=complete).model_dump(mode="json")


def shaping(settings: Settings, schema: Schema, statistics: bool = False) -> dict[str, Any]:
    """Return the settings that shape the run, or just its `statistics`."""
    values = resolved(settings, schema)
    if schema.may_balance_types:
        values["balance"] = None
    keys = affecting(type(settings), Affects.STATISTICS if statistics else Affects.SHARDS)
    return {key: values[key] for key in keys}


def fingerprint(
    settings: Settings, schema: Schema, inputs: Inputs, statistics: bool = False
) -> str:
    """Leaves out the previous run, which `after` adds."""
    values = shaping(settings, schema, statistics)
    values.pop("previous", None)
    values.pop("read_at", None)  # The versions stand for it.
    for source in [*values["edges"], *values["nodes"].values()]:
        for key in _WHERE_FROM:
            source.pop(key, None)
    versions = {key: [pin.table_id, pin.version, pin.commit] for key, pin in inputs.pins.items()}
    filters = {key: vars(kept) for key, kept in inputs.filters.items()}
    return digest([__version__, values, versions, inputs.hashes, filters])


def after(fingerprint: str, previous: Start | None) -> str:
    return digest([fingerprint, previous]) if previous else fingerprint


def held_id_type(output: Location, table: str) -> str | None:
    if not has_commit(folder := table_folder(output, table)):
        return None
    with opened(folder) as held:
        kind = pa.schema(held.schema().to_arrow()).field("id").type
    return "int64" if kind == pa.int64() else "string"


def check_id_types(output: Location, id_types: dict[str, str], statistics: bool) -> None:
    for name, kind in id_types.items():
        for table in [Table.VERTICES, *[Table.DEGREES] * statistics]:
            if (held := held_id_type(output, table.of(name))) not in (None, kind):
                raise InputError(
                    f"The node type {name!r} has {held} ids in {output}, and this input has "
                    f"{kind} ids. Cast them, or choose another --output."
                )
