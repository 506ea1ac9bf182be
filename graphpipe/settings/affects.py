"""What a setting affects. Fingerprints, refresh, gates and each command's flags all go by it."""

from enum import Flag, auto
from typing import Any, cast

from pydantic import BaseModel, Field


class Affects(Flag):
    STATISTICS = auto()
    """The staged input and its degrees, which `graphpipe stats` leaves for the partition job."""
    CUT = auto()
    """The vertices, edges or owners. A refresh keeps it as the run has it."""
    VALUES = auto()
    """Features, labels or splits. A refresh may change it."""
    GATE = auto()
    """Whether the run is published."""
    COMMAND = auto()
    """Just the command that it is given to. A refresh does not inherit it."""
    RUN = auto()
    """It means nothing to a command that makes no run."""
    NIGHT = auto()
    """It may differ between two nights of one job."""

    SHARDS = STATISTICS | CUT | VALUES


def option(
    default: Any, metavar: str, description: str, affects: Affects | None = None, **limits: Any
) -> Any:
    """Declare a field. One with a `description` is also a flag."""
    extra: Any = affects and {"affects": affects.value}
    return Field(default, title=metavar, description=description, json_schema_extra=extra, **limits)


def affecting(model: type[BaseModel], affects: Affects) -> set[str]:
    """Name the fields that affect any of these. Each field must have said what it does."""
    return {
        name
        for name, field in model.model_fields.items()
        if cast(dict[str, int], field.json_schema_extra)["affects"] & affects.value
    }
