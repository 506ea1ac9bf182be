"""Remove old runs and the remains of failed ones, safely beside jobs and readers."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from pyspark.sql import SparkSession

from graphpipe.errors import BusyError
from graphpipe.publish import attempts, lease
from graphpipe.publish.delta import delete_rows, one_writer, table_names
from graphpipe.publish.runs import published_runs
from graphpipe.shards import layout
from graphpipe.storage import Location

_SILENT_SECONDS = 3600
"""Deleting a job's files is graver than refusing one, so pruning is slower to presume it dead."""


def prune(spark: SparkSession, output: Location, keep: int, wait: timedelta) -> list[str]:
    """Return the ids of the runs that were removed."""
    with contextlib.ExitStack() as stack:
        held = set()
        for name in sorted(_unwanted(spark, output, keep, wait)):
            with contextlib.suppress(BusyError):
                stack.enter_context(lease.Lease(output, name, True, _SILENT_SECONDS))
                held.add(name)
        # A job may have finished between the first look and the lease.
        names = sorted(held and held & set(_unwanted(spark, output, keep, wait)))
        run_ids = [name for name in names if layout.is_run_id(name)]
        _remove(spark, output, run_ids)
        for name in names:
            (output / layout.WORK / name).remove()
    return run_ids


def _unwanted(spark: SparkSession, output: Location, keep: int, wait: timedelta) -> Iterator[str]:
    """Yield the names that may go, unless a job holds them."""
    begun = attempts.all_attempts(output)  # First, since a record goes once its run is published.
    rows = published_runs(spark, output)
    published = [row["run_id"] for row in rows]
    last_published = max((row["published_at"] for row in rows), default=None)
    complete = set(layout.complete_run_ids(output))

    needed = {*published[:keep], layout.latest_run_id(output)}
    for name, attempt in begun.items():
        if name in published or attempt.state == "pruning":
            continue
        superseded = last_published is not None and last_published > attempt.updated
        if attempt.state == "refused" and superseded:
            continue
        waits = attempt.state != "running" or name in complete
        if waits and datetime.now(UTC) - attempt.updated < wait:
            needed.add(name)
        if attempt.previous and name not in complete:
            needed.add(attempt.previous["run_id"])
    needed |= complete - {*published, *begun}  # Nothing says that these failed.

    leased = [name.partition("@")[0] for name in (output / lease.FOLDER).names()]
    folders = [*(output / "shards").names(), *(output / layout.WORK).names()]
    for name in {*published, *begun, *leased, *folders} - needed:
        if layout.is_run_id(name) or name.startswith(layout.SCRATCH):
            yield name


def _remove(spark: SparkSession, output: Location, run_ids: list[str]) -> None:
    """Unpublish first, and keep a record to the end so that an interrupted prune is finished."""
    if not run_ids:
        return
    records = [attempts.Attempt.find(output, n) or attempts.Attempt(run_id=n) for n in run_ids]
    for record in records:
        record.record(output, "pruning")
    with one_writer(output):
        delete_rows(spark, output, "runs", run_ids)
        for run_id in run_ids:
            layout.manifest_file(output, run_id).remove()
        for name in set(table_names(output)) - {"runs"}:
            delete_rows(spark, output, name, run_ids)
    for record in records:
        layout.run_folder(output, record.run_id).remove()
        if record.work:
            layout.work_folder(output, record.work, record.run_id).remove()
        attempts.forget(output, record.run_id)
