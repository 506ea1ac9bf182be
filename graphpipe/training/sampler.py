"""Sample multi-hop neighbourhoods, uniformly even where a hub's row is split over parts.

A vertex's owner knows how long each piece of its row is, so it draws from the whole row.
Draws that fall in another part's piece are then put to that part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import offsets_of
from graphpipe.blocks.compiled import derive, hashed
from graphpipe.errors import InputError
from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import EdgeTypeName, Types
from graphpipe.training import kernels
from graphpipe.training.content import HeldOut
from graphpipe.training.router import Router

Fanouts = Sequence[int] | Mapping[EdgeTypeName, Sequence[int]]
_INTEGERS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Sample:
    nodes: dict[str, np.ndarray]
    """Global ids by node type, the seeds first."""
    edges: dict[str, np.ndarray]
    """By edge type, four rows: source and target in `nodes`, and storing part and position."""


class _Rows:
    """The rows of one edge type, without its held-out edges."""

    def __init__(self, router: Router, name: str, hidden: HeldOut) -> None:
        self._router, self._name, self._folder = router, name, f"edges/{name}"
        self.node_type, self.neighbor_type = router.types.rows(name), router.types.columns(name)
        parts = router.readable()
        self._held = {files.number: hidden.positions(files, name) for files in parts}
        listed = [files.array(f"{self._folder}/hub_pieces.npy") for files in parts]
        pieces = np.concatenate([np.zeros((0, 3), np.int64), *listed])
        sizes = [len(own) for own in listed]
        lengths = pieces[:, 2]
        if hidden.applies(name):
            firsts = np.array([files.first(self.node_type) for files in parts], np.int64)
            hubs = pieces[:, 0] + np.repeat(firsts, sizes)
            lengths = router.ask(pieces[:, 1], hubs[:, None], self._piece_lengths, _INTEGERS)
        self._pieces = {
            files.number: (
                own[:, 0].copy(),
                own[:, 1].copy(),
                offsets_of(lengths[start:][: len(own)]),
            )
            for files, own, start in zip(parts, listed, offsets_of(sizes), strict=False)
        }

    def sample(self, ids: np.ndarray, fanout: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return which id each edge belongs to, and rows of its neighbour, part and position."""

        def at_owner(files: PartFiles, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows, pieces = asked[:, 0] - files.first(self.node_type), self._pieces[files.number]
            which, parts, places = kernels.sample_rows(
                *self._csr(files), *pieces, rows, asked[:, 1], fanout
            )
            here = parts == kernels.HERE
            edges = np.column_stack([np.full(len(parts), -1), parts, places])
            edges[here] = self._edges(files, places[here])
            return which, edges

        owners = self._router.types.owners(self.node_type, ids)
        questions = np.column_stack([ids, hashed(np.arange(len(ids)), seed)])
        which, edges = self._router.ask_many(owners, questions, at_owner, 3)
        far = np.flatnonzero(edges[:, 0] < 0)
        questions = np.column_stack([ids[which[far]], edges[far, 2]])
        edges[far] = self._router.ask(edges[far, 1], questions, self._in_piece, edges)
        return which, edges

    def _csr(self, files: PartFiles) -> tuple[np.ndarray, np.ndarray]:
        return files.array(f"{self._folder}/indptr.npy"), self._held[files.number]

    def _hub_rows(self, files: PartFiles, hubs: np.ndarray) -> np.ndarray:
        owned = files.owned(self.node_type)
        local = owned + np.searchsorted(files.mirrors(self.node_type), hubs)
        return owned + np.searchsorted(files.array(f"{self._folder}/hub_rows.npy"), local)

    def _piece_lengths(self, files: PartFiles, asked: np.ndarray) -> np.ndarray:
        return kernels.kept_lengths(*self._csr(files), self._hub_rows(files, asked[:, 0]))

    def _in_piece(self, files: PartFiles, asked: np.ndarray) -> np.ndarray:
        rows = self._hub_rows(files, asked[:, 0])
        return self._edges(files, kernels.kept_positions(*self._csr(files), rows, asked[:, 1]))

    def _edges(self, files: PartFiles, positions: np.ndarray) -> np.ndarray:
        local = files.array(f"{self._folder}/indices.npy")[positions]
        neighbors = files.to_global(self.neighbor_type, local)
        return np.column_stack([neighbors, np.full(len(positions), files.number), positions])


class Sampler:
    def __init__(self, router: Router, fanouts: Fanouts, hidden: HeldOut) -> None:
        self._types, self._fanouts = router.types, _by_edge_type(router.types, fanouts)
        for name in self._fanouts:
            if self._types.row_side == "out" and not self._types.edges[name]["undirected"]:
                raise InputError(
                    f"Sampling needs each vertex's sources, and the rows of {name} list targets. "
                    "Run the job with --direction in."
                )
        self._rows = {name: _Rows(router, name, hidden) for name in self._fanouts}

    def sample(self, seeds: Mapping[str, np.ndarray], seed: int) -> Sample:
        """Each vertex is expanded once, in the hop after the one that found it."""
        nodes = {name: seeds.get(name, _INTEGERS) for name in self._types.nodes}
        edges = {name: [np.zeros((4, 0), np.int64)] for name in self._types.edges}
        expanded = dict.fromkeys(nodes, 0)
        for hop, fanouts in enumerate(zip(*self._fanouts.values(), strict=True)):
            known = {name: len(ids) for name, ids in nodes.items()}
            for number, (name, fanout) in enumerate(zip(self._rows, fanouts, strict=True)):
                rows = self._rows[name]
                first = expanded[rows.node_type]
                frontier = nodes[rows.node_type][first : known[rows.node_type]]
                which, found = rows.sample(frontier, fanout, derive(seed, hop, number))
                nodes[rows.neighbor_type], sources = kernels.relabel(
                    nodes[rows.neighbor_type], found[:, 0]
                )
                edges[name].append(np.stack([sources, first + which, found[:, 1], found[:, 2]]))
            expanded = known
        return Sample(nodes, {name: np.concatenate(hops, axis=1) for name, hops in edges.items()})


def _by_edge_type(types: Types, fanouts: Fanouts) -> dict[str, list[int]]:
    given = fanouts if isinstance(fanouts, Mapping) else dict.fromkeys(types.edges, fanouts)
    named = {types.edge(name): [int(fanout) for fanout in hops] for name, hops in given.items()}
    if len(set(map(len, named.values()))) > 1 or any(
        f < -1 for hops in named.values() for f in hops
    ):
        raise InputError("Give every edge type as many fan-outs, each a count or -1 for all.")
    return {name: named[name] for name in types.edges if name in named}
