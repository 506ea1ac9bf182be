"""One part's files, as NumPy arrays."""

import tokenize

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.errors import DamageError
from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.format.manifest import FileRecord, FileRecords
from graphpipe.reading import checks, mapping
from graphpipe.reading.arrays import find
from graphpipe.reading.cache import downloaded
from graphpipe.reading.marks import Mark
from graphpipe.reading.types import Types
from graphpipe.storage.location import Location

_QUICK_BYTES = 2**20
_VECTOR_HEADER_BYTES = 128


def fault_of_file(file: Location, record: FileRecord, summed: bool = True) -> str | None:
    if (size := file.size()) is None:
        return "is missing"
    if size != record["size"]:
        return f"is cut short or changed: it has {size:,} bytes, not {record['size']:,}"
    return "has the wrong checksum" if summed and file.sha256() != record["sha256"] else None


class PartFiles:
    """Type names must be resolved already.

    A file's checksum and form are checked when it is first used. Unless `thorough`, the checksum
    waits while a large file is only read `in_places`, as by a sampler: it may far exceed memory.
    """

    def __init__(
        self,
        folder: Location,
        number: int,
        records: FileRecords,
        types: Types,
        cache: Location,
        thorough: bool = False,
        mark: Mark | None = None,
    ) -> None:
        self._mark = mark
        self.folder, self.number, self.records, self.types = folder, number, records, types
        self._cache, self._thorough, self._mapped = cache, thorough, mapping.ArrayCache()
        self.summed: set[str] = set()
        self._formed: set[str] = set()
        self.scanned: set[str] = set()
        """The edge types whose `indices` have all been checked."""

    def damaged(self, name: str, fault: str) -> DamageError:
        return DamageError(
            f"{self.folder / name} {fault}. Copy the part again, or run graphpipe verify."
        )

    def path(self, name: str, in_places: bool = False) -> str:
        file, record = self.folder / name, self.records[name]
        sampled = in_places and record["size"] > _QUICK_BYTES
        summed = name not in self.summed and (self._thorough or not sampled)
        if not file.is_local:
            file = downloaded(file, record, self._cache, summed)
        elif fault := fault_of_file(file, record, summed):
            raise self.damaged(name, fault)
        self.summed.update([name] * summed)
        return file.path

    def map(self, name: str, writable: bool = True, in_places: bool = False) -> np.ndarray:
        """Map a file anew. One that is `writable` is copy-on-write, and needs torch."""
        path = self.path(name, in_places)
        try:
            array = mapping.load(path, writable)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise self.damaged(name, f"is no array: {error}") from None
        if name not in self._formed and (fault := checks.fault_of(self, name, array)):
            raise self.damaged(name, fault)
        self._formed.add(name)
        return array

    def array(self, name: str, in_places: bool = False) -> np.ndarray:
        """Return a mapping that is kept, for code that only reads."""
        array = self._mapped.arrays.get(name)
        if array is None or not (in_places or name in self.summed):
            array = self._mapped.add(name, self.map(name, False, in_places))
        return array

    def edge_count(self, edge_type: str) -> int:
        return len(self.array(EdgePaths(edge_type).indices, in_places=True))

    def columns(self, edge_type: str, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return entries of `indices`, checked."""
        local = self.array(name := EdgePaths(edge_type).indices)[positions]
        if not checks.in_range(local, 0, self.local_count(self.types.columns(edge_type))):
            raise self.damaged(name, "is out of order or out of range")
        return local

    def ids(self, node_type: str) -> pa.ChunkedArray:
        with pq.ParquetFile(self.path(NodePaths(node_type).ids)) as file:
            return file.read()["id"]

    def first(self, node_type: str) -> int:
        return int(self.types.offsets(node_type)[self.number])

    def owned(self, node_type: str) -> int:
        return int(self.types.offsets(node_type)[self.number + 1]) - self.first(node_type)

    def mirrors(self, node_type: str) -> np.ndarray:
        return self.array(NodePaths(node_type).mirrors)

    def local_count(self, node_type: str) -> int:
        size = self.records[NodePaths(node_type).mirrors]["size"]  # The file need not be here.
        return self.owned(node_type) + int(size - _VECTOR_HEADER_BYTES) // 8

    def degrees(self, node_type: str, edge_types: list[str], side: str) -> np.ndarray:
        """Add up the stored ones, which count held-out edges."""
        arrays = (self.map(EdgePaths(name).degree(side), writable=False) for name in edge_types)
        return sum(arrays, np.zeros(self.owned(node_type), np.int64))

    def to_global(self, node_type: str, local: np.ndarray) -> np.ndarray:
        result = local.astype(np.int64) + self.first(node_type)
        far = local >= self.owned(node_type)
        result[far] = self.mirrors(node_type)[local[far] - self.owned(node_type)]
        return result

    def to_local(self, node_type: str, ids: np.ndarray) -> np.ndarray:
        """A vertex that this part neither owns nor mirrors gets -1."""
        local, owned = ids - self.first(node_type), self.owned(node_type)
        far = (local < 0) | (local >= owned)
        places = find(self.mirrors(node_type), ids[far])
        local[far] = np.where(places < 0, -1, owned + places)
        return local

    def row_ids(self, edge_type: str) -> np.ndarray:
        """Return the local id of each CSR row."""
        owned = np.arange(self.owned(self.types.rows(edge_type)))
        return np.concatenate([owned, self.array(EdgePaths(edge_type).hub_rows)])

    def edge_ends(self, edge_type: str, positions: np.ndarray | None = None) -> np.ndarray:
        """Return the local ids of the sources and of the targets of some or all stored edges."""
        columns = self.columns(edge_type, slice(None) if positions is None else positions)
        if positions is None:
            rows = self.entry_rows(edge_type)
        else:
            indptr = self.array(EdgePaths(edge_type).indptr)
            rows = np.searchsorted(indptr, positions, side="right") - 1
            far = rows >= (owned := self.owned(self.types.rows(edge_type)))
            rows[far] = self.array(EdgePaths(edge_type).hub_rows)[rows[far] - owned]
        return np.stack([columns, rows] if self.types.row_side == "in" else [rows, columns])

    def global_ends(self, edge_type: str, positions: np.ndarray | None = None) -> np.ndarray:
        src, _, dst = self.types.triple(edge_type)
        sources, targets = self.edge_ends(edge_type, positions)
        return np.stack([self.to_global(src, sources), self.to_global(dst, targets)])

    def entry_rows(self, edge_type: str) -> np.ndarray:
        """Return the local id of the row of each stored edge."""
        lengths = np.diff(self.array(EdgePaths(edge_type).indptr))
        return np.repeat(self.row_ids(edge_type), lengths)
