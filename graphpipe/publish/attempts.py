"""The record of a run that has begun and is not yet published."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from graphpipe.storage import Location

FOLDER = "_attempts"
State = Literal["running", "waiting", "refused", "pruning"]
"""A run is `waiting` when a command has ended well and left the rest to another."""


class Attempt(BaseModel):
    """What the first attempt resolved, for its repeats to keep, and how far the last one got."""

    run_id: str
    state: State = "running"
    updated: datetime = Field(default_factory=lambda: datetime.now(UTC))
    as_of: datetime = Field(default_factory=lambda: datetime.now(UTC))
    input_settings: str = ""
    """A digest of the settings that shape the statistics."""
    settings: str | None = None
    """A digest of all that shape the run; None if only the statistics were asked for."""
    inputs: dict[str, Any] = {}
    previous: dict[str, str] | None = None
    work: str | None = None
    failures: list[str] = []
    """What the gates said."""

    @classmethod
    def find(cls, output: Location, run_id: str) -> Attempt | None:
        try:
            return cls.model_validate_json(_file(output, run_id).read_text())
        except FileNotFoundError:
            return None

    def record(self, output: Location, state: State) -> None:
        self.state, self.updated = state, datetime.now(UTC)
        _file(output, self.run_id).write_text(self.model_dump_json(indent=1))


def forget(output: Location, run_id: str) -> None:
    _file(output, run_id).remove()


def all_attempts(output: Location) -> dict[str, Attempt]:
    names = [n.removesuffix(".json") for n in (output / FOLDER).names() if n.endswith(".json")]
    return {name: attempt for name in names if (attempt := Attempt.find(output, name))}


def _file(output: Location, run_id: str) -> Location:
    return output / FOLDER / f"{run_id}.json"
