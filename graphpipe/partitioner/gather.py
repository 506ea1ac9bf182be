"""Bring the coarsest level to the driver, and hand the driver's assignment back."""

import itertools
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.ops import runs
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Listed, Received
from graphpipe.blocks.records import joined, take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.level import Arcs, Built, Csr, Level, as_level, build_block, send_arcs
from graphpipe.partitioner.state import Assignment

_TIE_BITS = 8
_DROPPED_MANTISSA_BITS = 20


class _Vertices(NamedTuple):
    id: np.ndarray
    loads: np.ndarray


class _Arcs(NamedTuple):
    tail: np.ndarray
    head: np.ndarray
    weight: np.ndarray


def gather(runner: Runner, level: Level, most_arcs: int) -> tuple[Level, np.ndarray]:
    """Return the level as one block in memory, and the dense id of each of its vertices.

    Where there are more than `most_arcs`, only the heaviest come.
    """
    vertices, arcs = _exported(runner, level, most_arcs)
    index = np.empty(int(vertices.id.max()) + 1, np.int64)
    index[vertices.id] = np.arange(len(vertices.id))
    here = Runner()
    sent = here.post(send_arcs(index[arcs.tail], index[arcs.head], arcs.weight, 1))
    del arcs
    return Level.of(here.run(_build, sent.each, vertices.loads)), vertices.id


@scoped
def _exported(runner: Runner, level: Level, most_arcs: int) -> tuple[_Vertices, _Arcs]:
    floor = 0
    if level.arcs > most_arcs:
        histograms = runner.run(_histogram, HERE, level.csr.each)
        ranks, counts = (np.concatenate(column) for column in zip(*histograms, strict=True))
        order = np.argsort(-ranks)
        floor = int(ranks[order][np.cumsum(counts[order]) > most_arcs][0]) + 1
        runner.passes += 1
    vertices, arcs = runner.run(_export, HERE, level.csr.each, floor)
    runner.passes += 1
    return joined(runner.gather(vertices)), joined(runner.gather(arcs))


def _ranked(block: Block, csr: Csr) -> tuple[_Arcs, np.ndarray]:
    """Return a block's arcs and their ranks by weight. An arc and its twin rank the same."""
    tails, heads = np.repeat(csr.ids(block), np.diff(csr.indptr)), csr.ghosts[csr.columns]
    ties = hashed(hashed(tails, 0) + hashed(heads, 0), 0) & (2**_TIE_BITS - 1)
    ranks = (csr.weights.view(np.int32) >> _DROPPED_MANTISSA_BITS << _TIE_BITS) | ties
    return _Arcs(tails, heads, csr.weights), ranks


def _histogram(block: Block, csr: Csr) -> Listed[tuple[np.ndarray, np.ndarray]]:
    return Listed(runs(np.sort(_ranked(block, csr)[1])))


def _export(block: Block, csr: Csr, floor: int) -> tuple[Kept[_Vertices], Kept[_Arcs]]:
    arcs, ranks = _ranked(block, csr)
    heaviest = take(arcs, np.flatnonzero(ranks >= floor))
    return Kept(_Vertices(csr.ids(block), csr.loads)), Kept(heaviest)


def _build(arcs: Received[Arcs], loads: np.ndarray) -> Built:
    return as_level(build_block(arcs, loads, 1))


def scatter(
    runner: Runner, level: Level, ids: np.ndarray, solved: Blocks[Assignment]
) -> Blocks[Assignment]:
    """`ids` and the one block of `solved` are in the order that `gather` gave."""
    (whole,) = runner.gather(solved)
    bounds = np.searchsorted(ids % level.blocks, np.arange(level.blocks + 1))
    return runner.scatter([take(whole, slice(*pair)) for pair in itertools.pairwise(bounds)])
