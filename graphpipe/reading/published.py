"""The published runs, read without Spark."""

import operator
from typing import Any

from graphpipe.errors import InputError
from graphpipe.format.layout import TABLES, TO_OUTPUT, Table, has_commit, table_folder, tables_lost
from graphpipe.storage.delta_tables import snapshot
from graphpipe.storage.location import Location

_ORDER = operator.itemgetter("as_of", "published_at", "run_id")


def published_runs(output: Location) -> list[dict[str, Any]]:
    """Return the rows of the table `runs`, newest first."""
    if not has_commit(table := table_folder(output, Table.RUNS)):
        if table.parent != output / TABLES and not (table.parent / TO_OUTPUT).exists():
            raise tables_lost(output)
        return []
    return sorted(snapshot(table).rows(), key=_ORDER, reverse=True)


def published_ids(output: Location) -> list[str]:
    return [row["run_id"] for row in published_runs(output)]


def published_id(output: Location, run_id: str | None) -> str:
    """Check that a run is published. By default, choose the latest."""
    published = published_ids(output)
    if not published or run_id not in (None, "latest", *published):
        raise InputError(
            f"{output} has no published run{f' {run_id!r}' if run_id else ''}. "
            "`graphpipe runs` lists those that it has."
        )
    return run_id if run_id in published else published[0]
