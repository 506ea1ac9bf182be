"""Sample neighbourhoods of several hops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphpipe.arrays.compiled import derive, hashed
from graphpipe.errors import InputError
from graphpipe.reading.types import EdgeTypeName, Types
from graphpipe.reading.visibility import Visibility
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import Router
from graphpipe.sampling.rows import Rows
from graphpipe.sampling.stored import NONE, StoredEdges

Fanouts = Sequence[int] | Mapping[EdgeTypeName, Sequence[int]] | Mapping[str, Sequence[int]]
_SEED_MASK = 2**31 - 1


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
        """An edge type with no times, or without the feature `weight`, is drawn from evenly."""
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
            is_timed = by_time and "time" in entry
            self.rows[name] = Rows(StoredEdges(router, name, visible, is_timed, weighted_by))
        self.hops = [
            dict(zip(by_type, hop, strict=True)) for hop in zip(*by_type.values(), strict=True)
        ]

    def sample(
        self,
        seeds: Mapping[str, np.ndarray],
        seed: int,
        hidden: Mapping[str, np.ndarray] = {},
        owned: bool = False,
        times: np.ndarray | None = None,
    ) -> Sample:
        """Each vertex is expanded once, in the hop after the one that found it.

        `hidden` has, by edge type, the sources and the targets of edges that must not be drawn,
        as places among the `seeds`. For `owned` seeds, see `Rows.draw`.

        With `times`, each is that of a subgraph, and a seed is its subgraph's number times the
        count of its type, plus its global id.
        """
        types, labor = self._types, self._way == "labor"
        sizes_of = {name: max(entry["count"], 1) for name, entry in types.nodes.items()}
        nodes = {name: seeds.get(name, NONE) for name in types.nodes}
        counts = {name: [len(ids)] for name, ids in nodes.items()}
        drawn: dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {
            n: [] for n in types.edges
        }
        for hop, fanouts in enumerate(self.hops):
            known = {name: len(ids) for name, ids in nodes.items()}
            for number, (name, fanout) in enumerate(fanouts.items()):
                rows = self.rows[name]
                stop, kind = known[rows.node_type], rows.neighbor_type
                targets = np.arange(stop - counts[rows.node_type][-1], stop)
                step = list(nodes).index(kind) if labor else number
                frontier = nodes[rows.node_type][stop - len(targets) : stop]
                if times is not None:
                    subgraphs, frontier = np.divmod(frontier, sizes_of[rows.node_type])
                questions = questions_for(frontier, derive(seed, hop, step), labor)
                if times is not None and rows.by_time:
                    questions = np.column_stack([questions, times[subgraphs]])
                elif hop == 0 and name in hidden:  # No later hop expands a seed.
                    sources, narrowed = hidden[name]
                    neighbors = nodes[kind][sources] % sizes_of[kind]
                    questions, targets = _hiding(questions, narrowed, neighbors)
                sizes, edges = rows.draw(questions, fanout, self._way, owned and not hop)
                keys, most = edges[:, 0], sizes_of[kind]
                if times is not None:
                    keys = keys + np.repeat(subgraphs[targets - stop] * most, sizes)
                    most *= len(times)
                nodes[kind], found = relabel(nodes[kind], keys, most)
                drawn[name].append((found, np.repeat(targets, sizes), edges[:, -1]))
            for name, ids in nodes.items():
                counts[name].append(len(ids) - known[name])
        places = {
            name: np.concatenate([NONE, *(hop[2] for hop in hops)])
            for name, hops in drawn.items()
            if types.edges[name]["features"] or (times is not None and "time" in types.edges[name])
        }
        subgraph_of = {}
        if times is not None:
            for name, keys in nodes.items():
                subgraph_of[name], nodes[name] = np.divmod(keys, sizes_of[name])
        edge_index = {name: _edge_index(hops) for name, hops in drawn.items()}
        edge_counts = {
            name: [len(hop[0]) for hop in hops] or [0] * len(self.hops)
            for name, hops in drawn.items()
        }
        return Sample(nodes, edge_index, places, counts, edge_counts, subgraph_of)


def _edge_index(hops: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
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
