"""Let one mean stand for the leaves that a target has on one other rank.

A *leaf* is a vertex that the last hop found. A *bag* has the leaves of one target, edge type and
rank. Its mean keeps all their edges, so the target's sum and count stay as they are.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import group
from graphpipe.limits import ID_BITS
from graphpipe.reading.types import Types
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import split_like
from graphpipe.sampling.sampler import Sample
from graphpipe.sampling.stored import NONE

MERGED = -1
"""The id of a mean."""
_ROUNDS = 3


class Bags(NamedTuple):
    members: np.ndarray
    """Global ids, bag after bag."""
    sizes: np.ndarray


def leaves_of(sample: Sample, node_type: str) -> np.ndarray:
    counts = sample.node_counts[node_type]
    return sample.nodes[node_type][sum(counts[:-1]) :] if len(counts) > 1 else NONE


def merge(sample: Sample, types: Types, node_type: str, holders: np.ndarray, cost: float) -> Bags:
    """Change the sample in place, with the means last.

    `holders` has the rank that each leaf must come from, or -1. A mean has the `cost` of so many
    leaves. A leaf comes by itself where that is cheaper than its shares of its bags.
    """
    ids, ranks = sample.nodes[node_type], holders.max(initial=-1) + 1
    first = len(ids) - len(holders)
    names = [name for name in types.edges if types.columns(name) == node_type]
    if not ranks:
        return Bags(NONE, NONE)
    last = [sample.edges[name][:, sum(sample.edge_counts[name][:-1]) :] for name in names]
    sources, targets = np.concatenate(last, axis=1)
    kinds = np.repeat(np.arange(len(names)), [edges.shape[1] for edges in last])
    is_merged = np.concatenate([np.zeros(first, bool), holders >= 0])
    leaves = sources[far := np.flatnonzero(is_merged[sources])]
    keys = (targets[far] * len(names) + kinds[far]) * ranks + holders[leaves - first]
    bags = relabel(NONE, keys, 1 << ID_BITS)[1]
    for _ in range(_ROUNDS):
        shares = cost / np.maximum(np.bincount(bags, is_merged[leaves]), 1)
        is_merged &= np.bincount(leaves, shares[bags], len(ids)) < 1
    far, bags = (values[is_merged[leaves]] for values in (far, bags))
    used, bags = relabel(NONE, bags, len(keys))
    order, bounds = group(bags, len(used))
    members, kept = sources[far[order]], np.flatnonzero(~is_merged)
    sources = (np.cumsum(~is_merged) - 1)[sources]
    sources[far] = len(kept) + bags
    for edges, own in zip(last, split_like(sources, [edges[0] for edges in last]), strict=True):
        edges[0] = own
    sample.nodes[node_type] = np.concatenate([ids[kept], np.full(len(used), MERGED)])
    sample.node_counts[node_type][-1] = len(kept) + len(used) - first
    if subgraphs := sample.subgraphs:
        subgraphs[node_type] = subgraphs[node_type][np.concatenate([kept, members[bounds[:-1]]])]
    return Bags(ids[members], np.diff(bounds))
