"""Bring the coarsest level to the driver, and hand the driver's assignment back."""

import numpy as np

from graphpipe.blocks.arrays import Arrays, joined, runs
from graphpipe.blocks.compiled import hashed
from graphpipe.blocks.datasets import Dataset, MemoryDataset
from graphpipe.blocks.packed import ids_of
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.level import Level, save_block, send_arcs

_TIE_BITS = 8
_DROPPED_MANTISSA_BITS = 20


def gather(runner: Runner, level: Level, most_arcs: int) -> tuple[Level, np.ndarray]:
    """Return the level as one block in memory, and the dense id of each of its vertices.

    Where there are more than `most_arcs`, only the heaviest come.
    """
    floor = 0
    if level.arcs > most_arcs:
        histograms = runner.run(_histogram, level.blocks, level)
        ranks, counts = (np.concatenate(column) for column in zip(*histograms, strict=True))
        order = np.argsort(-ranks)
        floor = int(ranks[order][np.cumsum(counts[order]) > most_arcs][0]) + 1
        runner.passes += 1
    exported = runner.dataset(level.blocks)
    runner.run(_export, level.blocks, level, floor, exported)
    runner.passes += 1
    whole = joined([exported.load(number) for number in range(level.blocks)])
    exported.drop()
    ids = whole["id"]
    index = np.empty(int(ids.max()) + 1, np.int64)
    index[ids] = np.arange(len(ids))
    arcs, data = MemoryDataset(1), MemoryDataset(1)
    send_arcs(0, index[whole.pop("tail")], index[whole.pop("head")], whole.pop("weight"), 1, arcs)
    return Level.of(data, save_block(0, data, [arcs], whole["loads"])), ids


def _arcs(number: int, level: Level) -> tuple[Arrays, np.ndarray]:
    """Return a block's arcs and their ranks by weight. An arc and its twin rank the same."""
    block = level.data.load(number)
    ids = ids_of(number, level.blocks, len(block["volume"]))
    tails, heads = np.repeat(ids, np.diff(block["indptr"])), block["ghosts"][block["columns"]]
    ties = hashed(hashed(tails, 0) + hashed(heads, 0), 0) & (2**_TIE_BITS - 1)
    ranks = (block["weights"].view(np.int32) >> _DROPPED_MANTISSA_BITS << _TIE_BITS) | ties
    return {"tail": tails, "head": heads, "weight": block["weights"]}, ranks


def _histogram(number: int, level: Level) -> tuple[np.ndarray, np.ndarray]:
    return runs(np.sort(_arcs(number, level)[1]))


def _export(number: int, level: Level, floor: int, exported: Dataset) -> None:
    arcs, ranks = _arcs(number, level)
    loads = level.data.load(number)["loads"]
    kept = {name: column[ranks >= floor] for name, column in arcs.items()}
    exported.save(number, id=ids_of(number, level.blocks, len(loads)), loads=loads, **kept)


def scatter(runner: Runner, level: Level, ids: np.ndarray, solved: Arrays) -> Dataset:
    assignment = runner.dataset(level.blocks)
    bounds = np.searchsorted(ids % level.blocks, np.arange(level.blocks + 1))
    for number in range(level.blocks):
        rows = slice(*bounds[number : number + 2])
        assignment.save(number, part=solved["part"][rows], place=solved["place"][rows])
    return assignment
