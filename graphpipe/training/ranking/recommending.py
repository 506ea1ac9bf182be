"""Write each source's best unseen targets to a Delta table."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from graphpipe.errors import InputError
from graphpipe.format.layout import has_commit
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.world import Holding, World
from graphpipe.storage.delta_tables import opened
from graphpipe.storage.location import Location
from graphpipe.training.fetch.directory import UserIds
from graphpipe.training.fetch.router import RankRouter
from graphpipe.training.ranking.best import Best, exactly
from graphpipe.training.ranking.index import Index
from graphpipe.training.ranking.scoring import SOURCES, Candidates, check_rows, excluded_pairs
from graphpipe.training.results import write_rows

Finder = Callable[[np.ndarray, torch.Tensor], Best]
_COLUMNS = ["src", "dst", "rank", "score", "run_id"]
_MOST = 1024
_ANSWERS = 2**20
"""That the index looks for at once. The more sources share a list, the quicker each is served."""
_SAMPLE = 512
"""So many sources tune the index, and as many others measure it."""
_MARGIN = 0.25
"""The share of the misses that the index is allowed, which is held back for the sample's error."""


@torch.no_grad()
def recommend(
    run: Run,
    sources: torch.Tensor,
    targets: torch.Tensor,
    table: str | os.PathLike[str],
    k: int = 20,
    edge_type: EdgeTypeName = None,
    exclude: Iterable[str] | bool = True,
    *,
    recall: float = 1.0,
    mode: str = "overwrite",
    parts: Iterable[int] | None = None,
    group: Any = None,
) -> float:
    """Write each source's `k` best targets, by a dot product. All ranks must call it.

    The rows and `exclude` are as for `rank_all`. With a `recall` below 1, an index is tuned to
    find that share of the exact answer. Returns the share that it found for other sources than it
    was tuned on, or 1. `mode` is as for `write_results`, but no other kind of table is replaced.
    """
    if not (isinstance(k, int) and 1 <= k <= _MOST and 0 < recall <= 1):
        raise InputError(f"k must be from 1 to {_MOST:,}, and recall above 0 and at most 1.")
    world, folder = World(group), Location.parse(table)
    holding = Holding(files_of(run), parts, world)
    name, router = holding.types.edge(edge_type), RankRouter(holding)
    src, _, dst = holding.types.triple(name)
    world.together(lambda: check_rows(holding, name, sources, targets))
    world.together(lambda: None if world.rank else _check_replaceable(folder))
    candidates = Candidates(router, dst, targets, excluded_pairs(holding, name, exclude))
    search = _Search(router, name, sources, candidates, k)
    with torch.autocast(targets.device.type, enabled=False):
        index = world.together(lambda: Index(candidates)) if recall < 1 else None
        probes, found = search.tuned(index, recall) if index else (0, 1.0)
        scores, ids = search.best(np.arange(len(sources)), index, probes)
    slots, places = np.nonzero(ids >= 0)
    columns = [
        UserIds(router, src).own.take(slots),
        UserIds(router, dst).of(ids[slots, places]),
        (places + 1).astype(np.int32),
        scores[slots, places],
        pa.repeat(pa.scalar(run.run_id, pa.large_string()), len(slots)),
    ]
    write_rows(world, folder, pa.table(columns, _COLUMNS), mode)
    return found


def _check_replaceable(folder: Location) -> None:
    if has_commit(folder):
        with opened(folder) as held:
            if [field.name for field in held.schema().fields] != _COLUMNS:
                raise InputError(f"{folder} holds no recommendations. Choose a new folder.")


class _Search:
    """Every method is a collective."""

    def __init__(
        self, router: RankRouter, name: str, sources: torch.Tensor, candidates: Candidates, k: int
    ) -> None:
        src, _, dst = router.types.triple(name)
        self._router, self._world, self._k = router, router.holding.world, k
        self._sources, self._candidates = sources, candidates
        self._ids = router.holding.owned_ids(src)
        self._targets = np.append(router.holding.owned_ids(dst), -1)

    def best(self, slots: np.ndarray, index: Index | None, probes: int) -> Best:
        """Return global ids for some of this rank's sources. With no `probes` they are exact."""

        def find(ids: np.ndarray, queries: torch.Tensor) -> Best:
            if index and probes:
                scores, rows = index.search(ids, queries, self._k, probes)
            else:
                scores, rows = exactly(self._candidates, ids, queries, self._k)
            return Best(scores, self._targets[rows])

        return self._on_all_ranks(find, slots, _ANSWERS // max(self._k, 32) if probes else SOURCES)

    def _on_all_ranks(self, find: Finder, slots: np.ndarray, at_once: int) -> Best:
        world, best = self._world, Best.none(len(slots), self._k)
        step, device = max(at_once // world.size, 1), self._candidates.rows.device
        for start in range(0, self._router.most(len(slots)), step):
            some = slots[block := slice(start, start + step)]
            ids, counts = world.from_all(tensor(self._ids[some]))
            queries = world.from_all(self._sources[tensor(some)].to(device).float())[0]
            theirs = (
                world.exchange(tensor(rows), counts, [len(some)] * world.size)
                for rows in find(ids.numpy(), queries)
            )
            by_source = (torch.cat(rows.tensor_split(world.size), 1).numpy() for rows in theirs)
            Best(best.scores[block], best.targets[block]).take_in(*by_source)
        return best

    def tuned(self, index: Index, wanted: float) -> tuple[int, float]:
        """Return the probes that give a sample the recall, and what they give another.

        With over half of the lists, the exact search is as quick.
        """
        world = self._world
        count = -(-2 * _SAMPLE * len(self._ids) // max(sum(world.gather(len(self._ids))), 1))
        chosen = np.random.default_rng(0).permutation(len(self._ids))[:count]

        def with_depths(ids: np.ndarray, queries: torch.Tensor) -> Best:
            scores, rows = exactly(self._candidates, ids, queries, self._k)
            return Best(scores, index.depths(queries, rows) * queries.any(1, True).cpu().numpy())

        scores, depths = self._on_all_ranks(with_depths, chosen, SOURCES)
        needed = np.concatenate([[1], *world.gather(depths[::2][depths[::2] >= 0])])
        share = 1 - (1 - wanted) * (1 - _MARGIN)
        probes = max(int(np.quantile(needed, share, method="higher")), 1)
        if 2 * probes > self._router.most(index.lists):
            return 0, 1.0
        # A target that ties with the last of the exact answer is as good as that.
        bars, found = scores[1::2, -1:], self.best(chosen[1::2], index, probes)
        hits = (found.targets >= 0) & (found.scores >= bars - 1e-6 * np.abs(bars))
        sums = np.sum(world.gather([hits.sum(), (depths[1::2] >= 0).sum()]), 0)
        return probes, float(sums[0] / sums[1]) if sums[1] else 1.0
