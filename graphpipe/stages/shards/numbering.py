"""Turn owners into global ids: per node type, contiguous by part, in the partitioner's order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import Blocks, Kept
from graphpipe.blocks.packed import PackedGraph, Vertices
from graphpipe.blocks.ranges import Keyed, Ranks, Sampling, into_ranges, rank
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK
from graphpipe.partitioner.state import Assignment


class Offsets(NamedTuple):
    first: np.ndarray
    """By node type, then part: the first global id, and last the count."""

    @property
    def parts(self) -> int:
        return int(self.first.shape[1]) - 1

    @property
    def owned(self) -> np.ndarray:
        return np.diff(self.first)

    def locate(self, types: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the owner of each global id, and its local id there."""
        firsts = (np.arange(len(self.first))[:, None] << ID_BITS | self.first).ravel()
        slots = np.searchsorted(firsts, types << ID_BITS | ids, side="right") - 1
        return slots % (self.parts + 1), ids - (firsts[slots] & ID_MASK)


@dataclass(frozen=True)
class Numbering:
    addresses: Blocks[Values]
    """A vertex's *address* is its part above its global id."""
    offsets: Offsets


@scoped
def number_vertices(
    runner: Runner, graph: PackedGraph, assignment: Blocks[Assignment], parts: int
) -> Numbering:
    keys = runner.run(_keys, graph.vertices.each, assignment.each)
    ranges = into_ranges(runner, keys, Sampling(sum(graph.vertex_counts), graph.blocks))
    types = np.arange(len(graph.vertex_counts))[:, None]
    ranking = rank(runner, ranges, _key(types, np.arange(parts + 1), 0))
    addresses = runner.run(_addresses, keys.each, ranking.each)
    return Numbering(addresses, Offsets(ranking.below - ranking.below[:, :1]))


def _key(types: np.ndarray, parts: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    return (types.astype(np.int64) << PART_BITS | parts) << ID_BITS | places


def _keys(vertices: Vertices, assignment: Assignment) -> Kept[Keyed]:
    return Kept(Keyed(_key(vertices.type, assignment.part, assignment.place), vertices.type))


def _addresses(keyed: Keyed, ranks: Ranks) -> Kept[Values]:
    global_ids = ranks.of(keyed.key) - ranks.below[keyed.values, 0]
    return Kept(Values((keyed.key >> ID_BITS & PART_MASK) << ID_BITS | global_ids))
