"""Contract clusters into a coarser level, and carry an assignment back down."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import factorize, group, offsets_of, sum_by
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Kept,
    Listed,
    Received,
    Sent,
    reply,
    send,
)
from graphpipe.blocks.lookup import Positions
from graphpipe.blocks.packed import block_count, locate
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.coarsening.cluster import Clusters
from graphpipe.partitioner.kernels.csr import contract_rows
from graphpipe.partitioner.level import Arcs, Built, Csr, Level, as_level, build_block, send_arcs
from graphpipe.partitioner.state import Assignment


class Parents(NamedTuple):
    parent: np.ndarray
    """A dense id of the coarse level."""


class Children(NamedTuple):
    position: np.ndarray
    """Of the parent."""
    loads: np.ndarray


@dataclass(frozen=True)
class Contraction:
    fine: Level
    coarse: Level
    parents: Blocks[Parents]
    """By fine block."""
    children: Blocks[Received[Children]]
    """By coarse block."""


@scoped
def contract(
    runner: Runner, level: Level, clusters: Blocks[Clusters], block_size: int
) -> Contraction:
    requests = runner.run(_ask_number, HERE, clusters.each)
    numbers, counts = runner.run(_number, requests.each)
    count = int((firsts := offsets_of(counts))[-1])
    blocks = block_count(level.arcs, count, block_size)
    parents, ghosts, children = runner.run(
        _adopt, HERE, level.without_arcs, clusters.each, numbers.each, firsts, blocks
    )
    arcs = runner.run(_send_arcs, level.without_ghosts, parents.each, ghosts.each, blocks)
    coarse = Level.of(runner.run(_build, HERE, count, children.each, arcs.each))
    runner.passes += 1
    return Contraction(level, coarse, parents, children)


def _ask_number(block: Block, clusters: Clusters) -> Sent[Positions]:
    home, position = locate(clusters.cluster, block.blocks)
    return send(home, block.blocks, Positions(position))


def _number(requests: Received[Positions]) -> tuple[Sent[Parents], Listed[int]]:
    """Number the clusters whose home this is, from 0."""
    clusters, codes = factorize(requests.rows().position)
    return reply(requests, Parents(codes)), Listed(len(clusters))


def _adopt(
    block: Block,
    csr: Csr,
    clusters: Clusters,
    numbers: Received[Parents],
    firsts: np.ndarray,
    coarse_blocks: int,
) -> tuple[Kept[Parents], Sent[Parents], Sent[Children]]:
    homes = clusters.cluster % block.blocks
    parents = Parents(numbers.answers(homes).parent + firsts[homes])
    home, position = locate(parents.parent, coarse_blocks)
    children = send(home, coarse_blocks, Children(position, csr.loads))
    return Kept(parents), csr.to_ghosts(parents), children


def _send_arcs(csr: Csr, parents: Parents, ghosts: Received[Parents], blocks: int) -> Sent[Arcs]:
    return send_arcs(*contract_rows(*csr.arcs, parents.parent, ghosts.rows().parent), blocks)


def _build(block: Block, count: int, inbox: Received[Children], arcs: Received[Arcs]) -> Built:
    children, rows = inbox.rows(), len(range(block.number, count, block.blocks))
    loads = sum_by(children.position, children.loads, rows)
    return as_level(build_block(arcs, loads, block.blocks))


@scoped
def project(
    runner: Runner, step: Contraction, assignment: Blocks[Assignment]
) -> Blocks[Assignment]:
    """Give each vertex its parent's part, and a place within its parent's range.

    A vertex's range starts at its place and is as long as the original vertices it holds.
    So on the finest level, places order the vertices cluster within cluster.
    """
    handed = runner.run(_hand_down, step.children.each, assignment.each)
    return runner.run(_inherit, step.parents.each, handed.each, step.coarse.blocks)


def _hand_down(inbox: Received[Children], assignment: Assignment) -> Sent[Assignment]:
    parent, loads = inbox.rows()
    order, families = group(parent, len(assignment.part))
    starts = offsets_of(loads[order, 0])
    place = np.empty(len(order), np.int64)
    place[order] = starts[:-1] + (assignment.place - starts[families[:-1]])[parent[order]]
    return reply(inbox, Assignment(assignment.part[parent], place))


def _inherit(
    parents: Parents, handed: Received[Assignment], coarse_blocks: int
) -> Kept[Assignment]:
    return Kept(handed.answers(parents.parent % coarse_blocks))
