"""Read the previous run's edges from its shards, in *pieces* that each fit a task."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import number_by_appearance
from graphpipe.blocks.packed import EDGE_BYTES
from graphpipe.format.arrays import EdgePaths, NodePaths, PartFile
from graphpipe.format.attributes import MISSING_CLASS, REPEATS, SPLIT, Attributes
from graphpipe.format.layout import part_name
from graphpipe.settings.schema import Schema
from graphpipe.stages.inputs.previous import OldRun, in_ranges
from graphpipe.storage.location import Location

_AT_ONCE = 2**17
"""A search reads this many values rather than ask a store several more times."""
_UNUSED = {"hub_pieces", "in_degree", "out_degree", "time_order"}


class StoredArray:
    """An array that may be larger than a task, on any store."""

    def __init__(self, stream: pa.NativeFile) -> None:
        np.lib.format.read_magic(stream)
        (self.length, *self._shape), _, self._dtype = np.lib.format.read_array_header_1_0(stream)
        self._stream, self._start = stream, stream.tell()

    def rows(self, start: int, stop: int) -> np.ndarray:
        width = self._dtype.itemsize * math.prod(self._shape)
        self._stream.seek(self._start + min(start, self.length) * width)
        data = self._stream.read_buffer(max(min(stop, self.length) - start, 0) * width)
        return np.frombuffer(data, self._dtype).reshape(-1, *self._shape)

    def count_below(self, value: int, step: int = 0) -> int:
        """Search ascending values, each with `step` times its position added."""
        low, high = 0, self.length
        while high - low > _AT_ONCE:
            middle = (low + high) // 2
            is_below = self.rows(middle, middle + 1)[0] + step * middle < value
            low, high = (middle + 1, high) if is_below else (low, middle)
        return low + int(np.searchsorted(self.rows(low, high) + step * np.arange(low, high), value))


@contextlib.contextmanager
def stored_array(file: Location) -> Iterator[StoredArray]:
    with file.open() as stream:
        yield StoredArray(stream)


def _rows(file: Location, start: int, stop: int) -> np.ndarray:
    with stored_array(file) as array:
        return array.rows(start, stop)


class LocalEdges(NamedTuple):
    lengths: np.ndarray
    """Of the rows that have edges here."""
    column: np.ndarray
    """A position among the distinct columns."""
    carried: dict[str, np.ndarray] | None


class Side(NamedTuple):
    """What one part has of the node type at one end of some edges."""

    node_type: int
    first: int
    owned: int
    first_mirrors: int
    """The number of its first range of mirrors."""


class StoredPiece(NamedTuple):
    """The `nth` of so many `pieces` of one part's edges of one type."""

    edge_type: int
    is_undirected: bool
    part: int
    nth: int
    pieces: int
    sides: tuple[Side, Side]
    """Of the rows and of the columns."""


class StoredType(NamedTuple):
    name: str
    attributes: Attributes
    splits: list[str]
    """Those that the previous run has, unless they are by time."""
    has_repeats: bool


class MirrorRange(NamedTuple):
    file: Location
    rows: range

    def read(self) -> np.ndarray:
        return _rows(self.file, self.rows.start, self.rows.stop)


class Stored(NamedTuple):
    folder: Location
    types: list[StoredType]

    def read(self, piece: StoredPiece) -> tuple[LocalEdges, np.ndarray, np.ndarray]:
        """Also return the local ids of the rows, and of the distinct columns."""
        folder, paths = (
            self.folder / part_name(piece.part),
            EdgePaths(self.types[piece.edge_type].name),
        )
        with stored_array(folder / paths.indptr) as indptr:
            # Rows and edges count alike, so neither a long row nor many empty ones fill a task.
            total = indptr.length - 1 + int(indptr.rows(indptr.length - 1, indptr.length)[0])
            cuts = [total * nth // piece.pieces for nth in (piece.nth, piece.nth + 1)]
            first, last = (indptr.count_below(cut, step=1) for cut in cuts)
            start, stop, first = cuts[0] - first, cuts[1] - last, max(first - 1, 0)
            lengths = np.diff(indptr.rows(first, last + 1).clip(start, stop))
        rows, owned = first + np.flatnonzero(lengths), piece.sides[0].owned
        if len(split := rows[rows >= owned] - owned):
            hub_rows = _rows(folder / paths.hub_rows, split[0], split[-1] + 1)
            rows[rows >= owned] = hub_rows[split - split[0]]
        columns, codes = number_by_appearance(
            _rows(folder / paths.indices, start, stop).astype(np.int64)
        )
        carried = self._carried(folder, self.types[piece.edge_type], start, stop)
        return LocalEdges(lengths[lengths > 0], codes, carried or None), rows, columns

    def _carried(
        self, folder: Location, kind: StoredType, start: int, stop: int
    ) -> dict[str, np.ndarray]:
        paths, attributes = EdgePaths(kind.name), kind.attributes
        carried = {v.column: _rows(folder / v.path(paths), start, stop) for v in attributes.values}
        if kind.has_repeats:
            carried[REPEATS] = _rows(folder / paths.repeats, start, stop)
        if SPLIT in attributes.columns:
            carried[SPLIT] = np.full(stop - start, MISSING_CLASS, np.int8)
            for name in kind.splits:
                with stored_array(folder / paths.split(name)) as members:
                    own = members.rows(members.count_below(start), members.count_below(stop))
                carried[SPLIT][own - start] = attributes.splits.index(name)
        return carried


def is_read(path: str) -> bool:
    paths, array, _ = PartFile.of(path)
    if isinstance(paths, NodePaths):
        return path in (paths.ids, paths.mirrors)
    return array is not None and array.name not in _UNUSED


def plan_reading(
    schema: Schema, old: OldRun, sources: list[Attributes], chunk_rows: int
) -> tuple[Stored, list[StoredPiece], list[MirrorRange]]:
    """The files' sizes bound their rows."""
    manifest, types, pieces = old.manifest, [], []
    mirrors: list[MirrorRange] = []
    for edge in schema.edge_types:
        entry, is_split = manifest["edge_types"][edge.name], bool(schema.sources[edge.source].split)
        splits = entry["splits"] if is_split else []
        types.append(StoredType(edge.name, sources[edge.source], splits, "most_repeats" in entry))
    for part in range(manifest["parts"]):
        files, sides = manifest["files"][part_name(part)], {}
        for name in sorted({end for edge in schema.edge_types for end in (edge.src, edge.dst)}):
            first, stop = manifest["node_types"][name]["offsets"][part : part + 2]
            sides[name] = Side(schema.node_types.index(name), first, stop - first, len(mirrors))
            path = NodePaths(name).mirrors
            file = old.folder / part_name(part) / path
            mirrors += [MirrorRange(file, rows) for rows in in_ranges(files[path]["size"] // 8)]
        for number, edge in enumerate(schema.edge_types):
            paths, (rows, columns) = EdgePaths(edge.name), schema.ends(edge)
            size = (
                files[paths.indices]["size"] / 4 * (1 + sources[edge.source].row_bytes / EDGE_BYTES)
            )
            count = math.ceil((size + files[paths.indptr]["size"] / 8) / chunk_rows)
            ends = sides[rows], sides[columns]
            pieces += [
                StoredPiece(number, edge.undirected, part, nth, count, ends) for nth in range(count)
            ]
    return Stored(old.folder, types), pieces, mirrors
