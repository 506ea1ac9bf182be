"""Turn owners into global ids: per node type, contiguous by part, in the partitioner's order."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.ranges import Ranking, Sampling, into_ranges, rank
from graphpipe.blocks.runners import Runner
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS


@dataclass(frozen=True)
class Numbering:
    addresses: Dataset
    """Per block: each vertex's `address`, which is its part above its global id."""
    offsets: np.ndarray
    """By node type, then part: the first global id, and last the count."""

    @property
    def parts(self) -> int:
        return int(self.offsets.shape[1]) - 1

    @property
    def owned(self) -> np.ndarray:
        return np.diff(self.offsets)

    def locate(self, types: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the owner of each global id, and its local id there."""
        firsts = (np.arange(len(self.offsets))[:, None] << ID_BITS | self.offsets).ravel()
        slots = np.searchsorted(firsts, types << ID_BITS | ids, side="right") - 1
        return slots % (self.parts + 1), ids - (firsts[slots] & ID_MASK)


def number_vertices(
    runner: Runner, graph: PackedGraph, assignment: Dataset, parts: int
) -> Numbering:
    keys, addresses = runner.dataset(graph.blocks), runner.dataset(graph.blocks)
    runner.run(_save_keys, graph.blocks, graph, assignment, keys)
    ranges = into_ranges(runner, keys, Sampling(sum(graph.vertex_counts), graph.blocks))
    types = np.arange(len(graph.vertex_counts))[:, None]
    ranking = rank(runner, ranges, _key(types, np.arange(parts + 1), 0))
    runner.run(_save_addresses, graph.blocks, graph, assignment, keys, ranking, addresses)
    keys.drop()
    ranking.drop()
    return Numbering(addresses, ranking.below - ranking.below[:, :1])


def _key(types: np.ndarray, parts: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    return (types.astype(np.int64) << PART_BITS | parts) << ID_BITS | places


def _save_keys(number: int, graph: PackedGraph, assignment: Dataset, keys: Dataset) -> None:
    own = assignment.load(number)
    keys.save(number, key=_key(graph.vertices.load(number)["type"], own["part"], own["place"]))


def _save_addresses(
    number: int,
    graph: PackedGraph,
    assignment: Dataset,
    keys: Dataset,
    ranking: Ranking,
    addresses: Dataset,
) -> None:
    first = ranking.below[graph.vertices.load(number)["type"], 0]
    global_ids = ranking.ranks(number, keys.load(number)["key"]) - first
    parts = assignment.load(number)["part"].astype(np.int64)
    addresses.save(number, address=parts << ID_BITS | global_ids)
