"""Cluster a level by synchronous, size-limited label propagation.

A cluster is named after a vertex, and that vertex's block is its home: the home counts its
members and ranks its applicants, so no step needs a global sort.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.ops import sort_order
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Received, Sent, Summed, reply, send
from graphpipe.blocks.packed import ids_of, locate
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.limits import ID_MASK
from graphpipe.partitioner.kernels import clustering
from graphpipe.partitioner.level import Csr, Level


class Clustering(NamedTuple):
    caps: np.ndarray
    """The most that a cluster may hold of each quantity and, last, of vertices plus arcs."""
    seed: int
    rounds: int
    force: bool = False
    """Merge singletons even if they have nothing in common."""


class Clusters(NamedTuple):
    cluster: np.ndarray


class _Tags(NamedTuple):
    tag: np.ndarray


class _Applications(NamedTuple):
    position: np.ndarray
    """Of the cluster."""
    size: np.ndarray
    gain: np.ndarray
    """-1 for a vertex that is reporting to its own cluster."""


class _Singletons(NamedTuple):
    favorite: np.ndarray
    cluster: np.ndarray
    size: np.ndarray


class _Asked(NamedTuple):
    home: np.ndarray
    """Of each request."""
    rows: np.ndarray
    """The vertices that asked to move."""


_Announced = tuple[Kept[_Tags], Sent[_Tags], Summed[np.ndarray]]
"""Also counts the singletons, and the vertices that have no arcs."""


@scoped
def cluster(runner: Runner, level: Level, job: Clustering) -> Blocks[Clusters]:
    csr, brief = level.without_ghosts, level.without_arcs
    tags, ghosts, counts = runner.run(_start, HERE, job, brief)
    for turn in range(job.rounds if level.arcs else 0):
        resolution = 1 / level.volume
        asked, applications = runner.run(
            _apply, HERE, job, turn, resolution, csr, tags.each, ghosts.each
        )
        answers = runner.run(_admit, HERE, job, tags.each, applications.each)
        runner.retain(asked, answers)
        tags, ghosts, counts = runner.run(
            _learn, HERE, job, turn + 1, brief, asked.each, answers.each
        )
        runner.retain(tags, ghosts)
        runner.passes += 1

    singletons, isolated = counts.tolist()
    stalled = job.force or singletons > level.vertices // 4
    if not (stalled or isolated):
        return runner.run(_as_they_are, tags.each)
    csr = csr if stalled else brief
    asked, requests = runner.run(_seek_company, HERE, job, stalled, csr, tags.each, ghosts.each)
    leaders = runner.run(_pack, job, requests.each)
    return runner.run(_finish, tags.each, asked.each, leaders.each)


def _sizes(csr: Csr) -> np.ndarray:
    return np.column_stack([csr.loads, 1 + np.diff(csr.indptr), csr.volume])


def _announce(block: Block, job: Clustering, turn: int, csr: Csr, tags: np.ndarray) -> _Announced:
    shown = clustering.advertised(csr.ids(block), tags, job.seed, turn)
    counts = [np.count_nonzero(marks) for marks in (tags & clustering.SINGLETON, csr.volume == 0)]
    return Kept(_Tags(tags)), csr.to_ghosts(_Tags(shown)), Summed(np.array(counts))


def _start(block: Block, job: Clustering, csr: Csr) -> _Announced:
    tags = clustering.singleton_tags(csr.ids(block), _sizes(csr), job.caps)
    return _announce(block, job, 0, csr, tags)


def _apply(
    block: Block,
    job: Clustering,
    turn: int,
    resolution: float,
    csr: Csr,
    current: _Tags,
    ghosts: Received[_Tags],
) -> tuple[Kept[_Asked], Sent[_Applications]]:
    """Report every vertex to its cluster's home, and applicants to their choice's home too."""
    sizes = _sizes(csr)
    choices, gains = clustering.choose_clusters(
        *csr.arcs,
        ids=csr.ids(block),
        sizes=sizes,
        caps=job.caps,
        tags=current.tag,
        ghost_tags=ghosts.rows().tag,
        resolution=resolution,
        seed=job.seed,
        turn=turn,
    )
    applicants = np.flatnonzero(choices >= 0)
    home, position = locate(
        np.concatenate([current.tag & ID_MASK, choices[applicants]]), block.blocks
    )
    applications = _Applications(
        position,
        size=np.concatenate([sizes, sizes[applicants]]),
        gain=np.concatenate([np.full(len(sizes), -1, np.float32), gains[applicants]]),
    )
    return Kept(_Asked(home, applicants)), send(home, block.blocks, applications)


def _admit(
    block: Block, job: Clustering, current: _Tags, inbox: Received[_Applications]
) -> Sent[_Tags]:
    position, size, gain = inbox.rows()
    ids, applies = ids_of(block.number, block.blocks, len(current.tag)), gain >= 0
    applicants = np.flatnonzero(applies)
    ranked = applicants[sort_order(2**31 - 1 - gain[applicants].view(np.int32))]
    return reply(inbox, _Tags(clustering.admit(position, size, applies, ranked, ids, job.caps)))


def _learn(
    block: Block, job: Clustering, turn: int, csr: Csr, asked: _Asked, answers: Received[_Tags]
) -> _Announced:
    tags, offered = np.split(answers.answers(asked.home).tag, [len(csr.loads)])
    tags[asked.rows[offered >= 0]] = offered[offered >= 0]
    return _announce(block, job, turn, csr, tags)


def _seek_company(
    block: Block, job: Clustering, stalled: bool, csr: Csr, current: _Tags, ghosts: Received[_Tags]
) -> tuple[Kept[_Asked], Sent[_Singletons]]:
    """Gather singletons by the cluster they prefer. Those with no arcs gather in place.

    That packs isolated vertices at once, and a small component once it is one vertex.
    """
    rows = np.flatnonzero((current.tag & clustering.SINGLETON > 0) & (stalled | (csr.volume == 0)))
    if stalled and not job.force:
        favorite = clustering.favorites(*csr.arcs, rows, ghosts.rows().tag)
    else:
        favorite = np.full(len(rows), -1)
    home = np.where(favorite < 0, block.number, favorite % block.blocks)
    singletons = _Singletons(favorite + 1, current.tag[rows] & ID_MASK, _sizes(csr)[rows])
    return Kept(_Asked(home, rows)), send(home, block.blocks, singletons)


def _pack(job: Clustering, inbox: Received[_Singletons]) -> Sent[Clusters]:
    singletons = inbox.rows()
    order = sort_order(singletons.favorite, hashed(singletons.cluster, job.seed) & 0xFFFF)
    leaders = clustering.pack(order, singletons.favorite, singletons.size, job.caps)
    return reply(inbox, Clusters(singletons.cluster[leaders]))


def _as_they_are(current: _Tags) -> Kept[Clusters]:
    return Kept(Clusters(current.tag & ID_MASK))


def _finish(current: _Tags, asked: _Asked, leaders: Received[Clusters]) -> Kept[Clusters]:
    clusters = current.tag & ID_MASK
    clusters[asked.rows] = leaders.answers(asked.home).cluster
    return Kept(Clusters(clusters))
