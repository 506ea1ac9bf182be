"""Every path in an output folder. No other package spells one."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, NamedTuple

import numpy as np

from graphpipe.errors import InputError
from graphpipe.format.names import checked_run_id, is_run_id
from graphpipe.storage.location import Location

SIDES = ("in", "out")
SHARDS, TABLES, ANALYTICS = "shards", "tables", "analytics"
TO_TABLES, TO_OUTPUT = "_tables.json", "_output.json"
"""The `Link`s between an output and the folder of its tables, if they are apart."""
WORK, ATTEMPTS, LOCKS, READERS = "_work", "_attempts", "_locks", "_readers"
PRIVATE = (SHARDS, WORK, ATTEMPTS, LOCKS, READERS)
"""The folders whose entries each belong to a run."""
REPORT = "report.html"
ARRAY = ".npy"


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


@dataclass(frozen=True)
class TypePaths:
    """The files of one node or edge type, relative to a part's folder."""

    group: ClassVar[str]
    name: str

    def _array(self, stem: str) -> str:
        return f"{self.group}/{self.name}/{stem}{ARRAY}"

    @property
    def label(self) -> str:
        return self._array("label")

    def feature(self, column: str) -> str:
        return self._array(f"features/{column}")

    def split(self, split: str) -> str:
        return self._array(f"splits/{split}")


class NodePaths(TypePaths):
    group = "nodes"

    @property
    def ids(self) -> str:
        return f"{self.group}/{self.name}/ids.parquet"

    @property
    def mirrors(self) -> str:
        return self._array("mirrors")

    @property
    def hubs(self) -> str:
        return self._array("hubs")


class EdgePaths(TypePaths):
    group = "edges"

    @property
    def indptr(self) -> str:
        return self._array("indptr")

    @property
    def indices(self) -> str:
        return self._array("indices")

    @property
    def hub_rows(self) -> str:
        return self._array("hub_rows")

    @property
    def hub_pieces(self) -> str:
        return self._array("hub_pieces")

    @property
    def time(self) -> str:
        return self._array("time")

    @property
    def time_order(self) -> str:
        return self._array("time_order")

    def degree(self, side: str) -> str:
        return self._array(f"{side}_degree")


class PartFile(NamedTuple):
    """A path within a part's folder, taken apart."""

    paths: TypePaths
    kind: str
    """The file's stem or, for `features` and `splits`, its folder."""
    member: str
    """The name of the feature or the split."""

    @classmethod
    def of(cls, path: str) -> "PartFile":
        group, name, kind, *member = path.rpartition(".")[0].split("/")
        paths = NodePaths(name) if group == NodePaths.group else EdgePaths(name)
        return cls(paths, kind, "".join(member))


def index_dtype(count: int) -> type[np.int32] | type[np.int64]:
    """Choose the type of `indices` for local ids from 0 up to `count`."""
    return np.int32 if count < 2**31 else np.int64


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
