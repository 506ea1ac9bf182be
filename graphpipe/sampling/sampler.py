"""Sample neighbourhoods of several hops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import derive, hashed
from graphpipe.errors import InputError
from graphpipe.reading.types import EdgeTypeName, Types
from graphpipe.reading.visibility import Visibility
from graphpipe.sampling.births import timelines
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import Router, split_like
from graphpipe.sampling.rows import Rows
from graphpipe.sampling.stored import NONE, StoredEdges

Fanouts = Sequence[int] | Mapping[EdgeTypeName, Sequence[int]] | Mapping[str, Sequence[int]]
_SEED_MASK = 2**31 - 1
_Drawn = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One hop's sources, targets and places."""


class Roots(NamedTuple):
    """What one batch starts from."""

    seeds: Mapping[str, np.ndarray]
    """With `times`, a seed is its subgraph's number times the count of its type, plus its id."""
    seed: int
    hidden: Mapping[str, np.ndarray] = {}
    """By edge type, the two ends of edges that must not be drawn, as places among the `seeds`."""
    times: np.ndarray | None = None
    """Of each subgraph."""


@dataclass(frozen=True)
class Sample:
    nodes: dict[str, np.ndarray]
    """Global ids by node type, the seeds first."""
    edges: dict[str, np.ndarray]
    """By edge type, two rows: source and target in `nodes`."""
    places: dict[str, np.ndarray]
    """Of those edges, for the types that have features or are drawn by time."""
    node_counts: dict[str, list[int]]
    """The seeds, and those that each hop found."""
    edge_counts: dict[str, list[int]]
    subgraphs: dict[str, np.ndarray]
    """Of the `nodes`, in a temporal sample."""


def questions_for(ids: np.ndarray, seed: int, shared: bool = False) -> np.ndarray:
    """Give each vertex a seed of its own, or all of them a `shared` one."""
    questions = np.empty((len(ids), 2), np.int64)
    questions[:, 0] = ids
    questions[:, 1] = (seed if shared else hashed(np.arange(len(ids)), seed)) & _SEED_MASK
    return questions


class Sampler:
    """Making one is a collective."""

    def __init__(
        self,
        router: Router,
        fanouts: Fanouts,
        visible: Visibility,
        way: str = "uniform",
        by_time: bool = False,
        weight: str | None = None,
    ) -> None:
        """A type without times, also of its sources, or without the `weight`, is drawn evenly."""
        self.router, self._types, self._way = router, router.types, way
        by_type = by_edge_type(router.types, fanouts)
        for name in by_type:
            if self._types.row_side == "out" and not self._types.edges[name]["undirected"]:
                raise InputError(
                    f"Sampling needs each vertex's sources, and the rows of {name} list targets. "
                    "Run the job with --direction in."
                )
        self.rows = {}
        for name in by_type:
            entry = self._types.edges[name]
            weighted_by = weight if weight in entry["features"] else None
            source = self._types.nodes[self._types.columns(name)]
            is_timed = by_time and ("time" in entry or "time" in source)
            later = timelines(router, name) if is_timed else {}
            stored = StoredEdges(router, name, visible, is_timed, weighted_by, timelines=later)
            self.rows[name] = Rows(stored)
        self.hops = [
            dict(zip(by_type, hop, strict=True)) for hop in zip(*by_type.values(), strict=True)
        ]

    def sample(self, batches: Sequence[Roots], owned: bool = False) -> list[Sample]:
        """All batches take each hop together, in the round trips of one. That changes none.

        For `owned` seeds, see `Rows.draw`.
        """
        walks = [_Walk(self._types, roots, self._way == "labor") for roots in batches]
        for hop, fanouts in enumerate(self.hops):
            for number, (name, fanout) in enumerate(fanouts.items()):
                rows = self.rows[name]
                asked = [walk.ask(name, rows, hop, number) for walk in walks]
                sizes, edges = rows.draw(
                    np.concatenate(asked), fanout, self._way, owned and not hop
                )
                for walk, own in zip(walks, split_like(sizes, asked), strict=True):
                    walk.take(name, rows, own, edges[: (count := own.sum())])
                    edges = edges[count:]
            for walk in walks:
                walk.end_hop()
        return [walk.sample(len(self.hops)) for walk in walks]


class _Walk:
    """A batch as it grows. Each vertex is expanded once, in the hop after the one that found it."""

    def __init__(self, types: Types, roots: Roots, labor: bool) -> None:
        self._types, self._labor = types, labor
        seeds, self._seed, self._hidden, self._times = roots
        self._sizes = {name: max(entry["count"], 1) for name, entry in types.nodes.items()}
        self._nodes = {name: seeds.get(name, NONE) for name in types.nodes}
        self._counts = {name: [len(ids)] for name, ids in self._nodes.items()}
        self._drawn: dict[str, list[_Drawn]] = {name: [] for name in types.edges}
        self._targets = NONE
        """Of the questions that are waiting for their answers."""

    def ask(self, name: str, rows: Rows, hop: int, number: int) -> np.ndarray:
        counts, kind = self._counts[rows.node_type], rows.neighbor_type
        start, stop = sum(counts[:-1]), sum(counts)
        self._targets, frontier = np.arange(start, stop), self._nodes[rows.node_type][start:stop]
        if self._times is not None:
            subgraphs, frontier = np.divmod(frontier, self._sizes[rows.node_type])
        step = list(self._nodes).index(kind) if self._labor else number
        questions = questions_for(frontier, derive(self._seed, hop, step), self._labor)
        is_timed = self._times is not None and rows.by_time
        is_past = is_timed and "time" in self._types.edges[name]
        if hop == 0 and name in self._hidden and not is_past:  # No later hop expands a seed.
            sources, narrowed = self._hidden[name]
            neighbors = self._nodes[kind][sources] % self._sizes[kind]
            questions, self._targets = _hiding(questions, narrowed, neighbors)
        if self._times is None or not is_timed:
            return questions
        return np.column_stack([questions, self._times[subgraphs[self._targets - start]]])

    def take(self, name: str, rows: Rows, sizes: np.ndarray, edges: np.ndarray) -> None:
        kind = rows.neighbor_type
        keys, most = edges[:, 0], self._sizes[kind]
        if self._times is not None:
            subgraphs = self._nodes[rows.node_type][self._targets] // self._sizes[rows.node_type]
            keys = keys + np.repeat(subgraphs * most, sizes)
            most *= len(self._times)
        self._nodes[kind], found = relabel(self._nodes[kind], keys, most)
        self._drawn[name].append((found, np.repeat(self._targets, sizes), edges[:, -1]))

    def end_hop(self) -> None:
        for name, counts in self._counts.items():
            counts.append(len(self._nodes[name]) - sum(counts))

    def sample(self, hops: int) -> Sample:
        nodes, entries, is_timed = self._nodes, self._types.edges, self._times is not None
        places = {
            name: np.concatenate([NONE, *(hop[2] for hop in drawn)])
            for name, drawn in self._drawn.items()
            if entries[name]["features"] or (is_timed and "time" in entries[name])
        }
        subgraphs = {}
        for name in nodes if is_timed else ():
            subgraphs[name], nodes[name] = np.divmod(nodes[name], self._sizes[name])
        edge_index = {name: _edge_index(drawn) for name, drawn in self._drawn.items()}
        edge_counts = {
            name: [len(hop[0]) for hop in drawn] or [0] * hops
            for name, drawn in self._drawn.items()
        }
        return Sample(nodes, edge_index, places, self._counts, edge_counts, subgraphs)


def _edge_index(hops: list[_Drawn]) -> np.ndarray:
    return np.concatenate([NONE, *(hop[end] for end in (0, 1) for hop in hops)]).reshape(2, -1)


def _hiding(
    questions: np.ndarray, targets: np.ndarray, neighbors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add a row for each hidden edge. Also return which of the `questions` each row is of."""
    which = np.concatenate([np.arange(len(questions)), targets])
    marks = np.concatenate([questions[:, 1], ~neighbors])
    order = np.lexsort([marks, marks < 0, which])
    return np.column_stack([questions[which[order], 0], marks[order]]), which[order]


def by_edge_type(types: Types, fanouts: Fanouts) -> dict[str, list[int]]:
    given = fanouts if isinstance(fanouts, Mapping) else dict.fromkeys(types.edges, fanouts)
    named = {types.edge(name): [int(fanout) for fanout in hops] for name, hops in given.items()}
    if len(set(map(len, named.values()))) > 1 or any(
        f < -1 for hops in named.values() for f in hops
    ):
        raise InputError("Give every edge type as many fan-outs, each a count or -1 for all.")
    return {name: named[name] for name in types.edges if name in named}
