"""Mini-batches from seed vertices or seed edges."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import torch
from torch.distributed import ProcessGroup

from graphpipe.arrays.compiled import derive
from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths
from graphpipe.format.attributes import is_labelled
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.reading.arrays import choose
from graphpipe.reading.files import PartFiles
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.visibility import LATEST, Visibility, periods_of
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.columns import Column
from graphpipe.sampling.negatives import Negatives
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import Router
from graphpipe.sampling.sampler import Fanouts
from graphpipe.sampling.stored import NONE, StoredEdges
from graphpipe.training.loaders import conditions
from graphpipe.training.loaders.base import Loader
from graphpipe.training.loaders.options import Options, Times
from graphpipe.training.loaders.seeds import IDS, Fields, Readers, Seeds, StoredSeeds
from graphpipe.training.loaders.tasks import Task, TaskRows

_LARGEST_POOL = 2**20


class NeighborLoader(Loader):
    """Batches around seed vertices. All ranks must make it together.

    `seeds` is a split's name, a mask, rows of a `Task`, this rank's own tensor of global ids, or
    None for every vertex. All but ids give the ranks even shares, from their own parts if they can.
    docs/sampling.md explains the other arguments.
    """

    def __init__(
        self,
        run: Run,
        fanouts: Fanouts,
        seeds: str | torch.Tensor | Task | TaskRows | None = None,
        *,
        node_type: str | None = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        seed: int = 0,
        mode: Literal["shared", "distributed"] = "shared",
        parts: Iterable[int] | None = None,
        held_out: Iterable[str] | None = None,
        device: torch.device | str = "cpu",
        group: ProcessGroup | None = None,
        sampler: Literal["uniform", "labor"] = "uniform",
        cache: float = 0.25,
        prefetch: int = 8,
        dtype: torch.dtype | Literal["stored"] = torch.float32,
        weight: str | None = None,
        temporal: Literal["uniform", "last"] | None = None,
        seed_time: Times | None = None,
        merge_leaves: bool = False,
        drop_last: bool = False,
    ) -> None:
        seeds = TaskRows(seeds, None) if isinstance(seeds, Task) else seeds
        self._rows, self._mask = seeds if isinstance(seeds, TaskRows) else None, None
        if isinstance(seeds, TaskRows):
            task = seeds.task
            if task.run.manifest != run.manifest or node_type not in (None, task.node_type):
                raise InputError("This task was made for another run or node type.")
            node_type, temporal, seeds = task.node_type, temporal or "uniform", None
        elif not isinstance(seeds, str | None) and _is_mask(seeds):
            self._mask, seeds = torch.as_tensor(seeds).cpu().numpy().copy(), None
        self._node_type = self._seed_type = files_of(run).types.node(node_type)
        self._merges_leaves = merge_leaves
        super().__init__(run, seeds, Options.among(locals()))

    def _has_own_times(self) -> bool:
        return self._rows is not None

    def _listed(self, holding: Holding) -> Fields | None:
        if self._rows:
            fields = self._rows.task.fields(self._rows.split)
            if self._rows.task.has_numbers:
                conditions.check_unit(holding, fields["seed_time"])
            return fields
        if self._mask is None:
            return None
        ids = holding.world.together(lambda: self._masked(holding.owned_ids(self._node_type)))
        return {IDS: ids, "input_id": ids, **self._of_given(ids)}

    def _masked(self, owned: np.ndarray) -> np.ndarray:
        mask, count = np.asarray(self._mask), self._types.nodes[self._node_type]["count"]
        if mask.shape not in ((count,), owned.shape):
            raise InputError(
                f"A mask has an entry for each of the {count:,} vertices, or for each of the "
                f"{len(owned):,} that this rank owns. This one has the shape {mask.shape}."
            )
        return np.asarray(owned[mask[owned] if len(mask) == count else mask])

    def _prepare(self, world: World) -> None:
        if self._merges_leaves and (self._node_times or any(self._categories.values())):
            raise InputError("merge_leaves=True cannot merge categories or vertices' times.")
        for name, features in self._features.items() if self._merges_leaves else ():
            if not features.dtype.is_floating_point:
                raise InputError(
                    f"merge_leaves=True makes means, and the features of {name} come as "
                    f"{features.dtype}. Give a floating-point dtype."
                )

    def _file_of(self, split: str) -> str:
        return self._types.split_file(split, self._node_type)

    def _checked(self, seeds: Any) -> np.ndarray:
        return self._run.checked_ids(seeds, self._node_type)

    def _labels(self, router: Router) -> Column | None:
        label = self._types.nodes[self._node_type]["label"]
        return Column(router, self._types.label_file(self._node_type), label) if label else None

    def _stored(self, holding: Holding) -> Seeds:
        name, here = self._node_type, Router(self._types, holding.files)
        readers: Readers = {IDS: functools.partial(_ids_at, self._types.offsets(name))}
        if labels := self._labels(here):
            readers["y"] = labels.at
        sizes = [files.owned(name) for files in holding.files]
        return StoredSeeds(here, self._split_file, sizes, readers)

    def _of_given(self, ids: np.ndarray) -> Fields:
        labels = self._labels(self._router)
        return {"y": labels.of_vertices(self._node_type, ids)} if labels else {}

    def _roots(self, seeds: Fields) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        seeds.setdefault("input_id", ids := seeds.pop(IDS))
        return {self._node_type: self._keys(ids, self._node_type, len(ids))}, {}


def _is_mask(seeds: Any) -> bool:
    return bool(
        (seeds.dtype == torch.bool) if torch.is_tensor(seeds) else np.asarray(seeds).dtype == bool
    )


def _ids_at(offsets: np.ndarray, places: np.ndarray) -> np.ndarray:
    return offsets[places >> ID_BITS] + (places & ID_MASK)


class LinkLoader(Loader):
    """Batches around seed edges and their negatives. All ranks must make it together.

    `seeds` is an edge split's name, this rank's own (2, n) tensor of global ids, or None for
    every edge that is not held out. Each seed gets `negatives` pairs of its source and a drawn
    target, which by default is neither an edge that the loader may see nor one of the seeds.
    A batch's own seed edges, with their repeats, opposites and reverses, are hidden before
    anything is drawn, unless it is their time that hides them.
    """

    def __init__(
        self,
        run: Run,
        fanouts: Fanouts,
        seeds: str | torch.Tensor | None = None,
        *,
        edge_type: EdgeTypeName = None,
        negatives: int = 1,
        negatives_by: Literal["uniform", "degree"] = "uniform",
        shared_negatives: int | None = None,
        exclude: Iterable[str] | bool | None = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        seed: int = 0,
        mode: Literal["shared", "distributed"] = "shared",
        parts: Iterable[int] | None = None,
        held_out: Iterable[str] | None = None,
        device: torch.device | str = "cpu",
        group: ProcessGroup | None = None,
        sampler: Literal["uniform", "labor"] = "uniform",
        cache: float = 0.25,
        prefetch: int = 8,
        dtype: torch.dtype | Literal["stored"] = torch.float32,
        weight: str | None = None,
        temporal: Literal["uniform", "last"] | None = None,
        seed_time: Times | None = None,
        drop_last: bool = False,
    ) -> None:
        if negatives < 0:
            raise InputError(f"negatives must be at least 0, not {negatives}.")
        if shared_negatives is not None and not 1 <= shared_negatives <= _LARGEST_POOL:
            raise InputError(
                f"shared_negatives must be from 1 to {_LARGEST_POOL:,}, not {shared_negatives}."
            )
        self._pool = operator.index(shared_negatives or 0)
        self._edge_type, self._negatives = files_of(run).types.edge(edge_type), negatives
        self._src, _, self._dst = self._seed_type = files_of(run).types.triple(edge_type)
        self._by_degree = choose(negatives_by, ["uniform", "degree"], "negatives_by") == "degree"
        edges, self._excludes_seen = files_of(run).types.edges, exclude is None
        self._excluded = Visibility.only(edges, self._edge_type, exclude) if exclude else None
        super().__init__(run, seeds, Options.among(locals()))

    def _file_of(self, split: str) -> str:
        return self._types.edge_split_file(split, self._edge_type)

    def _checked(self, seeds: Any) -> np.ndarray:
        return self._run.checked_pairs(seeds, self._edge_type)

    def _has_own_times(self) -> bool:
        is_timed = self._is_temporal and "time" in self._types.edges[self._edge_type]
        return is_timed and self._given is None

    def _stored(self, holding: Holding) -> Seeds:
        name, entry = self._edge_type, self._types.edges[self._edge_type]
        here, paths = Router(self._types, holding.files), EdgePaths(name)
        readers: Readers = {IDS: StoredEdges(here, name, Visibility(self._types.edges)).ends}
        if "label" in entry:
            readers["y"] = Column(here, paths.label, entry["label"]).at
        if self._has_own_times():
            readers["seed_time"] = Column(here, paths.time).at
        sizes = [files.edge_count(name) for files in holding.files]
        skipped = [self._skipped(files) for files in holding.files]
        return StoredSeeds(here, self._split_file, sizes, readers, skipped)

    def _skipped(self, files: PartFiles) -> np.ndarray:
        """Leave out what training may not see and, with no negatives, what has no label."""
        name = self._edge_type
        if self._split is None:
            return self._for_training.positions(files, name)
        members = files.array(self._file_of(self._split))
        seeds = self._for_training.examples(files, name, self._split)
        if "label" in self._types.edges[name] and not self._negatives:
            seeds = seeds[is_labelled(files.array(EdgePaths(name).label)[seeds])]
        return NONE if len(seeds) == len(members) else np.flatnonzero(~np.isin(members, seeds))

    def _prepare(self, world: World) -> None:
        true, given = self._seen(world) if self._excludes_seen else self._excluded, self._given
        self._drawer = Negatives(
            self._router,
            self._edge_type,
            self._for_training if self._by_degree else None,
            true if any(world.gather(self._negatives)) else None,
            given if self._excludes_seen else None,
            self._pool,
            derive(self._seed, world.rank),  # A rank's sources are alike, and need all targets.
        )

    def _seen(self, world: World) -> Visibility:
        """Return the seeds' split, and what any seed may see or is at its time.

        Held-out edges beyond those are left to be drawn. Never drawing them would give them away.
        """
        name, split, seen = self._edge_type, self._split, self._for_training
        is_held = split in seen.splits
        if self._visible.periods == seen.periods:
            last = None
        elif self._seed_time is not None:
            last = int(self._seed_time.max()) if self._seed_time.size else None
        elif is_held:
            last = periods_of(self._types.edges[name]).get(str(split), (LATEST,))[-1]
        else:
            last = None
        if times := [of_rank for of_rank in world.gather(last) if of_rank is not None]:
            seen = seen.until(max(times))
        return seen.showing(split if is_held else None)

    def _drawn(self, fields: Fields, batches: np.ndarray, seed: int) -> Fields:
        ids, times = fields[IDS], fields.get("seed_time", self._seed_time)
        if times is not None:
            times = np.broadcast_to(times, len(ids)).repeat(self._negatives)
        seeds, batches = (rows.repeat(self._negatives, 0) for rows in (ids, batches))
        targets, is_true = self._drawer.draw(seeds, batches, seed, times)
        shape = len(ids), self._negatives
        return {"negatives": targets.reshape(shape), "is_true": is_true.reshape(shape)}

    def _roots(self, seeds: Fields) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        pairs, drawn, is_true = (seeds.pop(name) for name in (IDS, "negatives", "is_true"))
        count, sources = len(pairs), np.tile(pairs[:, 0], 1 + self._negatives)
        ends = sources, np.concatenate([pairs[:, 1], *drawn.T])
        nodes, index = {self._src: NONE, self._dst: NONE}, np.empty((2, len(sources)), np.int64)
        for side, name in enumerate((self._src, self._dst)):
            most = self._types.nodes[name]["count"] * (count if self._is_temporal else 1)
            nodes[name], index[side] = relabel(
                nodes[name], self._keys(ends[side], name, count), most
            )
        seeds["edge_label_index"] = index
        seeds["edge_label"] = np.concatenate([np.ones(count), *is_true.T], dtype=np.float32)
        return nodes, self._same_links(index[:, :count])

    def _same_links(self, pairs: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by edge type, the edges that would give the seed edges away."""
        hidden = {}
        for name in self._types.with_same_rows(self._edge_type):
            one_way = pairs if self._types.triple(name)[0] == self._src else pairs[::-1]
            hidden[name] = np.hstack([pairs, pairs[::-1]]) if self._src == self._dst else one_way
        return hidden
