"""List an output's runs without Spark."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from graphpipe.format import layout
from graphpipe.format.manifest import find_manifest
from graphpipe.lifecycle import attempts
from graphpipe.reading.published import published_runs
from graphpipe.report.summary import aligned
from graphpipe.storage.location import Location

_FIGURES = {
    "parts": "{:,}",
    "vertices": "{:,}",
    "edges": "{:,}",
    "messages": "{:,}",
    "vertex_imbalance": "{:.3f}",
    "edge_imbalance": "{:.3f}",
}
_UNFINISHED = {"running": "unfinished", "waiting": "statistics", "pruning": "pruning"}


def list_runs(output: Location) -> list[dict[str, Any]]:
    """Return each run's `run_id`, `status`, `as_of` and figures, newest first."""
    found = {row["run_id"]: row for row in _unpublished(output)}
    latest = layout.latest_run_id(output)
    for row in published_runs(output):
        found[row["run_id"]] = row | {
            "status": "latest" if row["run_id"] == latest else "published"
        }
    rows = sorted(found.values(), key=lambda row: (row["as_of"], row["run_id"]), reverse=True)
    return [{key: row.get(key) for key in ("run_id", "status", "as_of", *_FIGURES)} for row in rows]


def _unpublished(output: Location) -> Iterator[dict[str, Any]]:
    for run_id, attempt in attempts.all_attempts(output).items():
        row = {"run_id": run_id, "as_of": attempt.as_of}
        if manifest := find_manifest(output, run_id):
            status = "refused" if attempt.state == "refused" else "complete"
            yield {**row, **manifest["metrics"], "parts": manifest["parts"], "status": status}
        else:
            yield row | {"status": _UNFINISHED.get(attempt.state, "unfinished")}


def as_json(rows: list[dict[str, Any]]) -> str:
    return json.dumps(rows, indent=1, default=datetime.isoformat)


def as_text(rows: list[dict[str, Any]]) -> str:
    cells = [["run", "status", "as of (UTC)", *(key.replace("_", " ") for key in _FIGURES)]]
    for row in rows:
        figures = ["" if row[k] is None else form.format(row[k]) for k, form in _FIGURES.items()]
        moment = datetime.strftime(row["as_of"], "%Y-%m-%d %H:%M")
        cells.append([row["run_id"], row["status"], moment, *figures])
    return aligned(cells, text_columns=3)
