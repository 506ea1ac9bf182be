"""One part of a run, as torch tensors."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.reading.arrays import choose, import_torch, tensor
from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import EdgeTypeName

if TYPE_CHECKING:
    import torch


class CSR(NamedTuple):
    """A row per owned vertex, then a row per entry of `hub_rows`. Ids are local."""

    indptr: torch.Tensor
    indices: torch.Tensor
    hub_rows: torch.Tensor


class Part:
    """A type may be left out wherever the run has only one. Get a part from `Run.part`."""

    def __init__(self, files: PartFiles) -> None:
        self._files, self._types = files, files.types

    def __repr__(self) -> str:
        return f"<graphpipe part at {self._files.folder}>"

    @property
    def number(self) -> int:
        return self._files.number

    def _tensor(self, name: str) -> torch.Tensor:
        return tensor(self._files.map(name))

    def num_owned(self, node_type: str | None = None) -> int:
        return self._files.owned(self._types.node(node_type))

    def ids(self, node_type: str | None = None) -> pa.ChunkedArray:
        """Return the user's ids of the owned vertices, in local order."""
        return self._files.ids(self._types.node(node_type))

    def global_ids(self, node_type: str | None = None) -> torch.Tensor:
        """Return the global id of every local id: the owned vertices, then the mirrors."""
        name = self._types.node(node_type)
        return tensor(self._files.to_global(name, np.arange(self._files.local_count(name))))

    def mirrors(self, node_type: str | None = None) -> torch.Tensor:
        """Return the global ids of the vertices that this part touches and does not own."""
        return self._tensor(NodePaths(self._types.node(node_type)).mirrors)

    def hubs(self, node_type: str | None = None) -> torch.Tensor:
        """Return the local ids of the owned hubs."""
        return self._tensor(NodePaths(self._types.node(node_type)).hubs)

    def degrees(self, edge_type: EdgeTypeName = None, *, side: str = "out") -> torch.Tensor:
        """Return the owned vertices' degrees in the whole graph as stored: held-out edges count."""
        self._types.end(edge_type, side)
        return self._tensor(EdgePaths(self._types.edge(edge_type)).degree(side))

    def feature(self, name: str | None = None, node_type: str | None = None) -> torch.Tensor:
        """Map one feature column of the owned vertices."""
        kind = self._types.node(node_type)
        name = choose(name, list(self._types.nodes[kind]["features"]), f"feature of {kind}")
        return self._tensor(NodePaths(kind).feature(name))

    def label(self, node_type: str | None = None) -> torch.Tensor:
        return self._tensor(self._types.label_file(node_type))

    def time(self, node_type: str | None = None) -> torch.Tensor:
        """Map when each owned vertex came to be."""
        if "time" not in self._types.nodes[name := self._types.node(node_type)]:
            raise InputError(f"The node type {name} has no time. Run the job with --vertex-time.")
        return self._tensor(NodePaths(name).time)

    def split(self, name: str, node_type: str | None = None) -> torch.Tensor:
        """Return the local ids of the owned vertices in a split."""
        return self._tensor(self._types.split_file(name, node_type))

    def edge_feature(self, name: str | None = None, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Map one feature column, with a row for each entry of `csr().indices`."""
        kind = self._types.edge(edge_type)
        name = choose(name, list(self._types.edges[kind]["features"]), f"feature of {kind}")
        return self._tensor(EdgePaths(kind).feature(name))

    def edge_label(self, edge_type: EdgeTypeName = None) -> torch.Tensor:
        return self._tensor(self._types.edge_file("label", edge_type))

    def edge_time(self, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Map the time of each entry of `csr().indices`."""
        return self._tensor(self._types.edge_file("time", edge_type))

    def edge_split(self, name: str, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Return the positions in `csr().indices` of the edges in a split."""
        return self._tensor(self._types.edge_split_file(name, edge_type))

    def csr(self, edge_type: EdgeTypeName = None) -> CSR:
        """Map the stored edges. Nothing is copied."""
        paths = EdgePaths(kind := self._types.edge(edge_type))
        if kind not in self._files.scanned:
            self._files.columns(kind)
            self._files.scanned.add(kind)
        return CSR(*map(self._tensor, (paths.indptr, paths.indices, paths.hub_rows)))

    def sparse_csr(
        self, edge_type: EdgeTypeName = None, *, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Copy the stored edges into a `torch.sparse_csr_tensor` that counts repeats.

        Rows and columns are local ids, so a mirror's row is empty unless a hub's piece is here.
        """
        library = import_torch()
        name, files = self._types.edge(edge_type), self._files
        rows, columns = files.entry_rows(name), files.columns(name)
        starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(columns, prepend=-1))
        shape = [
            files.local_count(end) for end in (self._types.rows(name), self._types.columns(name))
        ]
        indptr = np.searchsorted(rows[starts], np.arange(shape[0] + 1))
        counts = tensor(np.diff(starts, append=len(rows))).to(dtype or library.get_default_dtype())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            matrix: torch.Tensor = library.sparse_csr_tensor(
                tensor(indptr), tensor(columns[starts]).long(), counts, shape, check_invariants=True
            )
        return matrix
