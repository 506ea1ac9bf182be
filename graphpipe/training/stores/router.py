"""Put questions to parts: straight from their files, or through the ranks that hold them."""

from collections.abc import Callable

import numpy as np

from graphpipe.arrays.ops import group
from graphpipe.format.layout import EdgePaths, NodePaths
from graphpipe.reading.arrays import tensor
from graphpipe.reading.files import PartFiles
from graphpipe.reading.run_files import RunFiles
from graphpipe.reading.world import Holding
from graphpipe.training.stores import content

Answer = Callable[[PartFiles, np.ndarray], np.ndarray]
"""Given a part and rows of integers, returns a row for each."""
Answers = Callable[[PartFiles, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""The same with any number of rows for each: which question each answers, and the rows."""


class Router:
    """With a `holding` every call is a collective. Without, all parts' files must be at hand."""

    def __init__(self, run: RunFiles, holding: Holding | None = None) -> None:
        self._run, self._holding, self.types = run, holding, run.types

    def readable(self) -> list[PartFiles]:
        """Return the parts that this rank answers for."""
        if self._holding:
            return self._holding.files
        return self._run.all_parts()

    def ask(
        self, parts: np.ndarray, questions: np.ndarray, answer: Answer, like: np.ndarray
    ) -> np.ndarray:
        """`like` is an array with the answers' type and row shape."""
        route = _Route(self._holding, parts, questions)
        rows = np.empty((len(route.parts), *like.shape[1:]), like.dtype)
        for files, own in self._by_part(route.parts):
            rows[own] = answer(files, route.questions[own])
        if self._holding is None:
            return rows
        back = self._holding.world.exchange(tensor(rows), route.received, route.sent).numpy()
        result = np.empty_like(back)
        result[route.order] = back
        return result

    def ask_many(
        self, parts: np.ndarray, questions: np.ndarray, answers: Answers, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which question each row of integers answers, ascending, and the rows."""
        route = _Route(self._holding, parts, questions)
        found = [np.zeros((0, 1 + width), np.int64)]
        for files, own in self._by_part(route.parts):
            which, rows = answers(files, route.questions[own])
            found.append(np.column_stack([own[which], rows]))
        rows = np.concatenate(found)
        order, bounds = group(rows[:, 0], len(route.parts))
        rows = rows[order]
        if self._holding is None:
            return rows[:, 0], rows[:, 1:]
        world = self._holding.world
        sizes = world.exchange(tensor(np.diff(bounds)), route.received, route.sent).numpy()
        sent, received = _sums(np.diff(bounds), route.received), _sums(sizes, route.sent)
        rows = world.exchange(tensor(rows[:, 1:]), sent, received).numpy()
        which = np.repeat(route.order, sizes)
        order, _ = group(which, len(parts))
        return which[order], rows[order]

    def _by_part(self, parts: np.ndarray) -> list[tuple[PartFiles, np.ndarray]]:
        order, bounds = group(parts, self.types.parts)
        asked = np.flatnonzero(np.diff(bounds)).tolist()
        return [(self._run.part(part), order[bounds[part] : bounds[part + 1]]) for part in asked]

    def _ask_owners(
        self, name: str, ids: np.ndarray, answer: Answer, like: np.ndarray
    ) -> np.ndarray:
        owners = self.types.owners(name, ids)
        return self.ask(owners, (ids - self.types.offsets(name)[owners])[:, None], answer, like)

    def inputs(self, node_type: str, ids: np.ndarray) -> np.ndarray:
        entry, paths = self.types.nodes[node_type], NodePaths(node_type)
        return self._ask_owners(
            node_type,
            ids,
            lambda files, rows: content.inputs(files, paths, entry, rows[:, 0]),
            content.no_inputs(entry),
        )

    def values(self, node_type: str, ids: np.ndarray, file: str, like: np.ndarray) -> np.ndarray:
        return self._ask_owners(node_type, ids, lambda f, rows: f.array(file)[rows[:, 0]], like)

    def labels(self, node_type: str, ids: np.ndarray) -> np.ndarray:
        like = content.no_labels(self.types.nodes[node_type])
        return self.values(node_type, ids, self.types.label_file(node_type), like)

    def edge_inputs(self, edge_type: str, parts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        entry, paths = self.types.edges[edge_type], EdgePaths(edge_type)
        return self.ask(
            parts,
            positions[:, None],
            lambda files, rows: content.inputs(files, paths, entry, rows[:, 0]),
            content.no_inputs(entry),
        )


class _Route:
    """Delivers questions, and keeps the `parts` and `questions` that this rank must answer."""

    def __init__(self, holding: Holding | None, parts: np.ndarray, questions: np.ndarray) -> None:
        self.parts, self.questions = parts, questions
        if holding is not None:
            self.order, bounds = group(holding.holders[parts], holding.world.size)
            self.sent = np.diff(bounds).tolist()
            self.received = holding.world.counts_from(self.sent)
            rows = tensor(np.column_stack([parts, questions])[self.order])
            arrived = holding.world.exchange(rows, self.sent, self.received).numpy()
            self.parts, self.questions = arrived[:, 0], arrived[:, 1:]


def _sums(values: np.ndarray, lengths: list[int]) -> list[int]:
    return [int(run.sum()) for run in np.split(values, np.cumsum(lengths)[:-1])]
