"""Score a rank's candidates for some sources by a dot product, a tile at a time.

Candidates stay on their owners' ranks, and each source visits every rank.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from graphpipe.arrays.ops import group, offsets_of, sort_order
from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor
from graphpipe.reading.visibility import Visibility
from graphpipe.reading.world import Holding
from graphpipe.training.fetch.router import RankRouter, check_owned

SOURCES, TILE = 2048, 512
"""So many sources and candidates are compared at once. More scores would leave the cache."""


def check_rows(holding: Holding, name: str, sources: torch.Tensor, targets: torch.Tensor) -> None:
    src, _, dst = holding.types.triple(name)
    for what, node_type, rows in (("sources", src, sources), ("targets", dst, targets)):
        check_owned(holding, node_type, what, rows)
        if rows.ndim != 2 or rows.shape[1:] != sources.shape[1:]:
            raise InputError("sources and targets must be matrices of one width.")
        if rows.numel() and not all(map(math.isfinite, rows.aminmax())):
            raise InputError(f"{what} holds NaN or infinity, which cannot be ranked.")


def excluded_pairs(holding: Holding, name: str, exclude: Iterable[str] | bool) -> np.ndarray:
    """Return this rank's edges in the splits to `exclude`, and each of its vertices with itself."""
    (src, _, dst), pairs = holding.types.triple(name), [np.zeros((0, 2), np.int64)]
    if exclude:
        known = Visibility.only(holding.types.edges, name, exclude)
        pairs += [files.global_ends(name)[:, known.kept(files, name)].T for files in holding.files]
    if src == dst:
        pairs.append(holding.owned_ids(src)[:, None].repeat(2, 1))
    return np.concatenate(pairs)


class Candidates:
    """This rank's targets, less those that are `masked` for a source. Making it is a collective."""

    def __init__(
        self, router: RankRouter, node_type: str, rows: torch.Tensor, masked: np.ndarray
    ) -> None:
        masked = router.to_owners(node_type, masked[:, 1]).delivered(masked)
        sources, targets = masked[sort_order(masked[:, 0])].T
        self._sources, self._slots = sources.copy(), router.holding.slots(node_type, targets)
        self.rows = rows

    def masked(self, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of a position among some global ids, and a row that is masked for it."""
        low, high = np.searchsorted(self._sources, [sources, sources + 1])
        which = np.repeat(np.arange(len(sources)), high - low)
        return which, self._slots[
            np.arange(len(which)) + (low - offsets_of(high - low)[:-1])[which]
        ]


def tiles(
    queries: torch.Tensor, rows: torch.Tensor, which: np.ndarray, slots: np.ndarray
) -> Iterator[torch.Tensor]:
    """Yield scores of the `queries`' type. Each tile overwrites the last.

    It has NaN for each pair of `which` query and one of the rows' `slots`.
    """
    numbers, columns = np.divmod(slots, TILE)
    order, bounds = group(numbers, -(-len(rows) // TILE))
    widths = np.minimum(TILE, len(rows) - TILE * numbers)
    masked = tensor((which * widths + columns)[order]).to(queries.device)
    room = queries.new_empty(len(queries) * min(TILE, len(rows)))
    scores = room.view(len(queries), min(TILE, len(rows)))
    pieces = rows.T.split(TILE, 1), masked.split(np.diff(bounds).tolist())
    for some, cells in zip(*pieces, strict=False):  # No rows split into one piece.
        if (width := some.shape[1]) < TILE:
            scores = room[: len(queries) * width].view(len(queries), width)
        torch.mm(queries, some if rows.dtype == room.dtype else some.to(room.dtype), out=scores)
        room.index_fill_(0, cells, math.nan)
        yield scores
