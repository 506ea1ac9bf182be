"""The graph as the compiled steps see it: vertices in blocks, edges in chunks.

A vertex's *dense id* says where it lives: block `id % blocks`, position `id // blocks`.
Its *handle* adds what an edge needs to know about its ends, so that one join delivers all:

    bits 0-39 dense id | 40-54 part in a hash cut | 55-61 degree class | 62 is a hub
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import elementwise, hashed_rows
from graphpipe.blocks.exchange import Blocks
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK

CLASS_SHIFT = ID_BITS + PART_BITS
HUB_SHIFT = 62
CLASSES = 128
CLASSES_PER_DOUBLING = 4
"""A degree `d` has the class `floor(4 * log2(d))`."""

_VERTEX_SIZE = 4
"""The arcs that a vertex counts as."""
_SMALL_SHARES, _LEAST_SHARE = 32, 1_000_000
_WAVE = 32
"""Counts are powers of two up to this, and then its multiples."""
EDGE_BYTES = 16
"""The size of an edge that carries nothing."""


def chunk_rows(block_size: int) -> int:
    """Return the most edges in a chunk. A *block size* is about the most arcs that a task holds."""
    return block_size // 3


def even_count(size: float, most: float) -> int:
    """Cut some work into shares of at `most` a size, which clusters of usual sizes divide evenly.

    It goes by the data alone, so that results do not depend on the cluster. Work that would fit
    in a few shares gets smaller ones, to keep more cores busy.
    """
    small = int(size // max(_LEAST_SHARE, most / _SMALL_SHARES))
    count = max(1, math.ceil(size / most), min(_SMALL_SHARES, small))
    step = min(1 << (count - 1).bit_length(), _WAVE)
    return -(-count // step) * step


def block_count(arcs: int, vertices: int, block_size: int) -> int:
    return even_count(arcs + _VERTEX_SIZE * vertices, block_size)


class Vertices(NamedTuple):
    """A block's, by position."""

    handle: np.ndarray
    type: np.ndarray
    flags: np.ndarray
    """A 1 for each quantity that the vertex adds to."""
    assigned: np.ndarray | None = None
    """The part that the user gave it."""
    earlier: np.ndarray | None = None
    """Its global id in the previous run, or -1."""
    hash: np.ndarray | None = None
    """Under --method hash: gives its part for any number of parts. A handle has it for one."""
    slot: np.ndarray | None = None
    """Where its id and its degrees are. See `stages.degrees.counts`."""
    is_stirred: np.ndarray | None = None
    """Many of its edges are new since the previous run, if that is known."""


class Edges(NamedTuple):
    """A chunk's, which are all of one type."""

    row: np.ndarray
    column: np.ndarray
    carried: dict[str, np.ndarray] | None = None
    """What travels with an edge to its shard, such as features."""
    held: np.ndarray | None = None
    """The part that stored each in the previous run, or -1, if that is known."""

    @property
    def turned(self) -> "Edges":
        return self._replace(row=self.column, column=self.row)

    def ties(self) -> np.ndarray:
        """Hash what each carries, which orders the repeats of an edge."""
        ties = np.zeros(len(self.row), np.int64)
        for _, values in sorted((self.carried or {}).items()):
            rows = values.reshape(len(values), math.prod(values.shape[1:]))
            ties = hashed_rows(np.ascontiguousarray(rows).view(f"i{rows.itemsize}"), ties)
        return ties


class Ends(NamedTuple):
    """A value for each vertex that a chunk has at its rows, and for each at its columns."""

    row: np.ndarray
    column: np.ndarray

    @property
    def turned(self) -> "Ends":
        return Ends(self.column, self.row)


class Chunk(NamedTuple):
    edges: Edges
    """With positions in `handles` for their ends."""
    handles: Ends

    def by_edge(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the handles of each edge's row and column."""
        return self.handles.row.take(self.edges.row), self.handles.column.take(self.edges.column)


@dataclass(frozen=True)
class PackedGraph:
    vertices: Blocks[Vertices]
    edges: Blocks[Edges]
    ends: Blocks[Ends]
    """These two make up each `Chunk`."""
    chunk_types: list[int]
    """The edge type of each chunk. Every type has a chunk, if only an empty one."""
    edge_ends: list[tuple[int, int]]
    """The node types of the rows and of the columns of each edge type."""
    vertex_counts: list[int]
    edge_counts: list[int]
    extra_bytes: list[int]
    """Per edge type, the size of what travels with an edge."""
    block_size: int

    @property
    def blocks(self) -> int:
        return self.vertices.count

    @property
    def chunks(self) -> int:
        return self.edges.count

    @property
    def bare(self) -> Chunk:
        """As an argument, gives each block a chunk without what its edges carry."""
        return Chunk(self.edges.only("row", "column"), self.ends.each)


@elementwise
def dense_id(handles: np.ndarray) -> np.ndarray:
    return handles & ID_MASK


def hash_part(handles: np.ndarray) -> np.ndarray:
    return (handles >> ID_BITS) & PART_MASK


@elementwise
def degree_class(handles: np.ndarray) -> np.ndarray:
    return (handles >> CLASS_SHIFT) & (CLASSES - 1)


@elementwise
def is_hub(handles: np.ndarray) -> np.ndarray:
    return handles >= 1 << HUB_SHIFT


def locate(ids: np.ndarray, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the block and the position of dense ids."""
    position = ids // blocks
    return ids - position * blocks, position


def ids_of(block: int, blocks: int, count: int) -> np.ndarray:
    return np.arange(count) * blocks + block
