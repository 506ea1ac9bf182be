"""Size-limited label propagation.

A *tag* is what neighbours learn of a vertex's cluster, in one int64:

    bits 0-39 cluster id | 40 it is a singleton | 41-51 log of its volume | 55-62 how full it is

So the bits that vary lie low in each of the fields that a word is packed by.

A row of `sizes` holds the limited quantities and, last, the volume (summed arc weight).
"""

import math

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS
from graphpipe.partitioner.kernels.csr import make_table, sum_by_label

_VOLUME_STEPS = 32
_VOLUME_MASK = 2047
_VOLUME_SHIFT, _FILL_SHIFT = ID_BITS + 1, ID_BITS + PART_BITS
_FULL = 255
SINGLETON = 1 << ID_BITS


@inline
def _fill(size: np.ndarray, caps: np.ndarray) -> float:
    fill = 0.0
    for q in range(len(caps)):
        fill = max(fill, size[q] / caps[q])
    return fill


@inline
def _fits(held: np.ndarray, size: np.ndarray, caps: np.ndarray) -> bool:
    fits = True
    for q in range(len(caps)):
        fits &= held[q] + size[q] <= caps[q]
    return fits


@inline
def _tag(cluster: int, size: np.ndarray, caps: np.ndarray, singletons: bool) -> int:
    volume = int(_VOLUME_STEPS * math.log2(1 + size[-1]) + 0.5)
    fill = int(_FULL * min(_fill(size, caps), 1.0))
    return (
        cluster | volume << _VOLUME_SHIFT | fill << _FILL_SHIFT | (SINGLETON if singletons else 0)
    )


@inline
def acts(vertex: int, seed: int, turn: int) -> bool:
    """Half the vertices act in a round, and the other half in the next."""
    return (mix(vertex, seed + turn // 2) + turn) % 2 == 0


@kernel
def singleton_tags(ids: np.ndarray, sizes: np.ndarray, caps: np.ndarray) -> np.ndarray:
    tags = np.empty(len(ids), np.int64)
    for v in range(len(ids)):
        tags[v] = _tag(ids[v], sizes[v], caps, True)
    return tags


@kernel
def advertised(ids: np.ndarray, tags: np.ndarray, seed: int, turn: int) -> np.ndarray:
    """Show as singletons only those about to act. None may join those, or two could swap."""
    shown = np.empty(len(ids), np.int64)
    for v in range(len(ids)):
        shown[v] = tags[v] if acts(ids[v], seed, turn) else tags[v] & ~SINGLETON
    return shown


@kernel
def choose_clusters(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    ids: np.ndarray,
    sizes: np.ndarray,
    caps: np.ndarray,
    tags: np.ndarray,
    ghost_tags: np.ndarray,
    resolution: float,
    seed: int,
    turn: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cluster that each vertex applies to, or -1, and its gain in modularity."""
    keys, sums, slots = make_table(indptr)
    volumes = np.empty(_VOLUME_MASK + 1, np.float64)
    for step in range(len(volumes)):
        volumes[step] = 2.0 ** (step / _VOLUME_STEPS) - 1
    choices, gains = np.full(len(ids), -1, np.int64), np.zeros(len(ids), np.float32)
    for v in range(len(ids)):
        if not acts(ids[v], seed, turn):
            continue
        fill = _fill(sizes[v], caps)
        room, price = _FULL * (1 - fill), resolution * sizes[v, -1]
        stay = -price * max(0.0, volumes[tags[v] >> _VOLUME_SHIFT & _VOLUME_MASK] - sizes[v, -1])
        best, choice = -np.inf, -1
        start, stop = indptr[v], indptr[v + 1]
        for i in range(sum_by_label(start, stop, columns, weights, ghost_tags, keys, sums, slots)):
            tag, weight = keys[slots[i]], sums[slots[i]]
            keys[slots[i]] = -1
            cluster = tag & ID_MASK
            if cluster == tags[v] & ID_MASK:
                stay += weight
            elif not tag & SINGLETON and tag >> _FILL_SHIFT < room:
                score = weight - price * volumes[tag >> _VOLUME_SHIFT & _VOLUME_MASK]
                if score > best or (score == best and mix(cluster, ids[v]) < mix(choice, ids[v])):
                    best, choice = score, cluster
        if best > stay:
            choices[v], gains[v] = choice, (best - stay) / fill
    return choices, gains


@kernel
def admit(
    positions: np.ndarray,
    sizes: np.ndarray,
    applies: np.ndarray,
    ranked: np.ndarray,
    ids: np.ndarray,
    caps: np.ndarray,
) -> np.ndarray:
    """Count the members of a block's clusters, then admit the `ranked` applicants that fit.

    Returns the cluster's new tag for each row, or -1 for an applicant that was turned away.
    """
    held = np.zeros((len(ids), sizes.shape[1]), np.int64)
    members = np.zeros(len(ids), np.int64)
    inside = np.zeros(len(positions), np.bool_)
    for turn in range(len(positions) + len(ranked)):
        row = turn if turn < len(positions) else ranked[turn - len(positions)]
        cluster = positions[row]
        if not applies[row] if turn < len(positions) else _fits(held[cluster], sizes[row], caps):
            inside[row] = True
            members[cluster] += 1
            for q in range(sizes.shape[1]):
                held[cluster, q] += sizes[row, q]
    tags = np.empty(len(ids), np.int64)
    for cluster in range(len(ids)):
        if members[cluster]:
            tags[cluster] = _tag(ids[cluster], held[cluster], caps, members[cluster] == 1)
    answers = np.empty(len(positions), np.int64)
    for row in range(len(positions)):
        answers[row] = tags[positions[row]] if inside[row] else -1
    return answers


@kernel
def favorites(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """Return the cluster to which each of some rows is most strongly tied, or -1."""
    keys, sums, slots = make_table(indptr)
    result = np.full(len(rows), -1, np.int64)
    for r in range(len(rows)):
        best, start, stop = 0.0, indptr[rows[r]], indptr[rows[r] + 1]
        for i in range(sum_by_label(start, stop, columns, weights, clusters, keys, sums, slots)):
            if sums[slots[i]] > best:
                best, result[r] = sums[slots[i]], keys[slots[i]]
            keys[slots[i]] = -1
    return result


@kernel
def pack(order: np.ndarray, groups: np.ndarray, sizes: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Fill bins with the rows of each group in turn. Returns the first row of each row's bin."""
    leaders = np.empty(len(order), np.int64)
    held, leader = np.zeros(len(caps), np.int64), -1
    for row in order:
        related = leader >= 0 and groups[row] == groups[leader]
        if not (related and _fits(held, sizes[row], caps)):
            if related and _fill(sizes[row], caps) > max(_fill(held, caps), 0.5):
                leaders[row] = row  # Too big to share a bin: keep the emptier one open.
                continue
            leader = row
            held[:] = 0
        for q in range(len(caps)):
            held[q] += sizes[row, q]
        leaders[row] = leader
    return leaders
