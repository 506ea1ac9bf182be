"""Sample multi-hop neighbourhoods, uniformly even where a hub's row is split over parts.

A vertex's owner knows how long each piece of its row is, so it draws from the whole row.
Draws that fall in another part's piece are then put to that part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphpipe.arrays.compiled import derive, hashed
from graphpipe.arrays.ops import group, offsets_of
from graphpipe.errors import InputError
from graphpipe.format.layout import EdgePaths
from graphpipe.reading.arrays import find
from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import EdgeTypeName, Types
from graphpipe.training.sampling import hiding, kernels
from graphpipe.training.stores.content import HeldOut
from graphpipe.training.stores.router import Router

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
        self._router, self._name, self._paths = router, name, EdgePaths(name)
        self.node_type, self.neighbor_type = router.types.rows(name), router.types.columns(name)
        parts = router.readable()
        self._held = {files.number: hidden.positions(files, name) for files in parts}
        listed = [files.array(self._paths.hub_pieces) for files in parts]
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

    def sample_without(
        self, ids: np.ndarray, fanout: int, seed: int, hidden: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `sample`. `hidden` pairs a place in `ids` with a neighbour that it must not see."""
        router, hidden = self._router, np.unique(hidden, axis=0)
        narrowed, rows = np.unique(hidden[:, 0], return_inverse=True)
        others = np.delete(np.arange(len(ids)), narrowed)
        which, edges = self.sample(ids[others], fanout, seed)

        own = ids[narrowed]
        owners = router.types.owners(self.node_type, own)
        span_rows, spans = router.ask_many(owners, own[:, None], self._spans, 2)
        pairs, gap_spans = hiding.spans_of_pairs(rows, span_rows)
        questions = np.column_stack([own[rows[pairs]], hidden[pairs, 1]])
        gaps = router.ask(spans[gap_spans, 0], questions, self._gaps, spans)
        seeds = hashed(len(ids) + narrowed, seed)
        drawn, offsets = hiding.draw_around(span_rows, spans[:, 1], gap_spans, gaps, seeds, fanout)
        questions = np.column_stack([own[span_rows[drawn]], offsets])
        found = router.ask(spans[drawn, 0], questions, self._in_piece, edges)

        which = np.concatenate([others[which], narrowed[span_rows[drawn]]])
        order, _ = group(which, len(ids))
        return which[order], np.concatenate([edges, found])[order]

    def _spans(self, files: PartFiles, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Answer with the part and the length of each stretch of some owned rows."""
        rows, (hubs, parts, starts) = self._rows(files, asked[:, 0]), self._pieces[files.number]
        which, pieces = hiding.spans_of_pairs(rows, hubs)
        own = np.column_stack([np.full(len(rows), files.number), self._piece_lengths(files, asked)])
        far = np.column_stack([parts[pieces], starts[pieces + 1] - starts[pieces]])
        return np.concatenate([np.arange(len(rows)), which]), np.concatenate([own, far])

    def _gaps(self, files: PartFiles, asked: np.ndarray) -> np.ndarray:
        indices = files.array(self._paths.indices)
        columns = files.to_local(self.neighbor_type, asked[:, 1])
        return kernels.kept_runs(
            *self._csr(files), indices, self._rows(files, asked[:, 0]), columns
        )

    def _csr(self, files: PartFiles) -> tuple[np.ndarray, np.ndarray]:
        return files.array(self._paths.indptr), self._held[files.number]

    def _rows(self, files: PartFiles, ids: np.ndarray) -> np.ndarray:
        """Return the row that a part has of each vertex: its own, or a piece of a hub's."""
        rows, owned = files.to_local(self.node_type, ids), files.owned(self.node_type)
        far = (rows < 0) | (rows >= owned)
        places = find(files.array(name := self._paths.hub_rows), rows[far])
        if np.any(places < 0):
            raise files.damaged(name, "lacks a row that another part's hub_pieces.npy lists")
        rows[far] = owned + places
        return rows

    def _piece_lengths(self, files: PartFiles, asked: np.ndarray) -> np.ndarray:
        return kernels.kept_lengths(*self._csr(files), self._rows(files, asked[:, 0]))

    def _in_piece(self, files: PartFiles, asked: np.ndarray) -> np.ndarray:
        rows = self._rows(files, asked[:, 0])
        if np.any(asked[:, 1] >= kernels.kept_lengths(*self._csr(files), rows)):
            fault = "has a shorter row than another part's hub_pieces.npy lists"
            raise files.damaged(self._paths.indptr, fault)
        return self._edges(files, kernels.kept_positions(*self._csr(files), rows, asked[:, 1]))

    def _edges(self, files: PartFiles, positions: np.ndarray) -> np.ndarray:
        neighbors = files.to_global(self.neighbor_type, files.columns(self._name, positions))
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

    def sample(
        self, seeds: Mapping[str, np.ndarray], seed: int, hidden: Mapping[str, np.ndarray] = {}
    ) -> Sample:
        """Each vertex is expanded once, in the hop after the one that found it.

        `hidden` has, by edge type, the sources and the targets of edges that must not be drawn,
        as places among the `seeds`.
        """
        nodes = {name: seeds.get(name, _INTEGERS) for name in self._types.nodes}
        edges = {name: [np.zeros((4, 0), np.int64)] for name in self._types.edges}
        expanded = dict.fromkeys(nodes, 0)
        for hop, fanouts in enumerate(zip(*self._fanouts.values(), strict=True)):
            known = {name: len(ids) for name, ids in nodes.items()}
            for number, (name, fanout) in enumerate(zip(self._rows, fanouts, strict=True)):
                rows = self._rows[name]
                first = expanded[rows.node_type]
                frontier = nodes[rows.node_type][first : known[rows.node_type]]
                draw = frontier, fanout, derive(seed, hop, number)
                if hop == 0 and name in hidden:  # No later hop expands a seed.
                    sources, targets = hidden[name]
                    pairs = np.column_stack([targets, nodes[rows.neighbor_type][sources]])
                    which, found = rows.sample_without(*draw, pairs)
                else:
                    which, found = rows.sample(*draw)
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
