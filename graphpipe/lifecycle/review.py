"""Hold a complete run against its gates, and against the runs that are published."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from graphpipe.format.manifest import Manifest, find_manifest
from graphpipe.lifecycle import gates
from graphpipe.lifecycle.changes import schema_changes
from graphpipe.lifecycle.order import standing
from graphpipe.limits import MOST_AHEAD
from graphpipe.settings.affects import Affects, affecting
from graphpipe.settings.models import Settings
from graphpipe.storage.location import Location


@dataclass(frozen=True)
class Verdict:
    failures: list[str]
    warnings: list[str]


def review(
    output: Location, settings: Settings, manifest: Manifest, published: Sequence[Mapping[str, Any]]
) -> Verdict:
    """`published` is newest first. A backfill is compared with the run before its own time."""
    as_of = standing(output, manifest, published)
    last = next((row for row in published if row["as_of"] <= as_of), None)
    before = find_manifest(output, last["run_id"]) if last else None
    changes = schema_changes(before, manifest) if before else []
    warnings = list(_of_future(output, published))
    if last and changes:
        warnings.append(
            f"A model trained on the run {last['run_id']} may not fit this one. "
            f"{' '.join(changes)} Train it again, or refuse such runs with --max-schema-changes 0."
        )
    failures = gates.failures(settings, manifest["metrics"], last, changes)
    return Verdict(failures + (gates.falls(settings, before, manifest) if before else []), warnings)


def gates_of(manifest: Manifest) -> Settings:
    """Return the gates that the run was made under, and no other settings."""
    keys = affecting(Settings, Affects.GATE)
    return Settings.model_construct(**{key: manifest["settings"].get(key) for key in keys})


def _of_future(output: Location, runs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Releases before 0.3.0 published such runs."""
    for run in runs:
        if (ahead := run["as_of"] - datetime.now(UTC)) > MOST_AHEAD:
            yield (
                f"The run {run['run_id']} has the --as-of {run['as_of']:%Y-%m-%d}, which is "
                f"{ahead.days:,} days in the future, so no run before then can become LATEST. If "
                f"that is a slip: graphpipe prune {shlex.quote(str(output))} "
                f"--run-id {run['run_id']} --force"
            )
