"""Draw targets that stand for missing links."""

import numpy as np

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.ops import offsets_of
from graphpipe.errors import InputError
from graphpipe.format.arrays import NodePaths
from graphpipe.reading.arrays import find
from graphpipe.reading.visibility import Visibility
from graphpipe.sampling import kernels, searching
from graphpipe.sampling.columns import Column
from graphpipe.sampling.numbering import shuffled
from graphpipe.sampling.routing import Router
from graphpipe.sampling.rows import Rows
from graphpipe.sampling.stored import StoredEdges

_TRIES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
"""For each negative that is still a true edge, round after round."""
_MOST_AT_ONCE = 2**20


class Negatives:
    """Making one, and drawing, are collectives."""

    def __init__(
        self,
        router: Router,
        name: str,
        by_degree: Visibility | None,
        excluded: Visibility | None,
        given: np.ndarray | None = None,
        pool: int = 0,
        seed: int = 0,
    ) -> None:
        """Degrees count the edges that `by_degree` shows.

        Those that `excluded` shows are never drawn, nor with it the `given` pairs. With a
        `pool`, each batch gets so many targets, and draws its negatives from among those. Pools are
        dealt from permutations by the `seed`: drawn at random, they would pass many targets over.
        """
        self._given = None if given is None else np.sort(_keys(*given.T))
        self._router, self._pool, self._seed = router, pool, seed
        self._target = router.types.end(name, "in")
        entry = router.types.nodes[self._target]
        self._choices = max(entry["count"], 1)
        """The targets or, by degree, their edges."""
        self._births = Column(router, NodePaths(self._target).time) if "time" in entry else None
        self._true = Rows(StoredEdges(router, name, excluded)) if excluded else None
        self._counted = StoredEdges(router, name, by_degree) if by_degree else None
        if self._counted:
            parts, table = np.arange(router.types.parts), self._counted.mapped[0]
            kept = table[:, kernels.EDGES] - table[:, kernels.HELD_COUNT]
            self._bounds = offsets_of(router.to_parts(parts).ask(parts, kept.take))
            self._choices = int(self._bounds[-1])
            if not self._choices:
                raise InputError(f"{name} has no training edges, so no target has a degree.")

    def _targets(self, chosen: np.ndarray) -> np.ndarray:
        if not (stored := self._counted):
            return chosen

        def answer(asked: np.ndarray) -> np.ndarray:
            table, row_ranges = stored.mapped[0], np.zeros((len(asked), kernels.KEPT), np.int64)
            row_ranges[:, kernels.PART] = asked[:, 0]
            row_ranges[:, kernels.HELD_HIGH] = table[asked[:, 0], kernels.HELD_COUNT]
            return stored.ends(searching.places_in_ranges(table, row_ranges, asked[:, 1]))[:, 1]

        parts = np.searchsorted(self._bounds, chosen, side="right") - 1
        questions = np.column_stack([parts, chosen - self._bounds[parts]])
        return self._router.to_parts(parts).ask(questions, answer)

    def _are_true(self, seeds: np.ndarray, targets: np.ndarray) -> np.ndarray:
        assert self._true
        ends = (targets, seeds[:, 0])[:: 1 if self._router.types.row_side == "in" else -1]
        are_true = self._true.have(*ends) | (targets == seeds[:, 1])
        if self._given is not None:
            are_true |= find(self._given, _keys(seeds[:, 0], targets)) >= 0
        return np.asarray(are_true)

    def draw(
        self, seeds: np.ndarray, batches: np.ndarray, seed: int, times: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a target for each row of source and target, and which found none but true ones.

        Those keep their own target, since any other may be held out. `batches` numbers each row's,
        ascending, among those of all epochs. With `times`, a target that came to be no earlier is
        never drawn.
        """
        rng = np.random.default_rng(seed)
        targets, is_true = np.zeros(len(seeds), np.int64), np.ones(len(seeds), bool)
        if size := self._pool:
            low, high = (batches[0] * size, (batches[-1] + 1) * size) if len(batches) else (0, 0)
            pools = self._targets(shuffled(low, high, self._choices, self._seed))

        def candidates(of_batches: np.ndarray) -> np.ndarray:
            if not size:
                return self._targets(rng.integers(self._choices, size=len(of_batches)))
            starts = of_batches * size - low
            return np.asarray(pools[starts + rng.integers(size, size=len(starts))])

        births = None if times is None else self._births
        if not (self._true or births):
            return candidates(batches), ~is_true
        for most in _TRIES:
            if not self._router.most(len(left := np.flatnonzero(is_true))):
                break
            tries = min(most, _MOST_AT_ONCE // max(len(left), 1) + 1)
            drawn = candidates(batches[left].repeat(tries))
            failed = np.zeros(len(drawn), bool)
            if self._true:
                failed |= self._are_true(seeds[left].repeat(tries, 0), drawn)
            if births and times is not None:
                failed |= births.of_vertices(self._target, drawn) >= times[left].repeat(tries)
            chosen = tries * np.arange(len(left)) + failed.reshape(-1, tries).argmin(1)
            targets[left], is_true[left] = drawn[chosen], failed[chosen]
        return np.where(is_true, seeds[:, 1], targets), is_true


def _keys(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Two pairs with one key only cost another draw."""
    return np.asarray(hashed(np.ascontiguousarray(sources), 0) ^ targets)
