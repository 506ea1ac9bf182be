"""Remove old runs and the remains of failed ones, safely beside jobs and readers."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pyspark.sql import SparkSession

from graphpipe.errors import BusyError, InputError
from graphpipe.format import layout, ownership
from graphpipe.format.manifest import find_manifest
from graphpipe.format.names import checked_run_id, is_run_id, is_scratch
from graphpipe.publish import attempts, lease
from graphpipe.publish.attempts import Attempt
from graphpipe.publish.delta import delete_rows, one_writer, tables_with_rows
from graphpipe.reading.published import published_ids, published_runs
from graphpipe.storage.location import Location

_SILENT_SECONDS = 3600
"""Deleting a job's files is graver than refusing one, so pruning is slower to presume it dead."""


@dataclass(frozen=True)
class Pruned:
    run_ids: list[str]
    left: list[Location]
    """What lies among our files, and cannot be shown to be ours."""


def prune(spark: SparkSession, output: Location, keep: int, wait: timedelta) -> Pruned:
    with contextlib.ExitStack() as stack:
        held = set()
        for name in sorted({*_unwanted(output, keep, wait), *_leased(output)}):
            with contextlib.suppress(BusyError):  # Taking a lease also clears away dead ones.
                stack.enter_context(lease.Lease(output, name, True, _SILENT_SECONDS))
                held.add(name)
        with one_writer(output):
            # A job may have finished, or have chosen its start, since the first look.
            names = sorted(held and held & set(_unwanted(output, keep, wait)))
            records, left = _withdraw(spark, output, list(filter(is_run_id, names)))
        left += _delete(output, records)
        for name in filter(is_scratch, names):
            left += ownership.clear_work(output / layout.WORK / name)
    return Pruned([record.run_id for record in records], [*left, *_strangers(output, left)])


def prune_run(spark: SparkSession, output: Location, run_id: str, force: bool) -> Pruned:
    with lease.Lease(output, checked_run_id(run_id), True, _SILENT_SECONDS):
        with one_writer(output):
            published = published_ids(output)
            begun = Attempt.find(output, run_id)
            if not (run_id in published or begun or find_manifest(output, run_id)):
                raise InputError(
                    f"{output} has no run {run_id!r}. `graphpipe runs` lists those that it has."
                )
            if run_id in (*published[:1], layout.latest_run_id(output)):
                others = [name for name in published if name != run_id]
                if not force:
                    raise InputError(
                        f"{run_id} is the latest run, so trainers may be reading it. To remove it "
                        f"and leave {others[0] if others else 'no run'} as LATEST: graphpipe prune "
                        f"{shlex.quote(str(output))} --run-id {run_id} --force"
                    )
                layout.set_latest(output, others[0] if others else None)
            records, left = _withdraw(spark, output, [run_id])
        return Pruned([run_id], left + _delete(output, records))


def _leased(output: Location) -> set[str]:
    names = map(lease.leased_name, (output / layout.LOCKS).names())
    return {name for name in names if name and (is_run_id(name) or is_scratch(name))}


def _worked_on(output: Location) -> set[str]:
    """Return the names of the work folders that show by themselves that a job made them."""
    work = output / layout.WORK
    return {
        name
        for name in work.names()
        if is_scratch(name) or (is_run_id(name) and ownership.has_work(work / name))
    }


def _unwanted(output: Location, keep: int, wait: timedelta) -> Iterator[str]:
    """Yield the names that may go, unless a job holds them."""
    begun = attempts.all_attempts(output)  # First, since a record goes once its run is published.
    rows = published_runs(output)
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
    yield from {*published, *begun, *_worked_on(output)} - needed


def _withdraw(
    spark: SparkSession, output: Location, run_ids: list[str]
) -> tuple[list[Attempt], list[Location]]:
    """Unpublish first, and keep a record to the end so that an interrupted prune is finished."""
    records = [Attempt.find(output, run_id) or Attempt(run_id=run_id) for run_id in run_ids]
    for record in records:
        if manifest := find_manifest(output, record.run_id):
            listed = {f"{p}/{name}" for p, files in manifest["files"].items() for name in files}
            present = layout.run_folder(output, record.run_id).files()
            record.spared = sorted(p for p in present.keys() - listed if p.endswith(layout.ARRAY))
            record.types = [*manifest["node_types"], *manifest["edge_types"]]
        record.record(output, "pruning")
    left = delete_rows(spark, output, layout.Table.RUNS, run_ids) if run_ids else []
    holders: dict[str, list[str]] = {}
    for record in records:
        layout.manifest_file(output, record.run_id).remove()
        for table in tables_with_rows(output, record.run_id, record.types):
            holders.setdefault(table, []).append(record.run_id)
    for table, own in holders.items():
        left += delete_rows(spark, output, table, own)
    return records, left


def _delete(output: Location, records: list[Attempt]) -> list[Location]:
    left = []
    for record in records:
        left += ownership.clear_shards(layout.run_folder(output, record.run_id), record.spared)
        for folder in {layout.work_folder(output, w, record.run_id) for w in (None, record.work)}:
            left += ownership.clear_work(folder)
        attempts.forget(output, record.run_id)
    return left


def _strangers(output: Location, named: list[Location]) -> list[Location]:
    """List what stands where runs do, and belongs to none that has a record."""
    folders = [
        output / name for name in (layout.SHARDS, layout.WORK, layout.ATTEMPTS, layout.LOCKS)
    ]
    found = [folder / name for folder in folders for name in folder.names()]
    known = {*attempts.all_attempts(output), *_leased(output), *_worked_on(output)}
    known |= set(published_ids(output))
    return [
        entry
        for entry in found
        if not known & {entry.name, entry.name.removesuffix(".json")}
        and not (lease.leased_name(entry.name) or ownership.is_draft(entry.name))
        and not any(file.path.startswith(f"{entry.path}/") for file in named)
        and entry.exists()  # A job may have cleared it since.
    ]
