"""Delete only what graphpipe made, in folders that people may also put files in.

A caller first shows that a folder is that of a run. Inside it, a file goes only if it has a
name that graphpipe writes there. Each function returns what it left.
"""

import re
from collections.abc import Collection

from graphpipe.format.arrays import ARRAYS
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_files, remove_where

_HEX = "[0-9a-f]{32}"
_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TYPE = "[A-Za-z0-9_-]+"
_DRAFT = rf"\.{_HEX}\.tmp"
_BY_SPARK = (
    rf"\.?(part-\d+-{_UUID}[-.][\w.]*parquet|_SUCCESS)(\.crc)?"
    rf"|part-\d+-tid-\d+-{_UUID}[-\w.]*parquet|_(started_|committed_(vacuum)?)\d+"  # Databricks.
)
_FILES, _FOLDERS = (
    "|".join(name for name, array in ARRAYS.items() if array.is_folder == is_folder)
    for is_folder in (False, True)
)
_IN_TYPE = rf"ids\.parquet|({_FILES})\.npy|{_DRAFT}|({_FOLDERS})/([^/]+\.npy|{_DRAFT})?"
_IN_RUN = re.compile(
    rf"report\.html|{_DRAFT}|part-\d{{5}}/((nodes|edges)/({_TYPE}/({_IN_TYPE})?)?)?"
)
_BY_STEP = rf"(\d+|{_HEX}(-{_HEX})?(-\d+){{1,2}})\.(shuffle|parquet)"
_WORK_FILE = re.compile(
    rf"(.*/)?(|{_BY_STEP}|{_DRAFT}|{_BY_SPARK})"
    rf"|(.*/)?(_temporary|{_UUID})/.*"
)
JOURNAL, SHUFFLE, FRAMES = "_journal", "shuffle", "frames"
"""A work folder has the checkpoints, what steps hand on, and what is shared with Spark SQL."""
_BOOKKEEPING = re.compile(rf"marker|{_DRAFT}|{JOURNAL}/(\d+(\.json)?|{_DRAFT})?")


def is_work(path: str) -> bool:
    """Judge a path within a work folder. That of a folder ends with `/`."""
    top, _, rest = path.partition("/")
    if top == "shards":  # `plan` makes some.
        return path == "shards/" or bool(_IN_RUN.fullmatch(rest))
    in_stage = top in (SHUFFLE, FRAMES) and path != top and _WORK_FILE.fullmatch(rest)
    return bool(in_stage or _BOOKKEEPING.fullmatch(path))


def is_draft(name: str) -> bool:
    return bool(re.fullmatch(_DRAFT, name))


def has_work(folder: Location) -> bool:
    """Say if a folder holds a journal of ours."""
    return any(is_work(f"{JOURNAL}/{name}") for name in (folder / JOURNAL).names())


def clear_work(folder: Location) -> list[Location]:
    return remove_where(folder, is_work)


def clear_data(folder: Location) -> list[Location]:
    """Clear a frame within a work folder."""
    return remove_where(folder, _WORK_FILE.fullmatch)


def clear_shards(folder: Location, spared: Collection[str] = ()) -> list[Location]:
    """Clear a run that has no manifest. The `spared` paths only look like ours."""
    return remove_where(folder, lambda path: path not in spared and _IN_RUN.fullmatch(path))


def clear_drafts(folder: Location) -> None:
    """A task that is killed, as when its speculative twin has won, leaves what it was writing."""
    remove_files([folder / path for path in folder.files() if is_draft(path.rpartition("/")[2])])


def clear_rows(folder: Location) -> list[Location]:
    """Clear a run's partition of a Delta table."""
    return remove_where(folder, re.compile(f"{_BY_SPARK}|{_DRAFT}").fullmatch)
