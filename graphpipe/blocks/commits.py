"""Tell the files that a Spark job committed from those that its failed tasks left.

Databricks writes a task's files in place, with `tid-N` in their names. The job leaves `_started_N`
beside them and, when it ends, lists those that count in `_committed_N`.
"""

import re
from collections.abc import Collection

from graphpipe.storage.location import Location

_TRANSACTION = re.compile(r"(.*/)?(part-\d+-tid-(\d+)-[^/]*)")


def uncommitted(folder: Location, paths: Collection[str]) -> set[str]:
    """Take the paths of all files below the folder."""
    found, listed = set(), dict[str, set[str]]()
    for match in filter(None, map(_TRANSACTION.fullmatch, paths)):
        started, ended = (
            f"{match[1] or ''}_{marker}_{match[3]}" for marker in ("started", "committed")
        )
        if ended in paths and ended not in listed:
            listed[ended] = set((folder / ended).read_json()["added"])
        if match[2] not in listed[ended] if ended in paths else started in paths:
            found.add(match[0])
    return found


def committed(folder: Location) -> list[Location]:
    paths = folder.files().keys()
    kept = sorted(paths - uncommitted(folder, paths))
    return [folder / path for path in kept if path.endswith(".parquet") and "/" not in path]
