"""Put questions to parts through the ranks that hold them. Every call is a collective."""

import numpy as np
import torch

from graphpipe.arrays.ops import factorize_pairs, group, offsets_of
from graphpipe.errors import InputError
from graphpipe.format.arrays import index_dtype
from graphpipe.limits import MAX_BLOCK_ROWS, require_at_most
from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.routing import Answer, Answers, Route, Router


class RankRouter(Router):
    def __init__(self, holding: Holding) -> None:
        super().__init__(holding.types, holding.files)
        self.holding, self._world = holding, holding.world

    def to_parts(self, parts: np.ndarray) -> "RankRoute":
        return RankRoute(self._world, self.holding.holders[parts])

    def to_owners(self, node_type: str, ids: np.ndarray) -> "RankRoute":
        return self.to_parts(self.types.owners(node_type, ids))

    def most(self, count: int) -> int:
        return max(self._world.counts_from([count] * self._world.size))

    def to_rows(self, node_type: str, ids: np.ndarray) -> tuple["RankRoute", torch.Tensor]:
        """Return the way to the owners, and which owned vertices here any rank has asked for."""
        route = self.to_owners(node_type, ids)
        asked = route.delivered(ids.astype(index_dtype(self.types.offsets(node_type)[-1])))
        return route, tensor(self.holding.slots(node_type, asked))

    def fetch(self, node_type: str, owned: torch.Tensor, ids: np.ndarray) -> torch.Tensor:
        """Fetch by global id from a tensor that has, on each rank, a row per owned vertex."""
        route, slots = self.to_rows(node_type, ids)
        return route.back(owned.index_select(0, slots.to(owned.device)))


def check_owned(holding: Holding, node_type: str, what: str, rows: torch.Tensor) -> None:
    """Refuse a tensor that `RankRouter.fetch` cannot take. This alone is no collective."""
    if rows.ndim < 1 or len(rows) != holding.owned(node_type):
        raise InputError(
            f"{what} has the shape {tuple(rows.shape)}. Give a row for each of the "
            f"{holding.owned(node_type):,} {node_type} vertices that this rank owns."
        )


class RankRoute(Route):
    def __init__(self, world: World, ranks: np.ndarray) -> None:
        self._world, (self._order, bounds) = world, group(ranks, world.size)
        self._sent = np.diff(bounds).tolist()
        self._received = world.counts_from(self._sent)

    def _exchange(self, rows: np.ndarray, sent: list[int], received: list[int]) -> np.ndarray:
        return self._world.exchange(tensor(rows), sent, received).numpy()

    def delivered(self, questions: np.ndarray) -> np.ndarray:
        """Send a row for each question, and return those that arrive here."""
        return self._exchange(questions[self._order], self._sent, self._received)

    def there(self, rows: torch.Tensor) -> torch.Tensor:
        """The same for a tensor."""
        return self._world.exchange(_picked(rows, self._order), self._sent, self._received)

    def there_once(self, rows: torch.Tensor) -> torch.Tensor:
        """As `there`, but floating-point rows that are equal travel to a rank only once."""
        if self._world.size == 1:
            return rows
        rows, ranks = _picked(rows, self._order), np.arange(self._world.size)
        bits = rows.view(torch.int16)
        keys = bits.view(torch.int32) if bits.shape[1] % 2 == 0 else bits
        sums = keys.sum(1, dtype=torch.int64).cpu().numpy()
        firsts, codes = factorize_pairs(ranks.repeat(self._sent), sums)
        equal = (_picked(keys, firsts[codes]) == keys).all(1).cpu().numpy()
        # How far each row is from the one that travels for it.
        back = np.where(equal, np.arange(len(rows)) - firsts[codes], 0)
        theirs = self._exchange(back.astype(np.int32), self._sent, self._received)
        sent, received = _sums(back == 0, self._sent), _sums(theirs == 0, self._received)
        arrived = self._world.exchange(_picked(rows, np.flatnonzero(back == 0)), sent, received)
        return _picked(arrived, (np.cumsum(theirs == 0) - 1)[np.arange(len(theirs)) - theirs])

    def back(self, answers: torch.Tensor) -> torch.Tensor:
        """Undo `there`."""
        rows = self._world.exchange(answers, self._received, self._sent)
        return (
            rows if self._world.size == 1 else _picked(rows, self._in_order(np.arange(len(rows))))
        )

    def _in_order(self, rows: np.ndarray) -> np.ndarray:
        result = np.empty_like(rows)
        result[self._order] = rows
        return result

    def ask(self, questions: np.ndarray, answer: Answer) -> np.ndarray:
        rows = answer(self.delivered(questions))
        return self._in_order(self._exchange(rows, self._received, self._sent))

    def ask_many(self, questions: np.ndarray, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        given, rows = answers(self.delivered(questions))
        require_at_most(int(given.max(initial=0)), MAX_BLOCK_ROWS, "edges from one row")
        back = self._exchange(given.astype(np.int32), self._received, self._sent).astype(np.int64)
        rows = self._exchange(rows, _sums(given, self._received), _sums(back, self._sent))
        sizes, starts = self._in_order(back), self._in_order(offsets_of(back)[:-1])
        return sizes, rows[np.repeat(starts - offsets_of(sizes)[:-1], sizes) + np.arange(len(rows))]


def _picked(rows: torch.Tensor, positions: np.ndarray) -> torch.Tensor:
    """This copies whole rows, and indexing each number."""
    return rows.index_select(0, tensor(positions).to(rows.device))


def _sums(values: np.ndarray, lengths: list[int]) -> list[int]:
    return list(np.diff(offsets_of(values)[offsets_of(lengths)]).tolist())
