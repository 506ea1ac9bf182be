"""Remove old runs and the remains of failed ones, safely beside jobs and readers."""

import contextlib
import shlex
from dataclasses import dataclass, field
from datetime import timedelta

from pyspark.sql import SparkSession

from graphpipe.errors import BusyError, InputError
from graphpipe.format import layout, lease, ownership
from graphpipe.format.arrays import SUFFIX
from graphpipe.format.manifest import find_manifest
from graphpipe.format.names import checked_run_id, is_run_id, is_scratch
from graphpipe.lifecycle import attempts
from graphpipe.lifecycle.attempts import Attempt
from graphpipe.lifecycle.delta import clear_scattered, delete_rows, tables_with_rows
from graphpipe.lifecycle.retention import PATIENCE, is_latest, reader_of, unwanted, worked_on
from graphpipe.lifecycle.turns import one_writer
from graphpipe.reading.published import published_ids
from graphpipe.storage.location import Location


@dataclass(frozen=True)
class Pruned:
    run_ids: list[str]
    left: list[Location]
    """What lies among our files, and cannot be shown to be ours."""
    read: dict[str, lease.Holder] = field(default_factory=dict)
    """The runs that stay only because they are open, each with one of its readers."""


def prune(
    spark: SparkSession, output: Location, keep: int, wait: timedelta, force: bool = False
) -> Pruned:
    with contextlib.ExitStack() as stack:
        held = set()
        for name in sorted({*unwanted(output, keep, wait), *_named_in(output, layout.LOCKS)}):
            with contextlib.suppress(BusyError):  # Taking a lease also clears away dead ones.
                stack.enter_context(lease.Lease(output, name, True, PATIENCE))
                held.add(name)
        with one_writer(output) as turn:
            # A job may have finished, or have chosen its start, since the first look.
            names = sorted(held and held & unwanted(output, keep, wait))
            readers = {} if force else {n: reader_of(output, n, turn.taken) for n in names}
            read = {name: reader for name, reader in readers.items() if reader}
            records, left = _withdraw(
                spark, output, [n for n in names if is_run_id(n) and n not in read]
            )
            _clear_dead_marks(output, turn.taken)
        left += _delete(output, records)
        for name in filter(is_scratch, names):
            left += ownership.clear_work(output / layout.WORK / name)
    return Pruned([record.run_id for record in records], [*left, *_strangers(output, left)], read)


def prune_run(spark: SparkSession, output: Location, run_id: str, force: bool) -> Pruned:
    forced = f"graphpipe prune {shlex.quote(str(output))} --run-id {run_id} --force"
    with lease.Lease(output, checked_run_id(run_id), True, PATIENCE):
        with one_writer(output) as turn:
            published = published_ids(output)
            begun = Attempt.find(output, run_id)
            if not (run_id in published or begun or find_manifest(output, run_id)):
                raise InputError(
                    f"{output} has no run {run_id!r}. `graphpipe runs` lists those that it has."
                )
            if is_latest(output, run_id):
                others = [name for name in published if name != run_id]
                if not force:
                    raise InputError(
                        f"{run_id} is the latest run. To remove it and leave "
                        f"{others[0] if others else 'no run'} as LATEST: {forced}"
                    )
                layout.set_latest(output, others[0] if others else None)
            if not force and (reader := reader_of(output, run_id, turn.taken)):
                raise InputError(
                    f"{run_id} is open in {reader}. Wait for that, or let it fail with: {forced}"
                )
            records, left = _withdraw(spark, output, [run_id])
        return Pruned([run_id], left + _delete(output, records))


def _clear_dead_marks(output: Location, now: float) -> None:
    for name in _named_in(output, layout.READERS):
        for file, reader in lease.holders(output / layout.READERS, name, now, PATIENCE):
            if not reader:
                file.remove()


def _named_in(output: Location, folder: str) -> set[str]:
    """Return the names that have a lease, or a mark."""
    names = map(lease.leased_name, (output / folder).names())
    return {name for name in names if name and (is_run_id(name) or is_scratch(name))}


def _withdraw(
    spark: SparkSession, output: Location, run_ids: list[str]
) -> tuple[list[Attempt], list[Location]]:
    """Unpublish first, and keep a record to the end so that an interrupted prune is finished."""
    records = [Attempt.find(output, run_id) or Attempt(run_id=run_id) for run_id in run_ids]
    for record in records:
        if manifest := find_manifest(output, record.run_id):
            listed = {f"{p}/{name}" for p, files in manifest["files"].items() for name in files}
            present = layout.run_folder(output, record.run_id).files()
            record.spared = sorted(p for p in present.keys() - listed if p.endswith(SUFFIX))
            record.types = [*manifest["node_types"], *manifest["edge_types"]]
        record.record(output, "pruning")
    left = delete_rows(spark, output, layout.Table.RUNS, run_ids) if run_ids else []
    holders: dict[str, list[str]] = {}
    for record in records:
        layout.manifest_file(output, record.run_id).remove()
        for table in tables_with_rows(output, record.run_id, record.types):
            holders.setdefault(table, []).append(record.run_id)
    for table, held in holders.items():
        left += delete_rows(spark, output, table, held)
    if records:
        clear_scattered(output)
    return records, left


def _delete(output: Location, records: list[Attempt]) -> list[Location]:
    left = []
    for record in records:
        left += ownership.clear_shards(layout.run_folder(output, record.run_id), record.spared)
        for folder in {layout.work_folder(output, w, record.run_id) for w in (None, record.work)}:
            left += ownership.clear_work(folder)
        for name in (output / layout.READERS).names():
            if lease.leased_name(name) == record.run_id:
                (output / layout.READERS / name).remove()
        attempts.forget(output, record.run_id)
    return left


def _strangers(output: Location, named: list[Location]) -> list[Location]:
    """List what stands where runs do, and belongs to none that has a record."""
    folders = [output / name for name in layout.PRIVATE]
    found = [folder / name for folder in folders for name in folder.names()]
    known = {*attempts.all_attempts(output), *_named_in(output, layout.LOCKS), *worked_on(output)}
    known |= set(published_ids(output))
    return [
        entry
        for entry in found
        if not known & {entry.name, entry.name.removesuffix(".json")}
        and not (lease.leased_name(entry.name) or ownership.is_draft(entry.name))
        and not any(file.path.startswith(f"{entry.path}/") for file in named)
        and entry.exists()  # A job may have cleared it since.
    ]
