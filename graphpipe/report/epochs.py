"""How long an epoch of training waits for the network, and whether any cut can shorten that."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphpipe.format.manifest import Costs, Manifest
from graphpipe.sampling.columns import row_bytes
from graphpipe.stages.degrees.skew import Histogram, merge

LINK_BYTES, MESSAGE_BYTES, FANOUT, BATCH = 1_250_000_000, 1024, 10, 1024
"""Unless told otherwise: 10 Gbit/s from each trainer, and 256 floats in a message."""
_ROUNDS = 4
"""Two layers, forward and backward."""
_NO_HELP = 0.75
"""The share of a hash cut's cost from which a cut is not worth much."""


class Epoch(NamedTuple):
    """The bytes that one trainer sends, if each holds a part."""

    full: float
    sampled: float

    @classmethod
    def of(cls, run: Manifest, busiest: int, rows: float, message: int = MESSAGE_BYTES) -> "Epoch":
        """Take the `busiest` part's messages, and the `rows` that sampling fetches in all.

        A graph without features learns a row for each vertex, which is as wide as a `message`.
        """
        types = run["node_types"].values()
        stored = sum(t["count"] * row_bytes(form) for t in types for form in t["features"].values())
        width = stored / sum(t["count"] for t in types) or message
        return cls(_ROUNDS * busiest * message, rows * width / run["parts"])

    def seconds(self, link_bytes: float = LINK_BYTES) -> dict[str, float]:
        return {kind: size / link_bytes for kind, size in self._asdict().items()}


def sampled_rows(
    rows: Iterable[Histogram], seeds: int, cut_edges: int, parts: int, batch: int = BATCH
) -> float:
    """Estimate the remote rows that two hops fetch in an epoch, by all trainers, with no cache.

    Each step is taken to cross parts as often as any edge does. With no `seeds`, all vertices are.
    """
    lengths = merge(list(rows))
    if not cut_edges:
        return 0
    seeds, share = seeds or lengths.count, cut_edges / lengths.edges
    draws = np.minimum(lengths.degrees, FANOUT) * lengths.vertices.astype(float)
    first, second = draws.sum() / lengths.count, draws @ lengths.degrees / lengths.edges
    elsewhere = 1 - 1 / parts
    far = first * (share + second * share * (2 - min(share / elsewhere, 1)))
    batches, others = math.ceil(seeds / parts / batch) * parts, lengths.count * elsewhere
    return -batches * others * math.expm1(-far * seeds / batches / others)


def too_dense(own: Costs, hashed: Costs) -> str | None:
    """Take the costs of a cut that was searched for, and those of a hash cut."""
    costs = {"sampled": (own["cut_edges"], hashed["cut_edges"])}
    costs["full-graph"] = own["messages"], hashed["messages"]
    kinds = [kind for kind, (ours, theirs) in costs.items() if ours > _NO_HELP * theirs > 0]
    return (
        f"This graph is too dense for a cut to help {' or '.join(kinds)} training: it saves less "
        f"than {1 - _NO_HELP:.0%} beside a hash cut. Use fewer parts, or give each trainer all."
        if kinds
        else None
    )
