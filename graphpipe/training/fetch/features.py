"""Fetch a type's features, side by side, in the dtype that a model takes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from graphpipe.errors import InputError
from graphpipe.format.arrays import NodePaths, TypePaths, index_dtype
from graphpipe.format.manifest import TypeEntry
from graphpipe.format.times import YEAR
from graphpipe.limits import ID_BITS
from graphpipe.reading.arrays import find, tensor
from graphpipe.reading.types import places_in_x
from graphpipe.sampling.columns import Columns, row_bytes
from graphpipe.sampling.memory import address_of, places_of
from graphpipe.sampling.merging import MERGED, Bags, leaves_of, merge
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import Router, split_like
from graphpipe.sampling.sampler import Sample
from graphpipe.sampling.stored import NONE
from graphpipe.training.fetch.router import RankRouter

STORED = "stored"


class Features(Columns[torch.Tensor]):
    def __init__(
        self,
        router: Router,
        paths: TypePaths,
        entry: TypeEntry,
        dtype: torch.dtype | str = torch.float32,
    ) -> None:
        super().__init__(router, {paths.feature(n): form for n, form in entry["features"].items()})
        forms = entry["features"].values()
        kinds = sorted({form["dtype"] for form in forms})
        if dtype == STORED and len(kinds) > 1:
            raise InputError(
                f"dtype='stored' needs features of one type, and {paths.name} has "
                f"{' and '.join(kinds)}. Give a torch dtype."
            )
        stored = tensor(np.zeros(0, kinds[0])).dtype
        self.dtype = dtype if isinstance(dtype, torch.dtype) else stored
        scales = [form["transform"].get("scale", 1) if "transform" in form else 1 for form in forms]
        widths = [math.prod(form["shape"]) for form in forms]
        is_scaled = set(scales) != {1} and dtype != STORED
        self._width = sum(widths)
        self.ages = [at for at, form in places_in_x(entry) if "unit" in form and dtype != STORED]
        """The columns that are dates, and come as years before the run's moment."""
        _check_holds(self.dtype, paths.name, entry, bool(self.ages))
        self._of_means = torch.float64 if self.dtype == torch.float64 else torch.float32
        self._scales = tensor(np.repeat(scales, widths)) if is_scaled else None
        runs = itertools.groupby(forms, lambda form: form["dtype"])
        self._runs = [(kind, sum(map(row_bytes, group))) for kind, group in runs]
        """The type and the bytes of each range of like columns."""
        self._cached_ids, self._cached = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)

    def keep(self, node_type: str, ids: np.ndarray) -> None:
        """Fetch some rows now, and never again. `ids` are ascending."""
        self._cached_ids, self._cached = ids, self._asked(node_type, ids)

    def of_vertices(self, node_type: str, ids: np.ndarray) -> torch.Tensor:
        return self.of_batches(node_type, [ids])[0]

    def of_batches(
        self, node_type: str, batches: Sequence[np.ndarray], spare: Sequence[int] | None = None
    ) -> list[torch.Tensor]:
        """A row of another rank travels once for all batches, unless it is cached.

        Each batch ends in so many `spare` rows of zeros.
        """
        router, ids, held = self._router, np.concatenate(batches), (0, 0)
        places = places_of(offsets := router.types.offsets(node_type), ids)
        if isinstance(router, RankRouter):
            far = np.flatnonzero(~router.is_here[places >> ID_BITS])
            distinct, which = relabel(NONE, ids[far], int(offsets[-1]))
            is_missing = (cached := find(self._cached_ids, distinct)) < 0
            arrived = self._asked(node_type, distinct[is_missing])
            places[far] = ~np.where(is_missing, 2 * is_missing.cumsum() - 1, 2 * cached)[which]
            held = address_of(self._cached), address_of(arrived)
        pieces = zip(split_like(places, batches), spare or [0] * len(batches), strict=True)
        return [self._decoded(self._gather(own, held, count)) for own, count in pieces]

    def with_merged_leaves(self, node_type: str, samples: Sequence[Sample]) -> list[torch.Tensor]:
        """As `of_batches`, but first merge the `samples`' leaves of this type where that pays."""
        router = self._router
        assert isinstance(router, RankRouter)
        types, bags = router.types, []
        cost = self._width * self._of_means.itemsize / self.row_bytes
        holders = np.where(router.is_here, -1, router.holding.holders)
        for sample in samples:
            ranks = holders[types.owners(node_type, leaves := leaves_of(sample, node_type))]
            far = np.flatnonzero(ranks >= 0)
            ranks[far[find(self._cached_ids, leaves[far]) >= 0]] = -1
            bags.append(merge(sample, types, node_type, ranks, cost))
        counts = [len(own.sizes) for own in bags]
        ids = [own[own != MERGED] for own in (sample.nodes[node_type] for sample in samples)]
        found = self.of_batches(node_type, ids, counts)
        means = self._means(node_type, Bags(*map(np.concatenate, zip(*bags, strict=True))))
        for x, own in zip(found, means.split(counts), strict=True):
            x[len(x) - len(own) :] = own
        return found

    def _means(self, node_type: str, bags: Bags) -> torch.Tensor:
        """The last of a bag is sent as `~id`, and it alone is answered."""
        offsets = self._router.types.offsets(node_type)

        def answers(asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            is_last, ids = asked < 0, np.maximum(asked, ~asked).astype(np.int64)
            x = self._as(self._gather(places_of(offsets, ids)), self._of_means)
            bounds = tensor(np.append(0, np.flatnonzero(is_last) + 1))
            means = embedding_bag(torch.arange(len(x)), x, bounds, include_last_offset=True)
            return is_last.astype(np.int64), means.numpy()

        questions = bags.members.astype(index_dtype(offsets[-1]))
        questions[np.cumsum(bags.sizes) - 1] ^= -1
        route = self._router.to_owners(node_type, bags.members)
        return tensor(route.ask_many(questions, answers)[1])

    def take_ages_to(self, x: torch.Tensor, times: torch.Tensor) -> None:
        """Count them, in place, up to a time for each row."""
        x[:, self.ages] += ((times - self._router.types.now) / YEAR).to(x.dtype)[:, None]

    def _decoded(self, rows: np.ndarray) -> torch.Tensor:
        return self._as(rows, self.dtype)

    def _as(self, rows: np.ndarray, wanted: torch.dtype) -> torch.Tensor:
        pieces = np.split(rows, np.cumsum([size for _, size in self._runs[:-1]], dtype=int), axis=1)
        is_as_stored = self._scales is None and not self.ages
        wide = wanted if is_as_stored else torch.promote_types(wanted, torch.float32)
        columns = [
            tensor((piece.copy() if len(pieces) > 1 else piece).view(kind)).to(wide)
            for piece, (kind, _) in zip(pieces, self._runs, strict=True)
        ]
        x = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
        if self.ages:
            x[:, self.ages] = (self._router.types.now - x[:, self.ages]) / YEAR
        return (x if self._scales is None else x.mul_(self._scales.to(wide))).to(wanted)


def _check_holds(dtype: torch.dtype, name: str, entry: TypeEntry, has_ages: bool) -> None:
    """Refuse a type that would change a category's code, or wrap an age."""
    transforms = [form["transform"] for form in entry["features"].values() if "transform" in form]
    codes = torch.arange(max([0, *(len(t.get("categories", ())) for t in transforms)]) + 1)
    if not codes.to(dtype).long().equal(codes) or (has_ages and not dtype.is_floating_point):
        raise InputError(f"{dtype} cannot hold the categories or ages of {name}. Use float32.")


def features_by_type(
    router: Router, paths: type[TypePaths], dtype: torch.dtype | str = torch.float32
) -> dict[str, Features]:
    """Return those of the node types, or of the edge types, that have any."""
    entries = router.types.nodes if paths is NodePaths else router.types.edges
    return {n: Features(router, paths(n), e, dtype) for n, e in entries.items() if e["features"]}
