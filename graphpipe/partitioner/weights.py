"""What it costs to cut an edge, by whether an end is a hub and by the ends' degree classes.

Weights are whole numbers, so that their sums do not depend on their order.
"""

from typing import Literal

import numpy as np

from graphpipe.partitioner.kernels.edges import DEGREES

Cost = Literal["edges", "mirrors", "draws"]
_FANOUT = 10


def weight_table(cost: Cost) -> np.ndarray:
    pulls = np.ceil(1024 * DEGREES**-0.5)
    # The more neighbours share a vertex's mirror, the less one of its edges costs to cut.
    mirrors = np.stack([np.add.outer(pulls, pulls), 2 * np.minimum.outer(pulls, pulls)])
    table = {"edges": np.ones(1), "mirrors": mirrors, "draws": _draws()}[cost]
    return np.broadcast_to(table, mirrors.shape).astype(np.float32)


def _draws() -> np.ndarray:
    """Estimate the rows that two hops of sampling fetch over an edge, in both directions.

    A seed that draws it fetches the neighbour and that one's draws. In the second hop a row is
    drawn from as often as the first hop finds it, which grows somewhat slower than its length.
    """
    lengths = np.maximum(DEGREES / 2, 1)  # A class counts edges in and out.
    chances = np.minimum(_FANOUT / lengths, 1)
    one_way = chances[:, None] * np.add.outer(lengths**0.7, 1 + np.minimum(lengths, _FANOUT))
    return np.asarray(np.ceil(32 * (one_way + one_way.T)))
