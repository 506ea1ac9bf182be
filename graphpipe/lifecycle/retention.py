"""Which runs `prune` may remove, and how it makes room to do that on a full disk."""

import errno
import os
import tempfile
import time
from datetime import UTC, datetime, timedelta

from graphpipe.format import layout, ownership
from graphpipe.format.lease import Holder, holders
from graphpipe.format.manifest import find_manifest
from graphpipe.format.names import is_run_id, is_scratch
from graphpipe.lifecycle import attempts
from graphpipe.limits import MOST_AHEAD
from graphpipe.reading.published import published_ids, published_runs
from graphpipe.storage.location import Location

PATIENCE = 3600
"""Deleting a job's files is graver than refusing one, so pruning is slower to presume it dead."""
_ROOM_BYTES = 2**23
"""Enough for a prune's leases, records and commits."""


def worked_on(output: Location) -> set[str]:
    """Return the names of the work folders that show by themselves that a job made them."""
    work = output / layout.WORK
    return {
        name
        for name in work.names()
        if is_scratch(name) or (is_run_id(name) and ownership.has_work(work / name))
    }


def unwanted(output: Location, keep: int, wait: timedelta) -> set[str]:
    """Return the names that may go, unless a job or a reader holds them."""
    begun = attempts.all_attempts(output)  # First, since a record goes once its run is published.
    rows, now = published_runs(output), datetime.now(UTC)
    published = [row["run_id"] for row in rows]
    last_published = max((row["published_at"] for row in rows), default=None)
    complete = set(layout.complete_run_ids(output))

    # Before 0.3.0 a run could stand for the far future. It must not take a good run's place.
    slips = sum(row["as_of"] > now + MOST_AHEAD for row in rows)
    needed = {*published[: slips + keep], layout.latest_run_id(output)}
    for name, attempt in begun.items():
        if name in published or attempt.state == "pruning":
            continue
        superseded = last_published is not None and last_published > attempt.updated
        if attempt.state == "refused" and superseded:
            continue
        waits = attempt.state != "running" or name in complete
        if waits and now - attempt.updated < wait:
            needed.add(name)
        if attempt.previous and name not in complete:
            needed.add(attempt.previous["run_id"])
    needed |= complete - {*published, *begun}  # Nothing says that these failed.
    return {name for name in (*published, *begun, *worked_on(output)) if name not in needed}


def is_latest(output: Location, run_id: str) -> bool:
    return run_id in (*published_ids(output)[:1], layout.latest_run_id(output))


def _holder_in(folder: Location, name: str, now: float) -> Holder | None:
    return next((holder for _, holder in holders(folder, name, now, PATIENCE) if holder), None)


def reader_of(output: Location, run_id: str, now: float) -> Holder | None:
    """`now` is by the storage's clock."""
    return _holder_in(output / layout.READERS, run_id, now)


def is_full(output: Location) -> bool:
    """Only writing tells of a quota. Random bytes, since a disk may compress."""
    try:
        if output.is_local:
            with tempfile.TemporaryFile(dir=output.path) as probe:
                probe.write(os.urandom(_ROOM_BYTES))
                probe.flush()
                os.fsync(probe.fileno())
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False


def make_room(output: Location, names: set[str], force: bool) -> None:
    """Delete the bulk of runs that are to be pruned, without writing anything.

    Their manifests and records stay, so the prune that follows, or the next, finishes with them.
    """
    for name in sorted(names):
        is_read = not force and reader_of(output, name, time.time())
        if is_read or _holder_in(output / layout.LOCKS, name, time.time()):
            continue
        if is_run_id(name) and (manifest := find_manifest(output, name)):
            for part, files in manifest["files"].items():
                for path in files:
                    (layout.run_folder(output, name) / part / path).remove()
        elif is_run_id(name) and (begun := attempts.Attempt.find(output, name)):
            ownership.clear_shards(layout.run_folder(output, name), begun.spared)
        ownership.clear_work(output / layout.WORK / name)
