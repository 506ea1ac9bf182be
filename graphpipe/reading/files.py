"""One part's files, as NumPy arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.errors import GraphpipeError
from graphpipe.reading.cache import downloaded
from graphpipe.reading.types import Types
from graphpipe.shards.layout import FileRecords
from graphpipe.storage import Location


class PartFiles:
    """Type names must be resolved already."""

    def __init__(
        self, folder: Location, number: int, records: FileRecords, types: Types, cache: Location
    ) -> None:
        self.folder, self.number, self.records, self.types = folder, number, records, types
        self._cache = cache
        self._mapped: dict[str, np.ndarray] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_mapped": {}}  # Pickling a mapped array would copy it.

    def path(self, name: str) -> str:
        file = self.folder / name
        if not file.is_local:
            return downloaded(file, self.records[name], self._cache).path
        if (size := file.size()) != self.records[name]["size"]:
            fault = "missing" if size is None else "cut short or changed"
            raise GraphpipeError(
                f"{file} is {fault}. Copy the part again, or run graphpipe verify."
            )
        return file.path

    def map(self, name: str) -> np.ndarray:
        """Map a file anew, copy-on-write: pages are shared, and writes never reach the file."""
        return np.asarray(np.load(self.path(name), mmap_mode="c"))

    def array(self, name: str) -> np.ndarray:
        """Return a mapping that is kept, for code that only reads."""
        if name not in self._mapped:
            self._mapped[name] = self.map(name)
        return self._mapped[name]

    def ids(self, node_type: str) -> pa.ChunkedArray:
        return pq.ParquetFile(self.path(f"nodes/{node_type}/ids.parquet")).read()["id"]

    def first(self, node_type: str) -> int:
        return int(self.types.offsets(node_type)[self.number])

    def owned(self, node_type: str) -> int:
        return int(self.types.offsets(node_type)[self.number + 1]) - self.first(node_type)

    def mirrors(self, node_type: str) -> np.ndarray:
        return self.array(f"nodes/{node_type}/mirrors.npy")

    def local_count(self, node_type: str) -> int:
        return self.owned(node_type) + len(self.mirrors(node_type))

    def degrees(self, node_type: str, names: list[str]) -> np.ndarray:
        return sum(map(self.map, names), np.zeros(self.owned(node_type), np.int64))

    def to_global(self, node_type: str, local: np.ndarray) -> np.ndarray:
        result = local.astype(np.int64) + self.first(node_type)
        far = local >= self.owned(node_type)
        result[far] = self.mirrors(node_type)[local[far] - self.owned(node_type)]
        return result

    def row_ids(self, edge_type: str) -> np.ndarray:
        """Return the local id of each CSR row."""
        owned = np.arange(self.owned(self.types.rows(edge_type)))
        return np.concatenate([owned, self.array(f"edges/{edge_type}/hub_rows.npy")])

    def edge_ends(self, edge_type: str, positions: np.ndarray | None = None) -> np.ndarray:
        """Return the local ids of the sources and of the targets of some or all stored edges."""
        columns = self.array(f"edges/{edge_type}/indices.npy")
        if positions is None:
            rows = self.entry_rows(edge_type)
        else:
            indptr = self.array(f"edges/{edge_type}/indptr.npy")
            rows, columns = np.searchsorted(indptr, positions, side="right") - 1, columns[positions]
            far = rows >= (owned := self.owned(self.types.rows(edge_type)))
            rows[far] = self.array(f"edges/{edge_type}/hub_rows.npy")[rows[far] - owned]
        return np.stack([columns, rows] if self.types.row_side == "in" else [rows, columns])

    def global_ends(self, edge_type: str, positions: np.ndarray | None = None) -> np.ndarray:
        src, _, dst = self.types.triple(edge_type)
        sources, targets = self.edge_ends(edge_type, positions)
        return np.stack([self.to_global(src, sources), self.to_global(dst, targets)])

    def entry_rows(self, edge_type: str) -> np.ndarray:
        """Return the local id of the row of each stored edge."""
        lengths = np.diff(self.array(f"edges/{edge_type}/indptr.npy"))
        return np.repeat(self.row_ids(edge_type), lengths)
