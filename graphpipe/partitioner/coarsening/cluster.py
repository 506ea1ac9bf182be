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


class _Members(NamedTuple):
    """What a block has of the round that has just ended."""

    asked: _Asked
    answers: Received[_Tags]

    def tags(self) -> np.ndarray:
        answered = self.answers.answers(self.asked.home).tag
        tags, offered = np.split(answered, [len(answered) - len(self.asked.rows)])
        tags[self.asked.rows[offered >= 0]] = offered[offered >= 0]
        return tags


@scoped
def cluster(runner: Runner, level: Level, job: Clustering) -> Blocks[Clusters]:
    csr, brief, members = level.without_ghosts, level.without_arcs, None
    for turn in range(job.rounds if level.arcs else 0):
        tags, ghosts = runner.run(_announce, HERE, job, turn, brief, members)
        runner.retain(tags, ghosts)
        asked, applications = runner.run(
            _apply, HERE, job, turn, 1 / level.volume, csr, tags.each, ghosts.each
        )
        answers = runner.run(_admit, HERE, job, tags.each, applications.each)
        runner.retain(members := _Members(asked.each, answers.each))
        runner.passes += 1

    clusters, counts = runner.run(_settle, HERE, job, brief, members)
    singletons, isolated = counts.tolist()
    stalled = job.force or singletons > level.vertices // 4
    if not (stalled or isolated):
        return clusters
    theirs = None
    if stalled and not job.force:
        theirs = runner.run(_tell, brief, clusters.each).each
    asked, requests = runner.run(
        _seek_company, HERE, job, stalled, csr if theirs else brief, members, theirs
    )
    leaders = runner.run(_pack, job, requests.each)
    return runner.run(_finish, clusters.each, asked.each, leaders.each)


def _sizes(csr: Csr) -> np.ndarray:
    return np.column_stack([csr.loads, 1 + np.diff(csr.indptr), csr.volume])


def _tags(block: Block, job: Clustering, csr: Csr, members: _Members | None) -> np.ndarray:
    if members:
        return members.tags()
    return clustering.singleton_tags(csr.ids(block), _sizes(csr), job.caps)


def _announce(
    block: Block, job: Clustering, turn: int, csr: Csr, members: _Members | None
) -> tuple[Kept[_Tags], Sent[_Tags]]:
    tags = _tags(block, job, csr, members)
    shown = clustering.advertised(csr.ids(block), tags, job.seed, turn)
    return Kept(_Tags(tags)), csr.to_ghosts(_Tags(shown))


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


def _settle(
    block: Block, job: Clustering, csr: Csr, members: _Members | None
) -> tuple[Kept[Clusters], Summed[np.ndarray]]:
    """Also count the singletons, and the vertices that have no arcs."""
    tags = _tags(block, job, csr, members)
    counts = [np.count_nonzero(marks) for marks in (tags & clustering.SINGLETON, csr.volume == 0)]
    return Kept(Clusters(tags & ID_MASK)), Summed(np.array(counts))


def _tell(csr: Csr, clusters: Clusters) -> Sent[Clusters]:
    return csr.to_ghosts(clusters)


def _seek_company(
    block: Block,
    job: Clustering,
    stalled: bool,
    csr: Csr,
    members: _Members | None,
    ghosts: Received[Clusters] | None,
) -> tuple[Kept[_Asked], Sent[_Singletons]]:
    """Gather singletons by the cluster they prefer. Those with no arcs gather in place.

    That packs isolated vertices at once, and a small component once it is one vertex.
    """
    tags = _tags(block, job, csr, members)
    rows = np.flatnonzero((tags & clustering.SINGLETON > 0) & (stalled | (csr.volume == 0)))
    if ghosts:
        favorite = clustering.favorites(*csr.arcs, rows, ghosts.rows().cluster)
    else:
        favorite = np.full(len(rows), -1)
    home = np.where(favorite < 0, block.number, favorite % block.blocks)
    singletons = _Singletons(favorite + 1, tags[rows] & ID_MASK, _sizes(csr)[rows])
    return Kept(_Asked(home, rows)), send(home, block.blocks, singletons)


def _pack(job: Clustering, inbox: Received[_Singletons]) -> Sent[Clusters]:
    singletons = inbox.rows()
    order = sort_order(singletons.favorite, hashed(singletons.cluster, job.seed) & 0xFFFF)
    leaders = clustering.pack(order, singletons.favorite, singletons.size, job.caps)
    return reply(inbox, Clusters(singletons.cluster[leaders]))


def _finish(current: Clusters, asked: _Asked, leaders: Received[Clusters]) -> Kept[Clusters]:
    clusters = current.cluster.copy()
    clusters[asked.rows] = leaders.answers(asked.home).cluster
    return Kept(Clusters(clusters))
