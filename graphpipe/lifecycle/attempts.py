"""The record of a run that has begun and is not yet published."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from graphpipe.format.layout import ATTEMPTS, attempt_file
from graphpipe.format.manifest import Start
from graphpipe.format.names import is_run_id
from graphpipe.storage.checksummed import read_checksummed, with_checksum
from graphpipe.storage.location import Location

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
    previous: Start | None = None
    work: str | None = None
    failures: list[str] = []
    """What the gates said."""
    spared: list[str] = []
    """While it is pruned: the arrays in its folder that its manifest did not list."""
    types: list[str] | None = None
    """While it is pruned: the node and edge types in its manifest."""

    @classmethod
    def find(cls, output: Location, run_id: str) -> Attempt | None:
        """A record that is damaged, or is not one of ours, counts as absent."""
        saved = read_checksummed(attempt_file(output, run_id)) or {}
        try:
            is_ours = saved.get("run_id") == run_id and "input_settings" in saved
            return cls.model_validate(saved) if is_ours else None
        except ValidationError:
            return None

    def record(self, output: Location, state: State) -> None:
        self.state, self.updated = state, datetime.now(UTC)
        attempt_file(output, self.run_id).write_json(with_checksum(self.model_dump(mode="json")))


def forget(output: Location, run_id: str) -> None:
    attempt_file(output, run_id).remove()


def all_attempts(output: Location) -> dict[str, Attempt]:
    names = [n.removesuffix(".json") for n in (output / ATTEMPTS).names() if n.endswith(".json")]
    found = {name: Attempt.find(output, name) for name in filter(is_run_id, names)}
    return {name: attempt for name, attempt in found.items() if attempt}
