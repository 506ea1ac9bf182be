"""Limits that a complete run must meet to be published."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from graphpipe.errors import GateError
from graphpipe.format.manifest import Manifest, TypeEntry
from graphpipe.settings.models import Settings
from graphpipe.settings.recorded import is_same_job
from graphpipe.storage.location import Location

_CHANGES = {
    "max_vertex_change": "vertices",
    "max_edge_change": "edges",
    "max_message_change": "messages",
}
_MOST_FALL = 0.25


def failures(
    settings: Settings,
    metrics: Mapping[str, Any],
    last: Mapping[str, Any] | None,
    changes: Sequence[str] = (),
) -> list[str]:
    """Say which gates fail, and by how much.

    `last` is the row of the run to compare with, and `changes` are those of the schema since.
    """
    found = []
    for key in ("vertex_imbalance", "edge_imbalance"):
        if (most := settings.max_imbalance) is not None and metrics[key] > most:
            found.append(
                f"--max-imbalance {most:g}: the {key.replace('_', ' ')} is {metrics[key]:.4f}, "
                f"{metrics[key] - most:.2g} too high."
            )
    if (most := settings.max_messages) is not None and metrics["messages"] > most:
        found.append(
            f"--max-messages {most}: there are {metrics['messages']:,}, "
            f"{metrics['messages'] - most:,} too many."
        )
    for gate, key in _CHANGES.items():
        if last is None or (most := getattr(settings, gate)) is None:
            continue
        old, new = last[key], metrics[key]
        if (change := abs(new - old) / max(old, 1)) > most:
            found.append(
                f"--{gate.replace('_', '-')} {most * 100:g}%: {key} "
                f"{'rose' if new > old else 'fell'} by {change:.1%}, from {old:,} in the run "
                f"{last['run_id']} to {new:,}."
            )
    if (most := settings.max_schema_changes) is not None and len(changes) > most:
        found.append(f"--max-schema-changes {most}: there are {len(changes)}. {' '.join(changes)}")
    return found


def falls(settings: Settings, last: Manifest, run: Manifest) -> list[str]:
    """The gate that is on by default. An upstream load that failed leaves a table part empty."""
    replaced = settings.max_vertex_change is not None or settings.max_edge_change is not None
    if replaced or not is_same_job(last, run):
        return []
    groups: dict[str, tuple[Mapping[str, TypeEntry], Mapping[str, TypeEntry]]] = {
        "vertices": (last["node_types"], run["node_types"]),
        "edges": (last["edge_types"], run["edge_types"]),
    }
    return [
        f"the default limit of {_MOST_FALL:.0%}: the {noun} of {name} fell by {1 - new / old:.1%}, "
        f"from {old:,} in the run {last['run_id']} to {new:,}. --max-edge-change or "
        "--max-vertex-change replaces that limit."
        for noun, (before, now) in groups.items()
        for name in now
        if (new := now[name]["count"]) < (1 - _MOST_FALL) * (old := before[name]["count"])
    ]


def refusal(output: Location, run_id: str, reasons: list[str]) -> GateError:
    return GateError(
        "\n  ".join([f"A gate refused the run {run_id}, so it is not published.", *reasons])
        + "\nMend the input and run under a new id, or accept this run with: graphpipe publish "
        f"{shlex.quote(str(output))} --run-id {run_id} --force"
    )
