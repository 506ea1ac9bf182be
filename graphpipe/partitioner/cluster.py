"""Cluster a level by synchronous, size-limited label propagation.

A cluster is named after a vertex, and that vertex's block is its home: the home counts its
members and ranks its applicants, so no step needs a global sort.
"""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import Arrays, sort_order
from graphpipe.blocks.compiled import hashed
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import ids_of, locate
from graphpipe.blocks.runners import Runner
from graphpipe.limits import ID_MASK
from graphpipe.partitioner.kernels import clustering
from graphpipe.partitioner.level import Level, csr, share, shared


@dataclass(frozen=True)
class Clustering:
    level: Level
    caps: np.ndarray
    """The most that a cluster may hold of each quantity and, last, of vertices plus arcs."""
    seed: int
    rounds: int
    force: bool = False
    """Merge lone vertices even if they have nothing in common."""

    def load(self, number: int) -> tuple[Arrays, np.ndarray, np.ndarray]:
        """Return a block, and its vertices' ids and sizes."""
        block = self.level.data.load(number)
        sizes = np.column_stack([block["loads"], 1 + np.diff(block["indptr"]), block["volume"]])
        return block, ids_of(number, self.level.blocks, len(sizes)), sizes


def cluster(runner: Runner, job: Clustering) -> Dataset:
    """Return each vertex's `cluster`."""
    blocks = job.level.blocks
    tags, news = runner.dataset(blocks), runner.dataset(blocks)
    lone = runner.total(_start, blocks, job, tags, news)
    for turn in range(job.rounds if job.level.arcs else 0):
        sent, applications, answers = (runner.dataset(blocks) for _ in range(3))
        runner.run(_apply, blocks, job, turn, tags, news, sent, applications)
        runner.run(_admit, blocks, job, applications, answers)
        drop(tags, news, applications)
        tags, news = runner.dataset(blocks), runner.dataset(blocks)
        lone = runner.total(_learn, blocks, job, turn + 1, sent, answers, tags, news)
        drop(sent, answers)
        runner.passes += 1

    sent, requests, answers, clusters = (runner.dataset(blocks) for _ in range(4))
    stalled = job.force or lone > job.level.vertices // 4
    runner.run(_seek_company, blocks, job, stalled, tags, news, sent, requests)
    runner.run(_pack, blocks, job, requests, answers)
    runner.run(_finish, blocks, tags, sent, answers, clusters)
    drop(tags, news, sent, requests, answers)
    return clusters


def _start(number: int, job: Clustering, tags: Dataset, news: Dataset) -> int:
    _, ids, sizes = job.load(number)
    return _announce(number, job, 0, clustering.lone_tags(ids, sizes, job.caps), tags, news)


def _announce(
    number: int, job: Clustering, turn: int, own: np.ndarray, tags: Dataset, news: Dataset
) -> int:
    ids = ids_of(number, job.level.blocks, len(own))
    tags.save(number, tag=own)
    shown = clustering.advertised(ids, own, job.seed, turn)
    share(number, job.level.data.load(number), shown, news)
    return int(np.count_nonzero(own & clustering.LONE))


def _apply(
    number: int,
    job: Clustering,
    turn: int,
    tags: Dataset,
    news: Dataset,
    sent: Dataset,
    applications: Dataset,
) -> None:
    """Report every vertex to its cluster's home, and applicants to their choice's home too."""
    block, ids, sizes = job.load(number)
    own = tags.load(number)["tag"]
    resolution = 1 / job.level.volume
    choices, gains = clustering.choose_clusters(
        *csr(block), ids, sizes, job.caps, own, shared(number, news), resolution, job.seed, turn
    )
    applicants = np.flatnonzero(choices >= 0)
    home, position = locate(np.concatenate([own & ID_MASK, choices[applicants]]), job.level.blocks)
    sent.save(number, home=home, applicants=applicants)
    applications.send(
        number,
        home,
        job.level.blocks,
        position=position,
        size=np.concatenate([sizes, sizes[applicants]]),
        gain=np.concatenate([np.full(len(own), -1, np.float32), gains[applicants]]),
    )


def _admit(number: int, job: Clustering, applications: Dataset, answers: Dataset) -> None:
    inbox, bounds = applications.receive_grouped(number)
    ids = ids_of(number, job.level.blocks, len(job.level.data.load(number)["volume"]))
    applies = inbox["gain"] >= 0
    applicants = np.flatnonzero(applies)
    ranked = applicants[sort_order(2**31 - 1 - inbox["gain"][applicants].view(np.int32))]
    tags = clustering.admit(inbox["position"], inbox["size"], applies, ranked, ids, job.caps)
    answers.send_grouped(number, bounds, tag=tags)


def _learn(
    number: int,
    job: Clustering,
    turn: int,
    sent: Dataset,
    answers: Dataset,
    tags: Dataset,
    news: Dataset,
) -> int:
    asked = sent.load(number)
    replies = answers.replies(number, asked["home"])["tag"]
    own, offered = np.split(replies, [len(replies) - len(asked["applicants"])])
    own[asked["applicants"][offered >= 0]] = offered[offered >= 0]
    return _announce(number, job, turn, own, tags, news)


def _seek_company(
    number: int,
    job: Clustering,
    stalled: bool,
    tags: Dataset,
    news: Dataset,
    sent: Dataset,
    requests: Dataset,
) -> None:
    """Gather lone vertices by the cluster they prefer. Those with no arcs gather in place.

    That packs isolated vertices at once, and a small component once it is one vertex.
    """
    block, _, sizes = job.load(number)
    own = tags.load(number)["tag"]
    rows = np.flatnonzero((own & clustering.LONE > 0) & (stalled | (block["volume"] == 0)))
    if stalled and not job.force:
        favorite = clustering.favorites(*csr(block), rows, shared(number, news))
    else:
        favorite = np.full(len(rows), -1)
    home = np.where(favorite < 0, number, favorite % job.level.blocks)
    sent.save(number, home=home, rows=rows)
    columns = {"favorite": favorite + 1, "cluster": own[rows] & ID_MASK, "size": sizes[rows]}
    requests.send(number, home, job.level.blocks, **columns)


def _pack(number: int, job: Clustering, requests: Dataset, answers: Dataset) -> None:
    inbox, bounds = requests.receive_grouped(number)
    order = sort_order(inbox["favorite"], hashed(inbox["cluster"], job.seed) & 0xFFFF)
    leaders = clustering.pack(order, inbox["favorite"], inbox["size"], job.caps)
    answers.send_grouped(number, bounds, cluster=inbox["cluster"][leaders])


def _finish(number: int, tags: Dataset, sent: Dataset, answers: Dataset, clusters: Dataset) -> None:
    own, asked = tags.load(number)["tag"] & ID_MASK, sent.load(number)
    own[asked["rows"]] = answers.replies(number, asked["home"])["cluster"]
    clusters.save(number, cluster=own)
