"""The graph as the compiled steps see it: vertices in blocks, edges in chunks of handles.

A vertex's *dense id* says where it lives: block `id % blocks`, position `id // blocks`.
Its *handle* adds what an edge needs to know about its ends, so that one join delivers all:

    bits 0-39 dense id | 40-54 part in a hash cut | 55-61 degree class | 62 is a hub
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import elementwise
from graphpipe.blocks.exchange import Blocks
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK

CLASS_SHIFT = ID_BITS + PART_BITS
HUB_SHIFT = 62
CLASSES = 128
CLASSES_PER_DOUBLING = 4
"""A degree `d` has the class `floor(4 * log2(d))`."""

_VERTEX_SIZE = 4
"""The arcs that a vertex counts as."""
_SMALL_BLOCKS = 4
EDGE_BYTES = 16
"""The size of an edge that carries nothing."""


def chunk_rows(block_size: int) -> int:
    """Return the most edges in a chunk. A *block size* is about the most arcs that a task holds."""
    return block_size // 3


def block_count(arcs: int, vertices: int, block_size: int) -> int:
    """Choose from the data alone, so that results do not depend on the cluster.

    A graph that would fit in a few blocks gets smaller ones, to keep some cores busy.
    """
    size = arcs + _VERTEX_SIZE * vertices
    count = max(1, -(-size // block_size), min(_SMALL_BLOCKS, size * 16 // block_size))
    return count if count == 1 else count + count % 2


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


class Edges(NamedTuple):
    """A chunk's, which are all of one type."""

    row: np.ndarray
    column: np.ndarray
    order: np.ndarray | None = None
    """Fixes the order of repeated edges that carry something."""
    carried: dict[str, np.ndarray] | None = None
    """What travels with an edge to its shard, such as features."""

    @property
    def turned(self) -> "Edges":
        return self._replace(row=self.column, column=self.row)


@dataclass(frozen=True)
class PackedGraph:
    vertices: Blocks[Vertices]
    edges: Blocks[Edges]
    """With handles for their ends."""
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
