"""Draw from the rows of one edge type, over the whole row of a split hub too.

A vertex's owner draws. It reads the pieces in parts that are at hand in place, and holds a copy
of the neighbours in any others, so that a hop is one question to each owner.
"""

import functools

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.format.layout import EdgePaths, index_dtype
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling import kernels
from graphpipe.sampling.held_out import HeldOut
from graphpipe.sampling.memory import Addressing, places_of
from graphpipe.sampling.routing import Route, Router
from graphpipe.sampling.stored import NONE, Stored


class Rows(Addressing):
    """Making one is a collective. Edges are rows of a neighbour and, for features, a place."""

    def __init__(self, router: Router, name: str, hidden: HeldOut) -> None:
        self._router, self._stored, types = router, Stored(router, name, hidden), router.types
        self.node_type, self.neighbor_type = types.rows(name), types.columns(name)
        self._with_places = bool(types.edges[name]["features"])
        self._integers = index_dtype(max(own["count"] for own in types.nodes.values()))
        self._origins = NONE
        """The place of each copied edge."""

        listed = [np.zeros((0, 3), np.int64)]
        for files in router.parts.values():
            own = files.array(EdgePaths(name).hub_pieces)
            listed.append(own + np.array([files.first(self.node_type), 0, 0]))
        pieces = np.concatenate(listed)
        spans, is_here = (
            np.zeros((len(pieces), kernels.SPAN), np.int64),
            router.is_here[pieces[:, 1]],
        )
        spans[is_here] = self._stored.spans_of_pieces(pieces[is_here])
        far = pieces[~is_here]
        sizes, edges = router.to_parts(far[:, 1]).ask_many(far, self._whole_pieces)
        spans[~is_here, kernels.PART], spans[~is_here, kernels.KEPT] = types.parts, sizes
        spans[~is_here, kernels.START] = offsets_of(sizes)[:-1]
        if len(edges):
            self._stored = Stored(router, name, hidden, edges[:, 0].astype(self._integers))
            self._origins = edges[:, -1].copy() if self._with_places else NONE

        hubs, firsts = np.unique(pieces[:, 0], return_index=True)
        self._pieces = {
            "hubs": hubs,
            "part_hubs": np.searchsorted(hubs, types.offsets(self.node_type)),
            "hub_pieces": np.append(firsts, len(pieces)),
            "pieces": spans[:, : kernels.KEPT].copy(),
            "piece_starts": offsets_of(spans[:, kernels.KEPT]),
        }

    @functools.cached_property
    def mapped(self) -> kernels.Csr:
        return self._stored.csr()._replace(**self._pieces)

    def _whole_pieces(self, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spans, questions = (
            self._stored.spans_of_pieces(listed),
            np.zeros((len(listed), 2), np.int64),
        )
        sizes, places = kernels.draw(self._stored.csr(), spans, questions, -1, False)
        return sizes, self._edges(places, narrow=True)

    def _edges(self, places: np.ndarray, narrow: bool) -> np.ndarray:
        neighbors = self._stored.neighbors(places)
        if not self._with_places:
            return (neighbors.astype(self._integers) if narrow else neighbors)[:, None]
        copied = np.flatnonzero(places >> ID_BITS == self._router.types.parts)
        places[copied] = self._origins[places[copied] & ID_MASK]
        return np.column_stack([neighbors, places])

    def draw(
        self, questions: np.ndarray, fanout: int, labor: bool = False, owned: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how many edges each question gets, and those. See `kernels.draw`.

        If all who ask together have their vertices `owned`, nothing is sent.
        """
        route = Route() if owned else self._router.to_owners(self.node_type, questions[:, 0])
        narrow = type(route) is not Route

        def answer(asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            csr, asked = self.mapped, asked.astype(np.int64, copy=False)
            spans = kernels.spans_of(csr, places_of(csr.offsets, asked[:, 0]))
            sizes, places = kernels.draw(csr, spans, asked, fanout, labor)
            return sizes, self._edges(places, narrow)

        sizes, edges = route.ask_many(
            questions.astype(self._integers) if narrow else questions, answer
        )
        return sizes, edges.astype(np.int64, copy=False)
