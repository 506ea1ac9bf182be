"""What all loaders share: options, epochs, and as many steps on every rank."""

import functools
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from graphpipe.arrays.compiled import derive
from graphpipe.errors import InputError
from graphpipe.format.layout import EdgePaths, NodePaths
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.columns import INTEGERS
from graphpipe.sampling.demand import Demand, demand
from graphpipe.sampling.held_out import HeldOut
from graphpipe.sampling.numbering import relabel, shuffled
from graphpipe.sampling.routing import Router
from graphpipe.sampling.sampler import Fanouts, Sampler
from graphpipe.sampling.stored import NONE
from graphpipe.training.sampling import conditions
from graphpipe.training.sampling.batch import Batch, structure_of
from graphpipe.training.sampling.prefetching import Prefetcher
from graphpipe.training.sampling.seeds import Chosen, GivenSeeds, Seeds
from graphpipe.training.stores.features import STORED, Features, Values
from graphpipe.training.stores.router import RankRouter

_LEAST_FOLLOWED = 2**16
"""Vertices in each hop, when a cache is chosen."""


class Roots(NamedTuple):
    """Where a batch starts."""

    nodes: dict[str, np.ndarray]
    hidden: dict[str, np.ndarray]
    """For these two, see `Sampler.sample`."""
    targets: dict[str, np.ndarray]
    """Fields of the batch."""


class Loader(ABC):
    _seed_type: str | tuple[str, str, str]
    _owns_roots = False
    """On every rank."""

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
        sampler: str = "uniform",
        cache: float = 0.0,
        prefetch: int = 0,
        dtype: torch.dtype | str = torch.float32,
        weight: str | None = None,
        temporal: str | None = None,
        seed_time: Any = None,
    ) -> None:
        self._run, self._types, self._world = files_of(run), files_of(run).types, World(group)
        self._shuffle, self._seed, self._device = shuffle, seed % 2**64, torch.device(device)
        self._next: tuple[int, int] = 0, 0
        self._within: tuple[int, int] | None = None
        """These two are an epoch and a step: where the next pass starts, and where this one is."""
        _check_options(batch_size, cache, prefetch, dtype)
        way = conditions.way_of(self._types, sampler, temporal, weight)
        self._is_temporal = temporal is not None
        asks = choose(mode, ["shared", "distributed"], "mode") != "shared" and self._world.size > 1
        holding = Holding(self._run, parts, self._world)
        hidden = HeldOut(self._types, [] if held_out is None and temporal else held_out)
        self._seeds = self._world.together(lambda: self._find_seeds(holding, seeds))
        self._seed_time = self._world.together(lambda: self._checked_times(seed_time))
        if weight is not None:
            self._world.together(lambda: conditions.check_weights(holding, weight))
        claims = self._world.gather((-(-self._seeds.count // batch_size), self._owns_roots, cache))
        self._steps, self._owns_roots = max(own[0] for own in claims), all(own[1] for own in claims)

        self._router = RankRouter(holding) if asks else Router(self._types, self._run.all_parts())
        self._sampler = Sampler(self._router, fanouts, hidden, way, self._is_temporal, weight)
        groups = (NodePaths, self._types.nodes), (EdgePaths, self._types.edges)
        self._features = {
            name: Features(self._router, paths(name), entry, dtype)
            for paths, entries in groups
            for name, entry in entries.items()
            if entry["features"]
        }
        self._edge_times = {
            name: Values(self._router, name, {EdgePaths(name).time: INTEGERS})
            for name, entry in self._types.edges.items()
            if self._is_temporal and "time" in entry
        }
        self._prepare(holding, hidden if held_out is not None or not temporal else None)
        if asks and any(own[2] for own in claims):
            self._fill_cache(holding, cache)
        self._prefetcher = Prefetcher(prefetch, self._world if asks else None) if prefetch else None
        self._world.bytes_sent = 0

    @abstractmethod
    def _find_seeds(self, holding: Holding, seeds: str | torch.Tensor | None) -> Seeds: ...

    @abstractmethod
    def _roots(self, seeds: np.ndarray, seed: int) -> Roots: ...

    @abstractmethod
    def _prepare(self, holding: Holding, hidden: HeldOut | None) -> None:
        """Make what needs the router. `hidden` is None where time alone hides edges."""

    @abstractmethod
    def _of_seeds(self, seeds: Chosen) -> dict[str, np.ndarray]:
        """Return the fields `y` and `seed_time`, where the run stores them."""

    def _has_own_times(self) -> bool:
        return False

    def _checked_times(self, seed_time: Any) -> np.ndarray | None:
        if (seed_time is None) == (is_needed := self._is_temporal and not self._has_own_times()):
            raise InputError(
                "These seeds have no time of their own. Give seed_time=."
                if is_needed
                else "seed_time= needs temporal=, and seeds that have no time of their own."
            )
        given = self._seeds.count if isinstance(self._seeds, GivenSeeds) else None
        return conditions.checked_times(self._types, seed_time, given) if is_needed else None

    def _keys(self, ids: np.ndarray, node_type: str, seeds: int) -> np.ndarray:
        """Put each into its subgraph, if there are such. `ids` are one or more runs of `seeds`."""
        if not self._is_temporal:
            return ids
        return ids + np.arange(len(ids)) % max(seeds, 1) * self._types.nodes[node_type]["count"]

    def _fill_cache(self, holding: Holding, share: float) -> None:
        """Each node type keeps as many rows of other ranks as this share of the rank's own."""
        types, count = self._types, self._seeds.count
        names = [name for name in types.nodes if name in self._features]
        sizes = {n: int(share * holding.owned(n)) for n in names}
        most, seed = max(_LEAST_FOLLOWED, 4 * max(sizes.values(), default=0)), derive(self._seed)
        some = self._seeds.read(shuffled(0, min(count, most), count, seed)).ids
        times = count / max(len(some) * self._steps, 1)
        roots = {
            n: Demand(ids % max(types.nodes[n]["count"], 1), np.full(len(ids), times))
            for n, ids in self._roots(some, seed).nodes.items()
        }
        wanted = demand(self._sampler, roots, most, seed) if names else {}
        for name in names:
            far = ~self._router.is_here[types.owners(name, wanted[name].ids)]
            self._features[name].keep(
                Demand(*(own[far] for own in wanted[name])).highest(sizes[name]).ids
            )

    @property
    def bytes_sent(self) -> int:
        """What this rank has sent to other ranks for batches."""
        return self._world.bytes_sent

    def __len__(self) -> int:
        return self._steps

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's random draws. Otherwise each pass is one epoch later."""
        self._next, self._within = self._next if self._next[0] == epoch else (epoch, 0), None

    def _plan(self) -> dict[str, Any]:
        """What decides the seeds of each step. It is the same on all ranks."""
        ranks = self._world.size
        return {"steps": self._steps, "ranks": ranks, "seed": self._seed, "shuffle": self._shuffle}

    def state_dict(self) -> dict[str, Any]:
        """Say where the loader is. One rank's state serves all."""
        epoch, step = self._within or self._next
        return {"epoch": epoch, "step": step, **self._plan()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on after the last batch that had been handed out."""
        changed = [key for key, value in self._plan().items() if state[key] != value]
        if changed and state["step"]:
            raise InputError(
                f"This state is from within an epoch of a loader with {changed[0]}="
                f"{state[changed[0]]}, and this one has {self._plan()[changed[0]]}. Use the same, "
                f"or start that epoch again with set_epoch({state['epoch']})."
            )
        self._next, self._within = (state["epoch"], state["step"]), None

    def __iter__(self) -> Iterator[Batch]:
        if self._world.is_too_early:
            warnings.warn(
                "This loader was made before the process group, so every rank has all its seeds. "
                "Make it afterwards; under Lightning, in train_dataloader().",
                stacklevel=2,
            )
        epoch, first = self._within = self._next
        self._next, steps = (epoch + 1, 0), range(first, self._steps)
        make = functools.partial(self._batch, derive(self._seed, epoch, self._world.rank))
        batches = self._prefetcher.map(make, steps) if self._prefetcher else map(make, steps)
        for done, batch in enumerate(batches, first + 1):
            self._within = (epoch, done) if done < self._steps else None
            yield batch if self._device.type == "cpu" else batch.to(self._device)
        self._within = None

    def _batch(self, epoch_seed: int, step: int) -> Batch:
        """A rank spreads its seeds evenly over the steps that the busiest rank needs."""
        count, types, seed = self._seeds.count, self._types, derive(epoch_seed, step)
        start, stop = (-(-end * count // self._steps) for end in (step, step + 1))
        shuffles = self._shuffle
        numbers = shuffled(start, stop, count, epoch_seed) if shuffles else np.arange(start, stop)
        roots = self._roots((seeds := self._seeds.read(numbers)).ids, seed)
        fields = roots.targets | self._of_seeds(seeds)
        if (given := self._seed_time) is not None:
            fields["seed_time"] = given[seeds.where] if given.ndim else given.repeat(len(numbers))
        times = fields.get("seed_time")
        sample = self._sampler.sample(roots.nodes, seed, roots.hidden, self._owns_roots, times)
        x, edge_attr = {}, {}
        for name, own in self._features.items():
            if name in sample.nodes:
                x[name] = own.decoded(self._rows(name, sample.nodes[name]))
            else:
                edge_attr[types.triple(name)] = own.decoded(own.of_edges(sample.places[name]))
        of_seeds: dict[str, Any] = {name: tensor(own) for name, own in fields.items()}
        return Batch(
            **structure_of(sample, types),
            **of_seeds,
            x_dict=x,
            edge_attr_dict=edge_attr,
            edge_time_dict={
                types.triple(name): tensor(own.as_stored(own.of_edges(sample.places[name])))
                for name, own in self._edge_times.items()
            },
            batch_size=len(numbers),
            seed_type=self._seed_type,
        )

    def _rows(self, name: str, ids: np.ndarray) -> np.ndarray:
        """A vertex that is in several subgraphs travels once."""
        if not (self._is_temporal and isinstance(self._router, RankRouter)):
            return self._features[name].of_vertices(ids)
        distinct, places = relabel(NONE, ids, self._types.nodes[name]["count"])
        return np.asarray(self._features[name].of_vertices(distinct)[places])


def _check_options(batch_size: int, cache: float, prefetch: int, dtype: object) -> None:
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}.")
    if not 0 <= cache < math.inf:
        raise InputError(f"cache must be a share of at least 0, such as 0.25, not {cache}.")
    if not isinstance(prefetch, int) or prefetch < 0:
        raise InputError(f"prefetch must be a count of at least 0, not {prefetch}.")
    if not (isinstance(dtype, torch.dtype) or dtype == STORED):
        raise InputError(f"dtype must be a torch dtype or 'stored', not {dtype!r}.")
