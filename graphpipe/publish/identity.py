"""What makes two commands the same run."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.types import StringType

from graphpipe import __version__
from graphpipe.errors import InputError
from graphpipe.publish.delta import read_table
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.sources.delta import Pin
from graphpipe.storage import Location

_NOT_SHAPING = {"output", "run_id", "as_of", "no_publish", "work_dir"}
_WHERE_FROM = {"table", "version", "assignment"}
"""A table's id and pinned version stand in for these."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def resolved(settings: Settings, schema: Schema) -> dict[str, Any]:
    """Return the settings with every default filled in, in a fixed order, as JSON values."""
    complete = {"nodes": schema.nodes, "edges": schema.sources, "balance": schema.balance}
    return settings.model_copy(update=complete).model_dump(mode="json")


def _shaping(settings: Settings, schema: Schema) -> dict[str, Any]:
    return {k: v for k, v in resolved(settings, schema).items() if k not in _NOT_SHAPING}


def fingerprint(
    settings: Settings, schema: Schema, pins: Mapping[str, Pin], hashes: Mapping[str, str]
) -> str:
    shaping = _shaping(settings, schema)
    for source in [*shaping["edges"], *shaping["nodes"].values()]:
        for key in _WHERE_FROM:
            source.pop(key, None)
    versions = {key: [pin.table_id, pin.version] for key, pin in pins.items()}
    return digest([__version__, shaping, versions, dict(hashes)])


@dataclass(frozen=True)
class Attempt:
    """What the first attempt under a given run id resolved, for its repeats to keep."""

    file: Location | None
    settings: str
    as_of: datetime
    pins: dict[str, Pin]

    @classmethod
    def find(cls, output: Location, settings: Settings, schema: Schema) -> "Attempt":
        file = output / f"_attempts/{settings.run_id}.json" if settings.run_id else None
        key = digest(_shaping(settings, schema))
        if file and file.exists() and (saved := file.read_json())["settings"] == key:
            pins = {name: Pin(**pin) for name, pin in saved["pins"].items()}
            return cls(file, key, datetime.fromisoformat(saved["as_of"]), pins)
        return cls(file, key, settings.as_of or datetime.now(UTC), {})

    def record(self, pins: Mapping[str, Pin]) -> None:
        if self.file:
            saved = {name: dataclasses.asdict(pin) for name, pin in pins.items()}
            self.file.write_json(
                {"settings": self.settings, "as_of": self.as_of.isoformat(), "pins": saved}
            )

    def forget(self) -> None:
        if self.file:
            self.file.remove()


def check_id_types(spark: SparkSession, output: Location, id_types: Mapping[str, str]) -> None:
    for name, kind in id_types.items():
        if (table := read_table(spark, output, f"vertices/{name}")) is not None:
            held = "string" if isinstance(table.schema["id"].dataType, StringType) else "int64"
            if held != kind:
                raise InputError(
                    f"The node type {name!r} has {held} ids in {output}, and this input has "
                    f"{kind} ids. Cast them, or choose another --output."
                )
