"""Sample neighbourhoods of several hops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphpipe.arrays.compiled import derive, hashed
from graphpipe.errors import InputError
from graphpipe.reading.types import EdgeTypeName, Types
from graphpipe.sampling import kernels
from graphpipe.sampling.held_out import HeldOut
from graphpipe.sampling.routing import Router
from graphpipe.sampling.rows import Rows
from graphpipe.sampling.stored import NONE

Fanouts = Sequence[int] | Mapping[EdgeTypeName, Sequence[int]]
_SEED_MASK = 2**31 - 1


@dataclass(frozen=True)
class Sample:
    nodes: dict[str, np.ndarray]
    """Global ids by node type, the seeds first."""
    edges: dict[str, np.ndarray]
    """By edge type, two rows: source and target in `nodes`."""
    places: dict[str, np.ndarray]
    """Of those edges, for the types that have features."""
    node_counts: dict[str, list[int]]
    """The seeds, and those that each hop found."""
    edge_counts: dict[str, list[int]]


def questions_for(ids: np.ndarray, seed: int, shared: bool = False) -> np.ndarray:
    """Give each vertex a seed of its own, or all of them a `shared` one."""
    questions = np.empty((len(ids), 2), np.int64)
    questions[:, 0] = ids
    questions[:, 1] = (seed if shared else hashed(np.arange(len(ids)), seed)) & _SEED_MASK
    return questions


class Sampler:
    """Making one is a collective."""

    def __init__(
        self, router: Router, fanouts: Fanouts, hidden: HeldOut, labor: bool = False
    ) -> None:
        self.router, self._types, self._labor = router, router.types, labor
        by_type = _by_edge_type(router.types, fanouts)
        for name in by_type:
            if self._types.row_side == "out" and not self._types.edges[name]["undirected"]:
                raise InputError(
                    f"Sampling needs each vertex's sources, and the rows of {name} list targets. "
                    "Run the job with --direction in."
                )
        self.rows = {name: Rows(router, name, hidden) for name in by_type}
        self.hops = [
            dict(zip(by_type, own, strict=True)) for own in zip(*by_type.values(), strict=True)
        ]

    def sample(
        self,
        seeds: Mapping[str, np.ndarray],
        seed: int,
        hidden: Mapping[str, np.ndarray] = {},
        owned: bool = False,
    ) -> Sample:
        """Each vertex is expanded once, in the hop after the one that found it.

        `hidden` has, by edge type, the sources and the targets of edges that must not be drawn,
        as places among the `seeds`. For `owned` seeds, see `Rows.draw`.
        """
        types = self._types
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
                step = list(nodes).index(kind) if self._labor else number
                frontier = nodes[rows.node_type][stop - len(targets) : stop]
                questions = questions_for(frontier, derive(seed, hop, step), self._labor)
                if hop == 0 and name in hidden:  # No later hop expands a seed.
                    sources, narrowed = hidden[name]
                    questions, targets = _hiding(questions, narrowed, nodes[kind][sources])
                sizes, edges = rows.draw(questions, fanout, self._labor, owned and not hop)
                nodes[kind], found = kernels.relabel(
                    nodes[kind], edges[:, 0], types.nodes[kind]["count"]
                )
                drawn[name].append((found, np.repeat(targets, sizes), edges[:, -1]))
            for name, ids in nodes.items():
                counts[name].append(len(ids) - known[name])
        return Sample(
            nodes,
            {name: _edge_index(hops) for name, hops in drawn.items()},
            {
                name: np.concatenate([NONE, *(hop[2] for hop in hops)])
                for name, hops in drawn.items()
                if types.edges[name]["features"]
            },
            counts,
            {n: [len(hop[0]) for hop in own] or [0] * len(self.hops) for n, own in drawn.items()},
        )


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


def _by_edge_type(types: Types, fanouts: Fanouts) -> dict[str, list[int]]:
    given = fanouts if isinstance(fanouts, Mapping) else dict.fromkeys(types.edges, fanouts)
    named = {types.edge(name): [int(fanout) for fanout in hops] for name, hops in given.items()}
    if len(set(map(len, named.values()))) > 1 or any(
        f < -1 for hops in named.values() for f in hops
    ):
        raise InputError("Give every edge type as many fan-outs, each a count or -1 for all.")
    return {name: named[name] for name in types.edges if name in named}
