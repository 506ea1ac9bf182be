"""Carry an earlier run's files into a new one, and its rows for vertices that have no new ones."""

import hashlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import HERE, Block, Summed, one_each
from graphpipe.blocks.runner import Runner
from graphpipe.errors import DamageError
from graphpipe.format.arrays import NodePaths
from graphpipe.format.attributes import MISSING_CLASS, SPLIT, Attributes
from graphpipe.format.layout import part_name
from graphpipe.format.manifest import FileRecord, FileRecords
from graphpipe.reading.files import PartFiles, fault_of_file
from graphpipe.reading.run_files import RunFiles
from graphpipe.storage.location import Location

Columns = dict[str, np.ndarray]


def carry_files(runner: Runner, old: Location, new: Location, files: list[FileRecords]) -> None:
    """The folders are those of two runs. Neither needs the other afterwards."""
    runner.run(_carry_part, HERE, one_each(files), old, new)


def _carry_part(block: Block, files: FileRecords, old: Location, new: Location) -> Summed[int]:
    for name, record in files.items():
        source, copy = (run / part_name(block.number) / name for run in (old, new))
        if fault := fault_of_file(source, record, summed=False) or _carry(source, copy, record):
            raise DamageError(f"{source} {fault}. Restore it, or refresh from another run.")
    return Summed(len(files))


def _carry(source: Location, copy: Location, record: FileRecord) -> str | None:
    if copy.link_to(source):
        return fault_of_file(copy, record)
    digest = hashlib.sha256()
    with copy.create() as stream:
        for data in source.pieces():
            digest.update(data)
            stream.write(data)
    return None if digest.hexdigest() == record["sha256"] else "has the wrong checksum"


class OldRows(NamedTuple):
    """Of one node type."""

    output: Location
    run_id: str
    name: str

    def around(
        self, new: Iterable[tuple[np.ndarray, Columns]], part: int, stored: Attributes, most: int
    ) -> Iterator[tuple[Columns, int]]:
        """Yield all of a part's rows, `most` at a time, given some with ascending global ids."""
        with tempfile.TemporaryDirectory() as cache:
            run = RunFiles(self.output, self.run_id, Location.parse(cache))
            files, done = run.part(part), 0
            first, count = files.first(self.name), files.owned(self.name)
            for ids, columns in itertools.chain(new, [(np.zeros(0, np.int64), {})]):
                local = ids - first
                stop = int(local[-1]) + 1 if len(local) else done if columns else count
                for start in range(done, stop, most):
                    rows = self._read(files, stored, start, end := min(start + most, stop))
                    within = slice(*np.searchsorted(local, [start, end]))
                    for column, values in columns.items():
                        rows[column][local[within] - start] = values[within]
                    yield rows, end - start
                done = stop

    def _read(self, files: PartFiles, stored: Attributes, start: int, stop: int) -> Columns:
        paths, splits = NodePaths(self.name), files.types.nodes[self.name]["splits"]
        rows = {v.column: files.array(v.path(paths))[start:stop].copy() for v in stored.values}
        rows[SPLIT] = np.full(stop - start, MISSING_CLASS, np.int8)
        for name in set(splits) & set(stored.splits):
            members = files.array(paths.split(name))
            members = members[slice(*np.searchsorted(members, [start, stop]))]
            rows[SPLIT][members - start] = stored.splits.index(name)
        return rows
