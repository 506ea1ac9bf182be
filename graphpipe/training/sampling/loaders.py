"""Mini-batches from seed vertices or seed edges."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.layout import EdgePaths
from graphpipe.reading.arrays import choose
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.world import Holding
from graphpipe.sampling.columns import INTEGERS
from graphpipe.sampling.held_out import HeldOut
from graphpipe.sampling.negatives import Negatives
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import Router
from graphpipe.sampling.sampler import Fanouts
from graphpipe.sampling.stored import NONE, Reading, Stored
from graphpipe.training.sampling.base import Loader, Roots
from graphpipe.training.sampling.seeds import Chosen, GivenSeeds, Seeds, StoredSeeds, global_ids_at
from graphpipe.training.stores.features import Values


class NeighborLoader(Loader):
    """Batches around seed vertices. All ranks must make it together.

    `seeds` is a split's name, this rank's own tensor of global ids, or None for every vertex.
    A split or None gives each rank the vertices of its parts. For the options, see the docs.
    """

    def __init__(
        self,
        run: Run,
        fanouts: Fanouts,
        seeds: str | torch.Tensor | None = None,
        *,
        node_type: str | None = None,
        **options: Any,
    ) -> None:
        self._node_type = self._seed_type = files_of(run).types.node(node_type)
        super().__init__(run, fanouts, seeds, **options)

    def _prepare(self, holding: Holding, hidden: HeldOut | None) -> None:
        name, self._label = self._node_type, None
        if label := self._types.nodes[name]["label"]:
            self._label = Values(self._router, name, {self._types.label_file(name): label})

    def _find_seeds(self, holding: Holding, seeds: str | torch.Tensor | None) -> Seeds:
        name = self._node_type
        if not (seeds is None or isinstance(seeds, str)):
            return GivenSeeds(self._run.checked_ids(seeds, name))
        self._owns_roots = True
        file = None if seeds is None else self._types.split_file(seeds, name)
        at = functools.partial(global_ids_at, self._types.offsets(name))
        return StoredSeeds(holding.files, file, [own.owned(name) for own in holding.files], at)

    def _roots(self, seeds: np.ndarray, seed: int) -> Roots:
        return Roots({self._node_type: self._keys(seeds, self._node_type, len(seeds))}, {}, {})

    def _of_seeds(self, seeds: Chosen) -> dict[str, np.ndarray]:
        own = self._label
        return {"y": own.as_stored(own.of_vertices(seeds.ids, self._owns_roots))} if own else {}


class LinkLoader(Loader):
    """Batches around seed edges and their negatives. All ranks must make it together.

    `seeds` is an edge split's name, this rank's own (2, n) tensor of global ids, or None for
    every stored edge. Each seed gets `negatives` pairs of its source and a drawn target.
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
        negatives_by: str = "uniform",
        exclude: Iterable[str] | bool = False,
        **options: Any,
    ) -> None:
        if negatives < 0:
            raise InputError(f"negatives must be at least 0, not {negatives}.")
        self._edge_type, self._negatives = files_of(run).types.edge(edge_type), negatives
        self._src, _, self._dst = self._seed_type = files_of(run).types.triple(edge_type)
        self._by_degree = choose(negatives_by, ["uniform", "degree"], "negatives_by") == "degree"
        self._true = (
            HeldOut.all_but(files_of(run).types, self._edge_type, exclude) if exclude else None
        )
        super().__init__(run, fanouts, seeds, **options)

    def _prepare(self, holding: Holding, hidden: HeldOut | None) -> None:
        name, entry = self._edge_type, self._types.edges[self._edge_type]
        counted = (hidden or HeldOut.for_testing(self._types)) if self._by_degree else None
        self._drawer = Negatives(self._router, name, counted, self._true)
        here, paths = Router(self._types, holding.files), EdgePaths(name)
        self._stored: dict[str, Values] = {}
        if "label" in entry and isinstance(self._seeds, StoredSeeds):
            self._stored["y"] = Values(here, name, {paths.label: entry["label"]})
        if self._has_own_times():
            self._stored["seed_time"] = Values(here, name, {paths.time: INTEGERS})

    def _has_own_times(self) -> bool:
        is_timed = self._is_temporal and "time" in self._types.edges[self._edge_type]
        return is_timed and isinstance(self._seeds, StoredSeeds)

    def _of_seeds(self, seeds: Chosen) -> dict[str, np.ndarray]:
        return {
            name: own.as_stored(own.of_edges(seeds.where)) for name, own in self._stored.items()
        }

    def _find_seeds(self, holding: Holding, seeds: str | torch.Tensor | None) -> Seeds:
        name = self._edge_type
        if not (seeds is None or isinstance(seeds, str)):
            return GivenSeeds(self._run.checked_pairs(seeds, name))
        file = None if seeds is None else self._types.edge_split_file(seeds, name)
        sizes = [len(own.array(EdgePaths(name).indices)) for own in holding.files]
        stored = Stored(Router(self._types, holding.files), name, Reading(HeldOut(self._types, [])))
        return StoredSeeds(holding.files, file, sizes, stored.ends)

    def _roots(self, seeds: np.ndarray, seed: int) -> Roots:
        count, sources = len(seeds), np.tile(seeds[:, 0], 1 + self._negatives)
        drawn, is_true = self._drawer.draw(np.tile(seeds, (self._negatives, 1)), seed)
        ends = sources, np.concatenate([seeds[:, 1], drawn])
        nodes, index = {self._src: NONE, self._dst: NONE}, np.empty((2, len(sources)), np.int64)
        for side, name in enumerate((self._src, self._dst)):
            most = self._types.nodes[name]["count"] * (count if self._is_temporal else 1)
            nodes[name], index[side] = relabel(
                nodes[name], self._keys(ends[side], name, count), most
            )
        label = np.concatenate([np.ones(count), is_true], dtype=np.float32)
        targets: dict[str, np.ndarray] = {"edge_label_index": index, "edge_label": label}
        return Roots(nodes, self._same_links(index[:, :count]), targets)

    def _same_links(self, pairs: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by edge type, the edges that would give the seed edges away."""
        family, hidden = self._types.edges[self._edge_type]["reverse_of"] or self._edge_type, {}
        for name, entry in self._types.edges.items():
            if family in (name, entry["reverse_of"]):
                one_way = pairs if name == self._edge_type else pairs[::-1]
                hidden[name] = (
                    np.hstack([pairs, pairs[::-1]]) if self._src == self._dst else one_way
                )
        return hidden
