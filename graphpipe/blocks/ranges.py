"""Cut keys that are spread over blocks into sorted ranges of bounded size, from a sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import hashed, kernel
from graphpipe.arrays.ops import factorize, offsets_of, sort_order
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Listed,
    Received,
    Sent,
    Summed,
    reply,
    send,
)
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner

_SAMPLES_PER_RANGE = 64


@dataclass(frozen=True)
class Sampling:
    """How `rows` rows are sampled so as to cut them into `ranges` ranges."""

    rows: int
    ranges: int

    def pick(self, block: int, count: int) -> np.ndarray:
        """Return which of a block's rows are in the sample."""
        wanted = -(-count * _SAMPLES_PER_RANGE * self.ranges // max(self.rows, 1))
        return hashed(np.arange(min(wanted, count)), block) % max(count, 1)

    def splitters(self, samples: list[np.ndarray]) -> np.ndarray:
        """Choose `ranges - 1` keys from the blocks' samples; a key is a row of integers."""
        keys = np.concatenate(samples)
        if not len(keys):
            return np.zeros((self.ranges - 1, keys.shape[1]), np.int64)
        return keys[sort_order(*keys.T)][np.arange(1, self.ranges) * len(keys) // self.ranges]


@kernel
def range_of(keys: np.ndarray, splitters: np.ndarray) -> np.ndarray:
    """Count the splitters at or below each key. Equal keys share a range."""
    result = np.empty(len(keys), np.int64)
    last = keys.shape[1] - 1
    for i in range(len(keys)):
        low, high = 0, len(splitters)
        while low < high:
            middle, column = (low + high) >> 1, 0
            while column < last and splitters[middle, column] == keys[i, column]:
                column += 1
            if splitters[middle, column] <= keys[i, column]:
                low = middle + 1
            else:
                high = middle
        result[i] = low
    return result


class Keyed(NamedTuple):
    key: np.ndarray
    values: np.ndarray
    """What travels with the key."""


@dataclass(frozen=True)
class Ranges:
    """Rows sent to the range that holds their key."""

    rows: Blocks[Received[Keyed]]
    splitters: np.ndarray


def into_ranges(runner: Runner, rows: Blocks[Keyed], sampling: Sampling) -> Ranges:
    splitters = np.zeros((0, 1), np.int64)
    if sampling.ranges > 1:
        splitters = sampling.splitters(runner.run(_sample, HERE, rows.each, sampling))
    return Ranges(runner.run(_route, rows.each, splitters), splitters)


def _sample(block: Block, rows: Keyed, sampling: Sampling) -> Listed[np.ndarray]:
    return Listed(rows.key[sampling.pick(block.number, len(rows.key))][:, None])


def _route(rows: Keyed, splitters: np.ndarray) -> Sent[Keyed]:
    return send(range_of(rows.key[:, None], splitters), len(splitters) + 1, rows)


class Ranks(NamedTuple):
    answers: Received[Values]
    splitters: np.ndarray
    firsts: np.ndarray
    below: np.ndarray

    def of(self, keys: np.ndarray) -> np.ndarray:
        """Return the ranks of the keys that this block sent."""
        ranges = range_of(keys[:, None], self.splitters)
        return np.asarray(self.answers.answers(ranges).value + self.firsts[ranges])


@dataclass(frozen=True)
class Ranking:
    """Where each key stands among the distinct keys of all blocks."""

    answers: Blocks[Received[Values]]
    splitters: np.ndarray
    firsts: np.ndarray
    """The rank at which each range starts. An answer counts from there."""
    below: np.ndarray
    """How many distinct keys lie below each of the marks that were asked about."""

    @property
    def each(self) -> Ranks:
        return Ranks(self.answers.each, self.splitters, self.firsts, self.below)


def rank(runner: Runner, ranges: Ranges, marks: np.ndarray) -> Ranking:
    answers, counts, below = runner.run(_answer, ranges.rows.each, marks)
    return Ranking(answers, ranges.splitters, offsets_of(counts), below)


def _answer(
    inbox: Received[Keyed], marks: np.ndarray
) -> tuple[Sent[Values], Listed[int], Summed[np.ndarray]]:
    keys, codes = factorize(inbox.rows().key)
    return reply(inbox, Values(codes)), Listed(len(keys)), Summed(np.searchsorted(keys, marks))
