"""Estimate how much a rank's batches will want each vertex, as SALIENT++ does.

The chance that a batch holds a vertex is passed on to its neighbours, hop by hop. A long row is
stood for by some of its edges, so this reads and sends about as much as a few epochs' draws.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.sampling.sampler import Sampler, questions_for

_WIDER = 4
"""A row gives this many times its fan-out."""
_EDGES = 2**21
"""About the most that are drawn at once."""
_ALL = 256
"""Stands for a fan-out of -1."""


class Demand(NamedTuple):
    ids: np.ndarray
    times: np.ndarray
    """How often one batch is expected to draw each."""

    def highest(self, count: int) -> "Demand":
        if len(self.ids) <= count:
            return self
        chosen = np.sort(np.argsort(-self.times, kind="stable")[:count])
        return Demand(self.ids[chosen], self.times[chosen])


def _summed(shares: list[Demand], most: int) -> Demand:
    ids, places = np.unique(np.concatenate([share.ids for share in shares]), return_inverse=True)
    times = np.concatenate([share.times for share in shares])
    return Demand(ids, np.bincount(places, times, len(ids))).highest(most)


def demand(
    sampler: Sampler, seeds: Mapping[str, Demand], most: int, seed: int
) -> dict[str, Demand]:
    """A collective. It follows at most `most` vertices of each type in each hop."""
    nothing = Demand(np.zeros(0, np.int64), np.zeros(0))
    frontier = {name: seeds.get(name, nothing) for name in sampler.router.types.nodes}
    total = {name: [ids] for name, ids in frontier.items()}
    for hop, fanouts in enumerate(sampler.hops):
        found = {name: [nothing] for name in frontier}
        for number, (name, fanout) in enumerate(fanouts.items()):
            rows, fanout = sampler.rows[name], _ALL if fanout < 0 else fanout
            (ids, times), shares = frontier[rows.node_type], found[rows.neighbor_type]
            step = _EDGES // max(_WIDER * fanout, 1) + 1
            for start in range(0, sampler.router.most(len(ids)), step):
                questions = questions_for(
                    ids[start : start + step], derive(seed, hop, number, start)
                )
                sizes, edges = rows.draw(questions, _WIDER * fanout)
                chances = -np.expm1(-times[start : start + step])
                chances *= np.minimum(fanout / np.maximum(sizes, 1), 1)
                shares.append(Demand(edges[:, 0], np.repeat(chances, sizes)))
                if sum(len(share.ids) for share in shares) > 8 * most:
                    shares[:] = [_summed(shares, 4 * most)]
        for name, shares in found.items():
            total[name].append(_summed(shares, 4 * most))
            frontier[name] = total[name][-1].highest(most)
    return {name: _summed(shares, 4 * most) for name, shares in total.items()}
