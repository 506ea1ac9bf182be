"""Mini-batches from seed vertices or seed edges, with as many steps on every rank."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from graphpipe.arrays.compiled import derive
from graphpipe.arrays.ops import offsets_of
from graphpipe.errors import InputError
from graphpipe.format.layout import EdgePaths
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.files import PartFiles
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.world import Holding, World
from graphpipe.training.sampling import kernels
from graphpipe.training.sampling.batch import Batch
from graphpipe.training.sampling.sampler import Fanouts, Sample, Sampler
from graphpipe.training.stores.content import HeldOut
from graphpipe.training.stores.router import Router

_Seeds = list[tuple[int, Callable[[np.ndarray], np.ndarray]]]
"""Stretches of seeds, left in their files: how many, and a function that reads some as rows."""


class _Loader(ABC):
    _seed_width: int

    def __init__(
        self,
        run: Run,
        fanouts: Fanouts,
        seeds: str | torch.Tensor | None,
        *,
        batch_size: int = 1024,
        shuffle: bool = True,
        seed: int = 0,
        mode: str = "shared",
        parts: Iterable[int] | None = None,
        held_out: Iterable[str] | None = None,
        device: torch.device | str = "cpu",
        group: Any = None,
    ) -> None:
        self._run, self._types, self._world = files_of(run), files_of(run).types, World(group)
        self._shuffle, self._seed, self._device, self._epoch = shuffle, seed % 2**64, device, 0
        holding = Holding(self._run, parts, self._world)
        shared = choose(mode, ["shared", "distributed"], "mode") == "shared"
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        self._seeds = self._world.together(lambda: self._find_seeds(holding.files, seeds))
        self._bounds = offsets_of([count for count, _ in self._seeds])
        self._steps = max(self._world.gather(-(-int(self._bounds[-1]) // batch_size)))
        self._router = Router(self._run, None if shared else holding)
        self._sampler = Sampler(self._router, fanouts, HeldOut(self._types, held_out))
        self._world.bytes_sent = 0

    @abstractmethod
    def _find_seeds(self, parts: list[PartFiles], seeds: str | torch.Tensor | None) -> _Seeds: ...

    @abstractmethod
    def _batch(self, seeds: np.ndarray, seed: int) -> Batch: ...

    @property
    def bytes_sent(self) -> int:
        """What this rank has sent to other ranks for batches."""
        return self._world.bytes_sent

    def __len__(self) -> int:
        return self._steps

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's random draws. Otherwise each pass is one epoch later."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[Batch]:
        """A rank spreads its seeds evenly over the steps that the busiest rank needs."""
        seed, count = derive(self._seed, self._epoch, self._world.rank), int(self._bounds[-1])
        self._epoch += 1
        for step in range(self._steps):
            start, stop = (-(-end * count // self._steps) for end in (step, step + 1))
            chosen = (
                kernels.shuffled(start, stop, count, seed)
                if self._shuffle
                else np.arange(start, stop)
            )
            stretches = np.searchsorted(self._bounds, chosen, side="right") - 1
            seeds = np.empty((len(chosen), self._seed_width), np.int64)
            for number in np.unique(stretches):
                own = stretches == number
                seeds[own] = self._seeds[number][1](chosen[own] - self._bounds[number])
            yield self._batch(seeds, derive(seed, step)).to(self._device)

    def _filled(self, sample: Sample, batch_size: int, **targets: np.ndarray) -> Batch:
        types, router = self._types, self._router
        return Batch(
            {name: tensor(ids) for name, ids in sample.nodes.items()},
            {
                name: tensor(router.inputs(name, ids))
                for name, ids in sample.nodes.items()
                if types.nodes[name]["features"]
            },
            {types.triple(name): tensor(edges[:2].copy()) for name, edges in sample.edges.items()},
            {
                types.triple(name): tensor(router.edge_inputs(name, edges[2], edges[3]))
                for name, edges in sample.edges.items()
                if types.edges[name]["features"]
            },
            batch_size,
            **{name: tensor(values) for name, values in targets.items()},
        )


def _stretch(
    members: np.ndarray | None, count: int, read: Callable[[np.ndarray], np.ndarray]
) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
    """Make seeds of some `members` of a part's `count` vertices or edges, or of all."""
    if members is None:
        return count, read
    return len(members), lambda chosen: read(members[chosen])


class NeighborLoader(_Loader):
    """Batches around seed vertices. All ranks must make it together.

    `seeds` is a split's name, this rank's own tensor of global ids, or None for every vertex.
    A split or None gives each rank the vertices of its parts. For the options, see the docs.
    """

    _seed_width = 1

    def __init__(
        self,
        run: Run,
        fanouts: Fanouts,
        seeds: str | torch.Tensor | None = None,
        *,
        node_type: str | None = None,
        **options: Any,
    ) -> None:
        self._node_type = files_of(run).types.node(node_type)
        super().__init__(run, fanouts, seeds, **options)

    def _find_seeds(self, parts: list[PartFiles], seeds: str | torch.Tensor | None) -> _Seeds:
        name = self._node_type
        if not (seeds is None or isinstance(seeds, str)):
            ids = self._run.checked_ids(seeds, name)[:, None]
            return [(len(ids), ids.__getitem__)]
        file = None if seeds is None else self._types.split_file(seeds, name)

        def of(files: PartFiles) -> Any:
            members, first = files.array(file) if file else None, files.first(name)
            return _stretch(members, files.owned(name), lambda local: first + local[:, None])

        return [of(files) for files in parts]

    def _batch(self, seeds: np.ndarray, seed: int) -> Batch:
        name, ids = self._node_type, seeds[:, 0]
        labels = {"y": self._router.labels(name, ids)} if self._types.nodes[name]["label"] else {}
        return self._filled(self._sampler.sample({name: ids}, seed), len(ids), **labels)


class LinkLoader(_Loader):
    """Batches around seed edges and their negatives. All ranks must make it together.

    `seeds` is an edge split's name, this rank's own (2, n) tensor of global ids, or None for
    every stored edge. Each seed gets `negatives` pairs of its source and a uniform target.
    A batch's own seed edges, with their repeats, opposites and reverses, are hidden before
    anything is drawn.
    """

    _seed_width = 2

    def __init__(
        self,
        run: Run,
        fanouts: Fanouts,
        seeds: str | torch.Tensor | None = None,
        *,
        edge_type: EdgeTypeName = None,
        negatives: int = 1,
        **options: Any,
    ) -> None:
        if negatives < 0:
            raise InputError(f"negatives must be at least 0, not {negatives}.")
        self._edge_type, self._negatives = files_of(run).types.edge(edge_type), negatives
        self._src, _, self._dst = files_of(run).types.triple(edge_type)
        super().__init__(run, fanouts, seeds, **options)

    def _find_seeds(self, parts: list[PartFiles], seeds: str | torch.Tensor | None) -> _Seeds:
        name = self._edge_type
        if not (seeds is None or isinstance(seeds, str)):
            if len(seeds) != 2:
                raise InputError("Seed edges must have the shape (2, n): sources, then targets.")
            check = self._run.checked_ids
            pairs = np.column_stack([check(seeds[0], self._src), check(seeds[1], self._dst)])
            return [(len(pairs), pairs.__getitem__)]
        file = None if seeds is None else self._types.edge_split_file(seeds, name)

        def of(files: PartFiles) -> Any:
            members, count = (
                files.array(file) if file else None,
                files.array(EdgePaths(name).indptr)[-1],
            )
            return _stretch(members, count, lambda positions: files.global_ends(name, positions).T)

        return [of(files) for files in parts]

    def _batch(self, seeds: np.ndarray, seed: int) -> Batch:
        count, rng = len(seeds), np.random.default_rng(seed)
        drawn = rng.integers(
            max(self._types.nodes[self._dst]["count"], 1), size=count * self._negatives
        )
        ends = np.tile(seeds[:, 0], 1 + self._negatives), np.concatenate([seeds[:, 1], drawn])
        nodes, index = (
            {self._src: drawn[:0], self._dst: drawn[:0]},
            np.empty((2, len(ends[0])), np.int64),
        )
        for side, name in enumerate((self._src, self._dst)):
            nodes[name], index[side] = kernels.relabel(nodes[name], ends[side])
        sample = self._sampler.sample(nodes, seed, self._same_links(index[:, :count]))
        label = (np.arange(index.shape[1]) < count).astype(np.float32)
        return self._filled(sample, count, edge_label_index=index, edge_label=label)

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
