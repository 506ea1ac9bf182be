"""A run's manifest, types and parts, as NumPy sees them. `Run` is its public face."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphpipe.errors import DamageError, InputError
from graphpipe.format import layout
from graphpipe.format.manifest import read_checked, resolve_run_id
from graphpipe.reading.files import PartFiles
from graphpipe.reading.marks import mark
from graphpipe.reading.types import Types
from graphpipe.storage.location import Location


class RunFiles:
    def __init__(
        self, output: Location, run_id: str | None, cache: Location, verify: bool = False
    ) -> None:
        """`verify` checks the parts that are on this machine now, and others as they are used."""
        self.output, self._cache, self._thorough = output, cache, verify
        self._run_id = resolve_run_id(output, run_id)
        self._mark = mark(output, self._run_id)
        while not layout.manifest_file(output, self._run_id).exists():  # A prune came first.
            self._run_id = resolve_run_id(output, run_id)
            self._mark = mark(output, self._run_id)
        self.manifest, as_written = read_checked(output, self._run_id)
        self.types = Types(self.manifest)
        self._opened: dict[int, PartFiles] = {}
        if verify and not as_written:
            file = layout.manifest_file(output, self._run_id)
            raise DamageError(f"{file} has the wrong checksum. Restore it.")
        for files in self.all_parts() if verify and output.is_local else ():
            for name in files.records if files.folder.exists() else ():
                files.path(name)

    def part(self, number: int) -> PartFiles:
        if not 0 <= number < self.types.parts:
            last = self.types.parts - 1
            raise InputError(f"There is no part {number}. Parts run from 0 to {last}.")
        if number not in self._opened:
            self._opened[number] = self._open(number, self._cache)
        return self._opened[number]

    def all_parts(self) -> list[PartFiles]:
        return [self.part(number) for number in range(self.types.parts)]

    def parts_in_turn(self) -> Iterator[PartFiles]:
        """Keep nothing: a part's downloads and mappings last as long as its turn."""
        for number in range(self.types.parts):
            with tempfile.TemporaryDirectory(dir=self._cache.path) as cache:
                yield self._open(number, Location.parse(cache))

    def _open(self, number: int, cache: Location) -> PartFiles:
        folder = layout.run_folder(self.output, self._run_id) / layout.part_name(number)
        records = self.manifest["files"][folder.name]
        return PartFiles(folder, number, records, self.types, cache, self._thorough, self._mark)

    def checked_ids(self, global_ids: Any, node_type: str) -> np.ndarray:
        """Return a copy, which the caller cannot change once it is checked."""
        ids = np.asarray(global_ids.cpu() if hasattr(global_ids, "cpu") else global_ids).flatten()
        count = self.types.nodes[node_type]["count"]
        if len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= count):
            raise InputError(f"Global ids of {node_type} are integers from 0 to {count - 1}.")
        return ids.astype(np.int64, copy=False)

    def checked_pairs(self, edges: Any, edge_type: str) -> np.ndarray:
        """Return a row of source and target for each edge."""
        if len(edges) != 2 or np.shape(edges[0]) != np.shape(edges[1]):
            raise InputError("Seed edges must have the shape (2, n): sources, then targets.")
        src, _, dst = self.types.triple(edge_type)
        return np.column_stack([self.checked_ids(edges[0], src), self.checked_ids(edges[1], dst)])
