"""What all loaders share: options, epochs, and as many steps on every rank."""

import functools
import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch

from graphpipe.arrays.compiled import derive
from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.visibility import LATEST, Visibility
from graphpipe.reading.world import Holding, World, is_initialized
from graphpipe.sampling.columns import Column
from graphpipe.sampling.demand import Demand, demand
from graphpipe.sampling.memory import places_of
from graphpipe.sampling.numbering import shuffled
from graphpipe.sampling.routing import Router
from graphpipe.sampling.sampler import Roots, Sampler, by_edge_type
from graphpipe.sampling.stored import NONE
from graphpipe.training.fetch.features import features_by_type
from graphpipe.training.fetch.router import RankRouter
from graphpipe.training.loaders import conditions
from graphpipe.training.loaders.allowance import allowance, exceed_memory, keep_freed_memory
from graphpipe.training.loaders.batch import Batch, bytes_of, fields_of
from graphpipe.training.loaders.options import Options
from graphpipe.training.loaders.prefetching import Made, Prefetcher
from graphpipe.training.loaders.seeds import IDS, EvenShare, Fields, HeldSeeds, Seeds

_LEAST_FOLLOWED = 2**16
"""Vertices in each hop, when a cache is chosen."""
_PAIRS_AT_ONCE = 2**16


class Loader(ABC):
    """One that is made before the process group joins that when it is next used."""

    _seed_type: str | tuple[str, str, str]
    _negatives = _pool = 0
    _merges_leaves = False

    def __init__(self, run: Run, seeds: str | torch.Tensor | None, options: Options) -> None:
        self._run, self._types = files_of(run), files_of(run).types
        self._world, self._seed = World(options.group), options.seed % 2**64
        self._options = options._replace(group=None, held_out=None)  # These may not pickle.
        self._next: tuple[int, int] = 0, 0
        self._within: tuple[int, int] | None = None
        """These two are an epoch and a step: where the next pass starts, and where this one is."""
        self._resumed: Mapping[str, Any] | None = None
        """A state from within an epoch, until it has been checked."""
        self._fanouts, temporal = by_edge_type(self._types, options.fanouts), options.temporal
        self._way = conditions.way_of(self._types, options.sampler, temporal, options.weight)
        self._is_temporal, self._steps, self._is_ready = temporal is not None, 0, False
        self._for_training = self._visible = Visibility.of(self._types.edges, options.held_out)
        """The first picks seeds and counts degrees. The second has the edges that are drawn."""
        if temporal and options.held_out is None:  # Each seed's time stands for the periods.
            self._visible = self._visible.until(LATEST)
        self._seed_time: np.ndarray | None = None
        self._has_numbers = False
        self._world.together(lambda: self._take(seeds, options.seed_time))
        self._was_early = not self._world.has_group
        if self._world.has_group or not (options.asks or options.parts is not None):
            self._join()  # Otherwise this process may have only the parts of a rank to come.

    def _take(self, seeds: str | torch.Tensor | None, seed_time: Any) -> None:
        is_stored = seeds is None or isinstance(seeds, str)
        self._split = seeds if isinstance(seeds, str) else None
        self._split_file = None if self._split is None else self._file_of(self._split)
        self._given = None if is_stored else self._checked(seeds)
        if (seed_time is None) == (is_needed := self._is_temporal and not self._has_own_times()):
            raise InputError(
                "These seeds have no time of their own. Give seed_time=."
                if is_needed
                else "seed_time= needs temporal=, and seeds that have no time of their own."
            )
        count = None if self._given is None else len(self._given)
        if is_needed:
            self._seed_time, self._has_numbers = conditions.checked_times(
                self._types, seed_time, count
            )

    def _ready(self) -> None:
        if not self._is_ready or self._world.is_too_early:
            self._world, self._within = World(), None
            self._join()
        if state := self._resumed:
            self._resumed = None
            if changed := [key for key, value in self._plan().items() if state[key] != value]:
                self._next = state["epoch"], 0
                raise InputError(
                    f"This state is from within an epoch of a loader with {changed[0]}="
                    f"{state[changed[0]]}, and this one has {self._plan()[changed[0]]}. Use the "
                    f"same, or start that epoch again with set_epoch({state['epoch']})."
                )

    def _join(self) -> None:
        """A collective. Share the seeds out, and make all that depends on this rank's parts."""
        world, types, options = self._world, self._types, self._options
        self._is_ready, holding = False, Holding(self._run, options.parts, world)
        if (weight := options.weight) is not None:
            world.together(lambda: conditions.check_weights(holding, weight))
        if self._is_temporal and any(world.gather(self._has_numbers)):
            times = self._seed_time if self._has_numbers else None
            conditions.check_unit(holding, NONE if times is None else times)
        asks = options.asks and world.size > 1
        self._router = RankRouter(holding) if asks else Router(types, self._run.all_parts())
        self._router.is_on_disk = exceed_memory(world, self._router.parts.values())
        self._share_seeds(holding)
        self._sampler = Sampler(
            self._router, self._fanouts, self._visible, self._way, self._is_temporal, weight
        )
        self._features = features_by_type(self._router, NodePaths, options.dtype)
        self._edge_features = features_by_type(self._router, EdgePaths, options.dtype)
        self._edge_times = {
            name: Column(self._router, EdgePaths(name).time)
            for name, entry in types.edges.items()
            if self._is_temporal and "time" in entry
        }
        self._node_times = {
            name: Column(self._router, NodePaths(name).time)
            for name, entry in types.nodes.items()
            if self._is_temporal and "time" in entry
        }
        self._categories = {name: [*types.categories(name)] for name in self._features}
        self._prepare(world)
        self._allowance = allowance(world)
        keep_freed_memory()
        if asks and any(world.gather(options.cache)):
            self._fill_cache(holding, options.cache)
        ahead = min(world.gather(options.prefetch))
        self._prefetcher = Prefetcher(ahead, world if asks else None) if ahead else None
        world.bytes_sent, self._is_ready = 0, True

    def _share_seeds(self, holding: Holding) -> None:
        """Stored seeds are evened out. So is a tensor that all ranks gave before they joined."""
        world, given = self._world, self._given
        fields = {IDS: NONE if given is None else given}
        if self._seed_time is not None and self._seed_time.ndim:
            fields["seed_time"] = self._seed_time
        fields["input_id"] = np.arange(len(fields[IDS]))
        digest = given is not None and self._was_early and _digest(fields)
        if len(set(world.gather(digest))) == 1 and digest and world.size > 1:
            by_owner = np.argsort(fields[IDS].T[-1] if fields[IDS].ndim > 1 else fields[IDS])
            fields = HeldSeeds(fields).read(np.array_split(by_owner, world.size)[world.rank])
        fields |= self._of_given(fields[IDS])
        listed = self._listed(holding) if given is None else fields
        held = world.together(lambda: HeldSeeds(listed) if listed else self._stored(holding))
        counts, are_stored = zip(*world.gather((held.count, given is None)), strict=True)
        moves = all(are_stored) and max(counts) - min(counts) > 1
        self._seeds: Seeds = EvenShare(held, list(counts), world) if moves else held
        most = -(-sum(counts) // world.size) if moves else max(counts)
        least = sum(counts) // world.size if moves else min(counts)
        size = self._options.batch_size
        self._steps = least // size if self._options.drop_last else -(-most // size)
        pairs = self._options.batch_size * (1 + self._negatives) + self._pool
        self._stride = min(world.gather(-(-_PAIRS_AT_ONCE // pairs)))
        self._ahead: tuple[tuple[int, int], Fields] | None = None
        self._owns_roots = all(are_stored) and not moves and isinstance(self._seed_type, str)
        """On every rank."""

    @abstractmethod
    def _file_of(self, split: str) -> str: ...

    @abstractmethod
    def _checked(self, seeds: Any) -> np.ndarray: ...

    @abstractmethod
    def _stored(self, holding: Holding) -> Seeds:
        """Return the seeds in this rank's parts, with their `y` and `seed_time`."""

    def _listed(self, holding: Holding) -> Fields | None:
        """A collective. Return the seeds in this rank's parts, if the run does not store them."""
        return None

    def _of_given(self, ids: np.ndarray) -> Fields:
        """A collective. Return what the run stores about seeds that were given."""
        return {}

    def _drawn(self, fields: Fields, batches: np.ndarray, seed: int) -> Fields:
        """A collective. Return what else each seed starts from. `batches` numbers each one's."""
        return {}

    @abstractmethod
    def _roots(self, seeds: Fields) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return `seeds` and `hidden` for `Sampler.sample`. Leave a batch's fields in `seeds`."""

    def _prepare(self, world: World) -> None:  # noqa: B027
        """Make whatever else needs the router."""

    def _has_own_times(self) -> bool:
        return False

    def _keys(self, ids: np.ndarray, node_type: str, seeds: int) -> np.ndarray:
        """Put each into its subgraph, if there are such. `ids` are one or more runs of `seeds`."""
        if not self._is_temporal:
            return ids
        return ids + np.arange(len(ids)) % max(seeds, 1) * self._types.nodes[node_type]["count"]

    def _fill_cache(self, holding: Holding, share: float) -> None:
        """Each node type keeps as many rows of other ranks as this share of the rank's own."""
        types, count = self._types, self._seeds.count
        own = sum(holding.owned(n) * features.row_bytes for n, features in self._features.items())
        share = min(share, self._allowance / max(own, 1))
        sizes = {name: int(share * holding.owned(name)) for name in self._features}
        most, seed = max(_LEAST_FOLLOWED, 4 * max(sizes.values(), default=0)), derive(self._seed)
        some = self._seeds.read(shuffled(0, min(count, most), count, seed))
        some |= self._drawn(some, np.arange(len(some[IDS])) // self._options.batch_size, seed)
        times = count / max(len(some[IDS]) * self._steps, 1)
        roots = {
            n: Demand(ids % max(types.nodes[n]["count"], 1), np.full(len(ids), times))
            for n, ids in self._roots(some)[0].items()
        }
        wanted = demand(self._sampler, roots, most, seed) if sizes else {}
        for name, features in self._features.items():
            is_far = ~self._router.is_here[types.owners(name, wanted[name].ids)]
            far = Demand(*(values[is_far] for values in wanted[name]))
            features.keep(name, far.highest(sizes[name]).ids)

    @property
    def bytes_sent(self) -> int:
        """What this rank has sent to other ranks for batches."""
        return self._world.bytes_sent

    def __len__(self) -> int:
        self._ready()
        return self._steps

    @property
    def sampler(self) -> Self:
        """Lightning calls `set_epoch` only on this."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's random draws. Otherwise each pass is one epoch later."""
        if self._next[0] != epoch:
            self._next, self._resumed = (epoch, 0), None
        self._within = None

    def _plan(self) -> dict[str, Any]:
        """What decides the seeds of each step. It is the same on all ranks."""
        ranks, shuffle = self._world.size, self._options.shuffle
        return {"steps": self._steps, "ranks": ranks, "seed": self._seed, "shuffle": shuffle}

    def state_dict(self) -> dict[str, Any]:
        """Say where the loader is. One rank's state serves all."""
        epoch, step = self._within or self._next
        return dict(self._resumed or {"epoch": epoch, "step": step, **self._plan()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on after the last batch that had been handed out."""
        self._next, self._within = (state["epoch"], state["step"]), None
        self._resumed = dict(state) if state["step"] else None
        if self._resumed and (is_initialized() or state["ranks"] == 1):
            self._ready()

    def __iter__(self) -> Iterator[Batch]:
        self._ready()
        epoch, first = self._within = self._next
        self._next, steps = (epoch + 1, 0), range(first, self._steps)
        if self._prefetcher:
            batches = self._prefetcher.map(functools.partial(self._made_ahead, epoch), steps)
        else:
            batches = (self._batches(epoch, [step])[0] for step in steps)
        for done, batch in enumerate(batches, first + 1):
            self._within = (epoch, done) if done < self._steps else None
            yield batch if self._options.device.type == "cpu" else batch.to(self._options.device)
        self._within = None

    def _seeds_of(self, epoch: int, epoch_seed: int, step: int) -> Fields:
        """A rank spreads its seeds evenly over the steps.

        Those of several steps are read together, so that their negatives share round trips.
        """
        count, first = self._seeds.count, step - step % self._stride
        steps = first, step, step + 1, (last := min(first + self._stride, self._steps))
        used = self._steps * self._options.batch_size if self._options.drop_last else count
        low, start, stop, high = (-(-step * used // self._steps) for step in steps)
        if not self._ahead or self._ahead[0] != (epoch, first):
            shuffles = self._options.shuffle
            numbers = shuffled(low, high, count, epoch_seed) if shuffles else np.arange(low, high)
            fields = self._seeds.read(numbers)
            sizes = np.diff([-(-step * used // self._steps) for step in range(first, last + 1)])
            batches = epoch * self._steps + np.arange(first, last).repeat(sizes)
            fields |= self._drawn(fields, batches, derive(epoch_seed, first))
            self._ahead = (epoch, first), fields
        return {key: rows[start - low : stop - low].copy() for key, rows in self._ahead[1].items()}

    def _made_ahead(self, epoch: int, steps: range) -> Made[Batch]:
        batches = self._batches(epoch, steps)
        allowed = self._allowance // max(1, *map(bytes_of, batches))
        return batches, -self._router.most(-allowed)

    def _batches(self, epoch: int, steps: Iterable[int]) -> list[Batch]:
        types, roots, of_seeds = self._types, [], list[dict[str, Any]]()
        epoch_seed = derive(self._seed, epoch, self._world.rank)
        for step in steps:
            fields = self._seeds_of(epoch, epoch_seed, step)
            size = len(fields[IDS])
            seeds, hidden = self._roots(fields)
            if (given := self._seed_time) is not None and not given.ndim:
                fields["seed_time"] = given.repeat(size)
            roots.append(Roots(seeds, derive(epoch_seed, step), hidden, fields.get("seed_time")))
            of_seeds.append({n: tensor(rows) for n, rows in fields.items()} | {"batch_size": size})
        samples = self._sampler.sample(roots, self._owns_roots)
        merges = self._merges_leaves and isinstance(self._router, RankRouter)
        x = {
            name: features.with_merged_leaves(name, samples)
            if merges and features.row_bytes
            else features.of_batches(name, [sample.nodes[name] for sample in samples])
            for name, features in self._features.items()
        }
        times = {
            types.triple(name): column.at_each([sample.places[name] for sample in samples])
            for name, column in self._edge_times.items()
        }
        births = {
            name: column.at_each([places_of(types.offsets(name), s.nodes[name]) for s in samples])
            for name, column in self._node_times.items()
        }
        batches = [
            Batch(
                **sampled,
                **of_seeds[number],
                x_dict={name: rows[number] for name, rows in x.items()},
                edge_time_dict={kind: tensor(rows[number]) for kind, rows in times.items()},
                node_time_dict={name: tensor(rows[number]) for name, rows in births.items()},
                seed_type=self._seed_type,
                category_columns=self._categories,
            )
            for number, sampled in enumerate(fields_of(samples, types, self._edge_features))
        ]
        for batch, (name, features) in itertools.product(batches, self._features.items()):
            if batch.seed_time is not None and features.ages:
                features.take_ages_to(batch.x_dict[name], batch.seed_time[batch.batch_dict[name]])
        return batches


def _digest(fields: Fields) -> bytes:
    return hashlib.sha256(b"".join(values.tobytes() for values in fields.values())).digest()
