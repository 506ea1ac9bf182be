"""Go between global ids and the user's, with each rank holding only its share of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.hashing import xxhash64
from graphpipe.arrays.ops import group, offsets_of
from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import Holding, World
from graphpipe.training.fetch.router import RankRoute, RankRouter


def _owned(holding: Holding, node_type: str) -> pa.ChunkedArray:
    kind = holding.types.id_type(node_type)
    chunks = holding.world.together(
        lambda: [c for files in holding.files for c in files.ids(node_type).chunks]
    )
    return pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind)


class UserIds:
    """Making one, and asking it, are collectives."""

    def __init__(self, router: RankRouter, node_type: str) -> None:
        self._router, self._name = router, node_type
        self.own = _owned(router.holding, node_type).combine_chunks()

    def of(self, global_ids: np.ndarray) -> pa.Array:
        distinct, places = np.unique(global_ids, return_inverse=True)
        route = self._router.to_owners(self._name, distinct)

        def here(asked: np.ndarray) -> pa.Array:
            return self.own.take(self._router.holding.slots(self._name, asked))

        def spelled(asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            bounds, data = _spelling(here(asked))
            return np.diff(bounds), data.copy()

        if pa.types.is_integer(self.own.type):
            return pa.array(route.ask(distinct, lambda asked: np.array(here(asked)))[places])
        return _texts(*route.ask_many(distinct, spelled)).take(places)


def global_ids_of(holding: Holding, node_type: str, ids: pa.ChunkedArray) -> np.ndarray:
    """A collective. An id that the run lacks gets -1. Equal ids meet on one rank, by their hash."""
    world = holding.world
    route, known = _at_homes(world, _owned(holding, node_type))
    global_ids = np.append(route.delivered(holding.owned_ids(node_type)), -1)
    route, asked = _at_homes(world, ids)
    found = pc.index_in(asked, value_set=known).fill_null(-1).to_numpy()
    return route.back(tensor(global_ids[found])).numpy()


def _at_homes(world: World, ids: pa.ChunkedArray) -> tuple[RankRoute, pa.Array]:
    """Return the way that the `ids` take, and those that arrive here."""
    if pa.types.is_integer(ids.type):
        numbers = ids.to_numpy().astype(np.int64)
        route = RankRoute(world, hashed(numbers, 0) % world.size)
        return route, pa.array(route.delivered(numbers))
    texts = ids.cast(pa.large_string()).combine_chunks()
    bounds, _ = _spelling(texts)
    route = RankRoute(world, ranks := xxhash64(texts) % world.size)
    lengths, (order, firsts) = route.delivered(np.diff(bounds)), group(ranks, world.size)
    bounds, data = _spelling(texts.take(order))
    sent = np.diff(bounds[firsts]).tolist()
    arrived = world.exchange(tensor(data.copy()), sent, world.counts_from(sent)).numpy()
    return route, _texts(lengths, arrived)


def _texts(lengths: np.ndarray, data: np.ndarray) -> pa.Array:
    buffers = pa.py_buffer(offsets_of(lengths)), pa.py_buffer(data)
    return pa.LargeStringArray.from_buffers(len(lengths), *buffers)


def _spelling(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of each text, and all their bytes."""
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, bounds, data = texts.buffers()
    ends = np.frombuffer(bounds, np.int64)[texts.offset :][: len(texts) + 1]
    return ends - ends[0], np.frombuffer(data, np.uint8)[ends[0] : ends[-1]]
