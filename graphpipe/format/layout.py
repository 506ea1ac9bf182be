"""Every path in an output folder, down to a part's. No other package spells one."""

import hashlib
from enum import StrEnum
from typing import NamedTuple

from graphpipe.errors import InputError
from graphpipe.format.names import checked_run_id, is_run_id
from graphpipe.storage.location import Location

SHARDS, TABLES, ANALYTICS = "shards", "tables", "analytics"
TO_TABLES, TO_OUTPUT = "_tables.json", "_output.json"
"""The `Link`s between an output and the folder of its tables, if they are apart."""
WORK, ATTEMPTS, LOCKS, READERS = "_work", "_attempts", "_locks", "_readers"
PRIVATE = (SHARDS, WORK, ATTEMPTS, LOCKS, READERS)
"""The folders whose entries each belong to a run."""
REPORT = "report.html"


class Table(StrEnum):
    RUNS = "runs"
    PARTS = "parts"
    SKEW = "skew"
    DEGREE_HISTOGRAM = "degree_histogram"
    DROPPED_EDGES = "dropped_edges"
    VERTICES = "vertices"
    DEGREES = "degrees"
    MOVES = "moves"
    EDGES = "edges"

    def of(self, type_name: str) -> str:
        """Name one of the tables that there are `BY_TYPE`."""
        return f"{self}/{type_name}"


BY_TYPE = (Table.VERTICES, Table.DEGREES, Table.MOVES, Table.EDGES)


def part_name(part: int) -> str:
    return f"part-{part:05}"


def run_folder(output: Location, run_id: str) -> Location:
    return output / SHARDS / checked_run_id(run_id)


def manifest_file(output: Location, run_id: str) -> Location:
    return run_folder(output, run_id) / "manifest.json"


def report_file(output: Location, run_id: str) -> Location:
    return run_folder(output, run_id) / REPORT


def latest_file(output: Location) -> Location:
    return output / "LATEST"


def attempt_file(output: Location, run_id: str) -> Location:
    return output / ATTEMPTS / f"{run_id}.json"


class Link(NamedTuple):
    place: str
    token: str
    """The same in both directions, wherever either folder is moved to."""

    @classmethod
    def read(cls, file: Location) -> "Link | None":
        try:
            saved = file.read_json()
            return cls(saved["place"], saved["token"])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged. Restore it from a backup.") from None

    def write(self, file: Location) -> None:
        file.write_json(self._asdict())


def tables_folder(output: Location) -> Location:
    link = Link.read(output / TO_TABLES)
    return Location.parse(link.place) if link else output / TABLES


def tables_lost(output: Location) -> InputError:
    return InputError(
        f"The tables of {output} are no longer in {tables_folder(output)}. Restore them, or if "
        "they have moved, run the job with --tables and their new folder."
    )


def table_folder(output: Location, name: str) -> Location:
    return tables_folder(output) / name


def rows_folder(table: Location, run_id: str) -> Location:
    return table / f"run_id={checked_run_id(run_id)}"


def analytics_table(output: Location, name: str, node_type: str) -> Location:
    apart = (output / TO_TABLES).exists()
    return (tables_folder(output) if apart else output) / ANALYTICS / name / node_type


def work_folder(output: Location, work_dir: str | None, name: str) -> Location:
    """Several outputs may share a `work_dir`."""
    if work_dir is None or Location.parse(work_dir) == output / WORK:
        return output / WORK / name
    suffix = hashlib.sha256(output.uri.encode()).hexdigest()[:8]
    return Location.parse(work_dir) / f"{name}-{suffix}"


def has_commit(table: Location) -> bool:
    return any(file.endswith(".json") for file in (table / "_delta_log").names())


def check_is_output(output: Location) -> None:
    if not {TABLES, SHARDS, ATTEMPTS} & set(output.names()):
        raise InputError(f"{output} has no runs. Give the folder that was the job's --output.")


def latest_run_id(output: Location) -> str | None:
    try:
        name = latest_file(output).read_text().strip()
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError):
        return None
    return name if is_run_id(name) else None


def set_latest(output: Location, run_id: str | None) -> None:
    if run_id is None:
        latest_file(output).remove()
    else:
        latest_file(output).write_text(run_id + "\n")


def complete_run_ids(output: Location) -> list[str]:
    names = filter(is_run_id, (output / SHARDS).names())
    return [name for name in names if manifest_file(output, name).exists()]
