"""Cut keys that are spread over blocks into sorted ranges of bounded size, from a sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import distinct, factorize, offsets_of, sort_order
from graphpipe.blocks.compiled import hashed, kernel
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.runners import Runner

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


@dataclass(frozen=True)
class Ranges:
    """Rows mailed to the range that holds their `key`."""

    mail: Dataset
    splitters: np.ndarray

    @property
    def count(self) -> int:
        return len(self.splitters) + 1

    def of(self, keys: np.ndarray) -> np.ndarray:
        return range_of(keys[:, None], self.splitters)


def into_ranges(runner: Runner, rows: Dataset, sampling: Sampling) -> Ranges:
    """Mail saved columns, one of which is `key`, to sorted ranges."""
    splitters = sampling.splitters(runner.run(_sample, rows.writers, rows, sampling))
    ranges = Ranges(runner.dataset(rows.writers), splitters)
    runner.run(_route, rows.writers, rows, ranges)
    return ranges


def _sample(block: int, rows: Dataset, sampling: Sampling) -> np.ndarray:
    keys = rows.load(block)["key"]
    return keys[sampling.pick(block, len(keys))][:, None]


def _route(block: int, rows: Dataset, ranges: Ranges) -> None:
    columns = rows.load(block)
    ranges.mail.send(block, ranges.of(columns["key"]), ranges.count, **columns)


@dataclass(frozen=True)
class Ranking:
    """Where each key stands among the distinct keys of all blocks."""

    ranges: Ranges
    answers: Dataset
    below: np.ndarray
    """How many distinct keys lie below each of the marks that were asked about."""

    def ranks(self, block: int, keys: np.ndarray) -> np.ndarray:
        """Return the ranks of the keys that this block sent."""
        return self.answers.replies(block, self.ranges.of(keys))["rank"]

    def drop(self) -> None:
        drop(self.ranges.mail, self.answers)


def rank(runner: Runner, ranges: Ranges, marks: np.ndarray) -> Ranking:
    counted = runner.run(_count, ranges.count, ranges.mail)
    answers = runner.dataset(ranges.count)
    below = runner.total(_answer, ranges.count, ranges.mail, offsets_of(counted), marks, answers)
    return Ranking(ranges, answers, below)


def _count(number: int, mail: Dataset) -> int:
    return len(distinct(mail.receive(number)["key"]))


def _answer(
    number: int, mail: Dataset, offsets: np.ndarray, marks: np.ndarray, answers: Dataset
) -> np.ndarray:
    asked, bounds = mail.receive_grouped(number)
    keys, codes = factorize(asked["key"])
    answers.send_grouped(number, bounds, rank=codes.astype(np.int64) + offsets[number])
    return np.searchsorted(keys, marks)
