"""Bring the coarsest level to the driver, and hand the driver's assignment back."""

import itertools
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import hashed
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Received, Summed
from graphpipe.blocks.records import joined, take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.level import Arcs, Built, Csr, Level, as_level, build_block, send_arcs
from graphpipe.partitioner.state import Assignment

_DIGIT_BITS = 11
"""An arc's rank has two digits: the top of its weight as a float, and a hash for ties."""
_DIGITS = 2**_DIGIT_BITS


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
    floor = _lowest_rank(runner, level, most_arcs) if level.arcs > most_arcs else 0
    vertices, arcs = runner.run(_export, HERE, level.csr.each, floor)
    runner.passes += 1
    return joined(runner.gather(vertices)), joined(runner.gather(arcs))


def _lowest_rank(runner: Runner, level: Level, most_arcs: int) -> int:
    """Find the rank from which on the arcs fit: first its class of weight, then its tie."""
    prefix = 0
    for shift in (_DIGIT_BITS, 0):
        counts = runner.run(_histogram, HERE, level.csr.each, prefix, shift)
        runner.passes += 1
        digit = int(np.flatnonzero(np.cumsum(counts[::-1])[::-1] > most_arcs)[-1])
        most_arcs -= int(counts[digit + 1 :].sum())
        prefix = prefix << _DIGIT_BITS | digit
    return prefix + 1


def _classes(csr: Csr) -> np.ndarray:
    return csr.weights.view(np.int32) >> (31 - _DIGIT_BITS)


def _ranked(block: Block, csr: Csr, lowest: int, highest: int) -> tuple[_Arcs, np.ndarray]:
    """Return the arcs in some classes of weight, with ranks. An arc and its twin rank the same."""
    classes = _classes(csr)
    arcs = np.flatnonzero((classes >= lowest) & (classes <= highest))
    tails = np.repeat(csr.ids(block), np.diff(csr.indptr))[arcs]
    heads = csr.ghosts[csr.columns[arcs]]
    ties = hashed(hashed(tails, 0) + hashed(heads, 0), 0) % _DIGITS
    return _Arcs(tails, heads, csr.weights[arcs]), classes[arcs] << _DIGIT_BITS | ties


def _histogram(block: Block, csr: Csr, prefix: int, shift: int) -> Summed[np.ndarray]:
    digits = _classes(csr) if shift else _ranked(block, csr, prefix, prefix)[1] % _DIGITS
    return Summed(np.bincount(digits, minlength=_DIGITS))


def _export(block: Block, csr: Csr, floor: int) -> tuple[Kept[_Vertices], Kept[_Arcs]]:
    arcs, ranks = _ranked(block, csr, floor >> _DIGIT_BITS, _DIGITS)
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
