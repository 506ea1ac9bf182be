"""Contract clusters into a coarser level, and carry an assignment back down."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import distinct, factorize, group, offsets_of, sum_by
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import block_count, locate
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.kernels.csr import contract_rows
from graphpipe.partitioner.level import Level, csr, save_block, send_arcs, share, shared


@dataclass(frozen=True)
class Contraction:
    fine: Level
    coarse: Level
    parents: Dataset
    """Per fine block: each vertex's `parent`, a dense id of the coarse level."""
    children: Dataset
    """Mail from each fine vertex to its parent: the parent's `position`, its own `loads`."""

    def drop(self) -> None:
        drop(self.coarse.data, self.parents, self.children)


def contract(runner: Runner, level: Level, clusters: Dataset, block_size: int) -> Contraction:
    requests, answers, parents, children, news, arcs = (
        runner.dataset(level.blocks) for _ in range(6)
    )
    runner.run(_ask_number, level.blocks, clusters, requests)
    offsets = offsets_of(runner.run(_count, level.blocks, requests))
    runner.run(_number, level.blocks, requests, offsets, answers)
    count = int(offsets[-1])
    blocks = block_count(level.arcs, count, block_size)
    runner.run(_adopt, level.blocks, level, clusters, answers, blocks, parents, children, news)
    runner.run(_send_arcs, level.blocks, level, parents, news, blocks, arcs)
    data = runner.dataset(blocks)
    coarse = Level.of(data, runner.total(_build, blocks, count, children, arcs, data))
    runner.passes += 1
    drop(clusters, requests, answers, news, arcs)
    return Contraction(level, coarse, parents, children)


def _ask_number(number: int, clusters: Dataset, requests: Dataset) -> None:
    home, position = locate(clusters.load(number)["cluster"], clusters.writers)
    requests.send(number, home, clusters.writers, position=position)


def _count(number: int, requests: Dataset) -> int:
    return len(distinct(requests.receive(number)["position"]))


def _number(number: int, requests: Dataset, offsets: np.ndarray, answers: Dataset) -> None:
    inbox, bounds = requests.receive_grouped(number)
    codes = factorize(inbox["position"])[1].astype(np.int64)
    answers.send_grouped(number, bounds, parent=codes + offsets[number])


def _adopt(
    number: int,
    level: Level,
    clusters: Dataset,
    answers: Dataset,
    blocks: int,
    parents: Dataset,
    children: Dataset,
    news: Dataset,
) -> None:
    block = level.data.load(number)
    own = answers.replies(number, clusters.load(number)["cluster"] % level.blocks)["parent"]
    parents.save(number, parent=own)
    home, position = locate(own, blocks)
    children.send(number, home, blocks, position=position, loads=block["loads"])
    share(number, block, own, news)


def _send_arcs(
    number: int, level: Level, parents: Dataset, news: Dataset, blocks: int, arcs: Dataset
) -> None:
    own = parents.load(number)["parent"]
    contracted = contract_rows(*csr(level.data.load(number)), own, shared(number, news))
    send_arcs(number, *contracted, blocks, arcs)


def _build(number: int, count: int, children: Dataset, arcs: Dataset, data: Dataset) -> np.ndarray:
    inbox = children.receive(number)
    loads = sum_by(inbox["position"], inbox["loads"], len(range(number, count, data.writers)))
    return save_block(number, data, [arcs], loads)


def project(runner: Runner, step: Contraction, assignment: Dataset) -> Dataset:
    """Give each vertex its parent's `part`, and a `place` within its parent's range.

    A vertex's range starts at its place and is as long as the original vertices it holds.
    So on the finest level, places order the vertices cluster within cluster.
    """
    answers, projected = runner.dataset(step.coarse.blocks), runner.dataset(step.fine.blocks)
    runner.run(_hand_down, step.coarse.blocks, step.children, assignment, answers)
    runner.run(_inherit, step.fine.blocks, step.parents, answers, projected)
    drop(answers, assignment)
    return projected


def _hand_down(number: int, children: Dataset, assignment: Dataset, answers: Dataset) -> None:
    inbox, bounds = children.receive_grouped(number)
    own, parent = assignment.load(number), inbox["position"]
    order, families = group(parent, len(own["part"]))
    starts = offsets_of(inbox["loads"][order, 0])
    place = np.empty(len(order), np.int64)
    place[order] = starts[:-1] + (own["place"] - starts[families[:-1]])[parent[order]]
    answers.send_grouped(number, bounds, part=own["part"][parent], place=place)


def _inherit(number: int, parents: Dataset, answers: Dataset, projected: Dataset) -> None:
    home = parents.load(number)["parent"] % answers.writers
    projected.save(number, **answers.replies(number, home))
