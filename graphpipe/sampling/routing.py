"""Put questions to the parts that can answer them. Here all parts are at hand."""

import itertools
from collections.abc import Callable, Iterable, Sized

import numpy as np

from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import Types

Answer = Callable[[np.ndarray], np.ndarray]
"""Given rows of integers, returns a row for each."""
Answers = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""The same with any number of rows for each: how many, and then those rows."""


def split_like(rows: np.ndarray, pieces: Iterable[Sized]) -> list[np.ndarray]:
    """Take apart the answers to questions that were put end to end."""
    bounds = itertools.accumulate(map(len, pieces), initial=0)
    return [rows[start:stop] for start, stop in itertools.pairwise(bounds)]


class Route:
    """The way of some questions. Those that go to one part stay in their order."""

    def ask(self, questions: np.ndarray, answer: Answer) -> np.ndarray:
        return answer(questions)

    def ask_many(self, questions: np.ndarray, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        return answers(questions)


class Router:
    def __init__(self, types: Types, parts: Iterable[PartFiles]) -> None:
        self.types, self.parts = types, {files.number: files for files in parts}
        self.is_here = np.isin(np.arange(types.parts), list(self.parts))
        """By part."""
        self.is_on_disk = False
        """The parts exceed the memory, so a read should bring no more than it needs."""

    def to_parts(self, parts: np.ndarray) -> Route:
        return Route()

    def to_owners(self, node_type: str, ids: np.ndarray) -> Route:
        return Route()

    def most(self, count: int) -> int:
        """Return the highest of all who ask together."""
        return count
