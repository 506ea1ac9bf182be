"""The graph as the compiled steps see it: vertices in blocks, edges in chunks of handles.

A vertex's *dense id* says where it lives: block `id % blocks`, position `id // blocks`.
Its *handle* adds what an edge needs to know about its ends, so that one join delivers all:

    bits 0-39 dense id | 40-54 part in a hash cut | 55-61 degree class | 62 is a hub
"""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.datasets import Dataset
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK

CLASS_SHIFT = ID_BITS + PART_BITS
HUB_SHIFT = 62
CLASSES = 128
CLASSES_PER_DOUBLING = 4
"""A degree `d` has the class `floor(4 * log2(d))`."""

BLOCK_SIZE = 8_000_000
"""About the most arcs that a task holds. A vertex counts as `_VERTEX_SIZE` arcs."""
_VERTEX_SIZE = 4
_SMALL_BLOCKS = 4
EDGE_BYTES = 16
"""The size of an edge that carries nothing."""


def chunk_rows() -> int:
    """Return the most edges in a chunk. Each becomes two arcs."""
    return BLOCK_SIZE // 3


def block_count(arcs: int, vertices: int, block_size: int) -> int:
    """Choose from the data alone, so that results do not depend on the cluster.

    A graph that would fit in a few blocks gets smaller ones, to keep some cores busy.
    """
    size = arcs + _VERTEX_SIZE * vertices
    count = max(1, -(-size // block_size), min(_SMALL_BLOCKS, size * 16 // block_size))
    return count if count == 1 else count + count % 2


@dataclass(frozen=True)
class PackedGraph:
    vertices: Dataset
    """Per block, by position: `handle`, `type`, the part `assigned` by the user, if any, and
    `flags`, a 1 for each quantity that the vertex adds to. An incremental run also has the
    `earlier` global id, or -1."""
    edges: Dataset
    """Per chunk: the handles `row` and `column`. Other columns, such as features, travel
    with their edge to its shard; one named `order` fixes the order of repeated edges."""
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
        return self.vertices.writers

    @property
    def chunks(self) -> int:
        return self.edges.writers


def dense_id(handles: np.ndarray) -> np.ndarray:
    return handles & ID_MASK


def hash_part(handles: np.ndarray) -> np.ndarray:
    return (handles >> ID_BITS) & PART_MASK


def degree_class(handles: np.ndarray) -> np.ndarray:
    return (handles >> CLASS_SHIFT) & (CLASSES - 1)


def is_hub(handles: np.ndarray) -> np.ndarray:
    return handles >= 1 << HUB_SHIFT


def locate(ids: np.ndarray, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the block and the position of dense ids."""
    position = ids // blocks
    return ids - position * blocks, position


def ids_of(block: int, blocks: int, count: int) -> np.ndarray:
    return np.arange(count) * blocks + block
