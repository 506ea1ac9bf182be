"""Draw from the rows of one edge type, over the whole row of a split hub too.

A vertex's owner draws. It reads the pieces in parts that are at hand in place, and holds a copy
of the neighbours in any others, so that a hop is one question to each owner.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.format.arrays import EdgePaths, index_dtype
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling import drawing, kernels, searching
from graphpipe.sampling.memory import Addressing, number_kind, places_of
from graphpipe.sampling.routing import Route
from graphpipe.sampling.stored import NONE, StoredEdges


class Rows(Addressing):
    """Making one, and every question, is a collective."""

    def __init__(self, stored: StoredEdges) -> None:
        router, name, types = stored.router, stored.name, stored.router.types
        self._router, self._stored, self.by_time = router, stored, stored.by_time
        self.node_type, self.neighbor_type = stored.row_type, stored.column_type
        self.with_places = bool(types.edges[name]["features"]) or stored.by_time
        self._has_own_times = "time" in types.edges[name]
        self._origins = NONE
        """The place of each copied edge, if `with_places`."""
        weight = types.weight(stored.weight, name) if stored.weight else None
        self._weights = number_kind(weight["dtype"]) if weight else 0
        self._integers = index_dtype(max(entry["count"] for entry in types.nodes.values()))

        listed = [np.zeros((0, 3), np.int64)]
        for files in router.parts.values():
            rows_of_part = files.array(EdgePaths(name).hub_pieces)
            listed.append(rows_of_part + np.array([files.first(self.node_type), 0, 0]))
        pieces = np.concatenate(listed)
        spans = np.zeros((len(pieces), kernels.SPAN), np.int64)
        is_here = router.is_here[pieces[:, 1]]
        spans[is_here] = stored.spans_of_pieces(pieces[is_here])
        sizes = self._copy(pieces[~is_here])
        spans[~is_here, kernels.PART], spans[~is_here, kernels.KEPT] = types.parts, sizes
        spans[~is_here, kernels.START] = offsets_of(sizes)[:-1]

        hubs, firsts = np.unique(pieces[:, 0], return_index=True)
        self._piece_parts = pieces[:, 1].copy()
        self._pieces: dict[str, Any] = {
            "hubs": hubs,
            "hub_pieces": np.append(firsts, len(pieces)),
            "pieces": spans[:, : kernels.KEPT].copy(),
            "piece_starts": offsets_of(spans[:, kernels.KEPT]),
        }

    def _copy(self, far: np.ndarray) -> np.ndarray:
        """Fetch the pieces that are not at hand, and return their sizes."""
        router = self._router
        sizes, edges = router.to_parts(far[:, 1]).ask_many(far, self._whole_pieces)
        copies, origins = {kernels.INDICES: edges[:, 0].astype(self._integers)}, edges[:, -1].copy()
        for field in self._stored.beside:
            read = functools.partial(self._stored.values, field)
            copies[field] = router.to_parts(origins >> ID_BITS).ask(origins, read)
        if len(edges):
            self._stored = dataclasses.replace(self._stored, copies=copies)
        self._origins = origins if self.with_places else NONE
        return sizes

    @functools.cached_property
    def mapped(self) -> kernels.MappedCsr:
        return self._stored.csr()._replace(weights=self._weights, **self._pieces)

    def _whole_pieces(self, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spans, questions = self._stored.spans_of_pieces(listed), np.zeros((len(listed), 2), int)
        sizes, places = drawing.draw(self._stored.csr(), spans, questions, -1, False)
        return sizes, self._edges(places, narrow=True)

    def _spans(self, ids: np.ndarray) -> np.ndarray:
        return kernels.spans_of(self.mapped, places_of(self.mapped.offsets, ids))

    def _edges(self, places: np.ndarray, narrow: bool) -> np.ndarray:
        neighbors = self._stored.neighbors(places)
        if not self.with_places:
            return (neighbors.astype(self._integers) if narrow else neighbors)[:, None]
        copied = np.flatnonzero(places >> ID_BITS == self._router.types.parts)
        places[copied] = self._origins[places[copied] & ID_MASK]
        return np.column_stack([neighbors, places])

    def draw(
        self, questions: np.ndarray, fanout: int, way: str = "uniform", owned: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how many edges each question gets, and those: a neighbour, and maybe a place.

        See `drawing.draw`. Rows `by_time` take a third column, the time that edges must precede.
        The `way` is `uniform`, `labor` or `last`. If all who ask together have their vertices
        `owned`, nothing is sent.
        """
        route = Route() if owned else self._router.to_owners(self.node_type, questions[:, 0])
        narrow, has_times = type(route) is not Route, questions.shape[1] > 2

        def answer(asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            asked = asked.astype(np.int64, copy=False)
            csr, spans = self.mapped, self._spans(asked[:, 0])
            if has_times:
                spans, pieces, starts = searching.before(csr, spans, asked[:, 2])
                csr = csr._replace(pieces=pieces, piece_starts=starts)
            if has_times and way == "last" and fanout >= 0 and self._has_own_times:
                sizes, places = searching.latest(csr, spans, fanout)
            else:
                sizes, places = drawing.draw(csr, spans, asked[:, :2], fanout, way == "labor")
            return sizes, self._edges(places, narrow)

        sent = questions.astype(self._integers) if narrow and not has_times else questions
        sizes, edges = route.ask_many(sent, answer)
        return sizes, edges.astype(np.int64, copy=False)

    def lengths(self, ids: np.ndarray, owned: bool = False, time: int | None = None) -> np.ndarray:
        """Rows `by_time` may count just what is before a `time`, which all who ask must share."""

        def answer(asked: np.ndarray) -> np.ndarray:
            spans = self._spans(asked)
            if self.by_time and time is not None:
                spans = searching.before(self.mapped, spans, np.full(len(asked), time))[0]
            return spans[:, kernels.TOTAL]

        route = Route() if owned else self._router.to_owners(self.node_type, ids)
        return route.ask(ids, answer)

    def have(self, ids: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """Say which of these rows list those neighbours. The rows must not be `by_time`."""
        offsets = self._router.types.offsets(self.neighbor_type)

        def answer(asked: np.ndarray) -> np.ndarray:
            rows = places_of(self.mapped.offsets, asked[:, 0])
            return searching.have(self.mapped, rows, asked[:, 1], self._piece_parts, offsets)

        route = self._router.to_owners(self.node_type, ids)
        return route.ask(np.column_stack([ids, neighbors]), answer)
