"""Small graphs."""

import itertools

import numpy as np

from benchmarks.in_process import both_ways


def pairs(edges):
    return both_ways(*np.array(list(edges), np.int64).reshape(-1, 2).T)


def clique(vertices):
    return list(itertools.combinations(vertices, 2))


def ring(count):
    return both_ways(np.arange(count), (np.arange(count) + 1) % count)


def communities(count=3000, edges=30_000, size=100, seed=0):
    """Return a directed graph with communities, a few hubs, repeats and self-loops."""
    rng = np.random.default_rng(seed)
    src = rng.integers(count, size=edges)
    near = np.minimum(src // size * size + rng.integers(size, size=edges), count - 1)
    popular = (count ** rng.random(edges)).astype(np.int64) * 7919 % count
    shuffle = rng.permutation(count)
    return shuffle[src], shuffle[np.where(rng.random(edges) < 0.85, near, popular)]


def traffic(src, dst, stored, owner, parts):
    """Count what each part sends, and what each receives."""
    routes = [(owner[v], part) for v, part in set(zip(src, stored, strict=True))]
    routes += [(part, owner[v]) for v, part in set(zip(dst, stored, strict=True))]
    ends = np.array([route for route in routes if route[0] != route[1]], np.int64).reshape(-1, 2)
    return [np.bincount(end, minlength=parts).tolist() for end in ends.T]
