"""Read the shards of the run that this one starts from, a bounded range in each block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks.exchange import Listed, one_each
from graphpipe.blocks.runner import Runner
from graphpipe.format.arrays import NodePaths
from graphpipe.format.layout import part_name, run_folder
from graphpipe.format.manifest import FileRecord, Manifest, read_manifest
from graphpipe.reading.files import fault_of_file
from graphpipe.storage.location import Location

RANGE_VERTICES = 500_000
"""As many as a row group of `ids.parquet` has."""


class IdRange(NamedTuple):
    """Some of the vertices that one part owned."""

    node_type: int
    file: Location | None
    rows: range
    first: int
    """The global id of the first."""

    @property
    def global_ids(self) -> np.ndarray:
        return np.arange(self.first, self.first + len(self.rows))

    def ids(self) -> pa.ChunkedArray:
        if not (self.file and self.rows):
            return pa.chunked_array([], pa.int64())
        with self.file.open() as stream:
            file = pq.ParquetFile(stream)
            starts = offsets_of(
                [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            )
            first = np.searchsorted(starts, self.rows.start, "right") - 1
            groups = range(first, np.searchsorted(starts, self.rows.stop))
            ids = file.read_row_groups(groups, ["id"], use_threads=False)["id"]
        return ids.slice(self.rows.start - starts[first], len(self.rows))


@dataclass(frozen=True)
class OldRun:
    folder: Location
    manifest: Manifest

    @classmethod
    def of(cls, output: Location, run_id: str) -> "OldRun":
        return cls(run_folder(output, run_id), read_manifest(output, run_id))

    def offsets(self, node_type: str, id_type: str) -> np.ndarray:
        """A type that is new, or has other ids, had no vertices."""
        entry = self.manifest["node_types"].get(node_type)
        return np.array(entry["offsets"] if entry and entry["id_type"] == id_type else [0, 0])

    def id_ranges(self, id_types: dict[str, str]) -> list[IdRange]:
        """They are in the order of the node types and of the global ids. There is at least one."""
        found = []
        for number, (name, id_type) in enumerate(id_types.items()):
            offsets = self.offsets(name, id_type).tolist()
            for part, owned in enumerate(np.diff(offsets).tolist()):
                file = self.folder / part_name(part) / NodePaths(name).ids
                found += [
                    IdRange(number, file, rows, offsets[part] + rows.start)
                    for rows in in_ranges(owned)
                ]
        return found or [IdRange(0, None, range(0), 0)]

    def fault(self, runner: Runner, is_wanted: Callable[[str], bool]) -> str | None:
        """Check some files of every part, or their damage would pass into a run that verifies."""
        files = [
            (self.folder / part / path, record)
            for part, records in self.manifest["files"].items()
            for path, record in records.items()
            if is_wanted(path)
        ]
        return next(filter(None, runner.run(_fault, one_each(files))), None) if files else None


def in_ranges(count: int) -> list[range]:
    return [range(count)[n : n + RANGE_VERTICES] for n in range(0, count, RANGE_VERTICES)]


def _fault(listed: tuple[Location, FileRecord]) -> Listed[str | None]:
    fault = fault_of_file(*listed)
    return Listed(fault and f"{listed[0]} {fault}")
