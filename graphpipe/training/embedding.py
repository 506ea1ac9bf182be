"""A learnt row for each vertex, which outlives the run's global ids."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.optim import Optimizer

from graphpipe.arrays.compiled import derive
from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.stored import NONE
from graphpipe.storage.location import Location
from graphpipe.training import optimizers
from graphpipe.training.fetch.directory import global_ids_of
from graphpipe.training.fetch.router import RankRouter
from graphpipe.training.linear import LinearMap
from graphpipe.training.results import table_of, write_rows
from graphpipe.training.saved_rows import COLUMN, NODE_TYPE, OPTIMIZER, RUN, STATE, Saved


class Embedding:
    """Each rank holds the rows of the vertices that it owns, in `weight`. Gradients are sparse.

    Calling it, its backward pass, `save` and `load` are collectives. It is no `torch.nn.Module`,
    so that DDP leaves its rows alone: they differ from rank to rank. One that is made before the
    process group joins that when it is next used, and `weight` then keeps just this rank's rows.
    """

    def __init__(
        self,
        run: Run,
        width: int,
        node_type: str | None = None,
        *,
        std: float = 1.0,
        seed: int = 0,
        half: bool = False,
        parts: Iterable[int] | None = None,
        device: torch.device | str = "cpu",
        group: Any = None,
    ) -> None:
        """Rows start normally distributed, and the same whatever the number of ranks.

        With `half`, rows and their gradients travel as bfloat16. `weight` keeps its precision.
        """
        if width < 1:
            raise InputError(f"width must be at least 1, not {width}.")
        self._run, self._name = run, files_of(run).types.node(node_type)
        self._world, self._given = World(group), None if parts is None else list(parts)
        self._start = width, std, seed % 2**64, torch.device(device)
        self._half = half
        self._weight: torch.nn.Parameter | None = None
        self._router: RankRouter | None = None
        if self._world.has_group:
            self._joined()

    @property
    def weight(self) -> torch.nn.Parameter:
        """Made when it is first needed, so that no rank holds all rows if it can be helped."""
        self._follow_the_group()
        if self._weight is None:
            (width, std, seed, device), parts = self._start, self._parts()
            sizes = [files_of(self._run).part(part).owned(self._name) for part in parts]
            rows, kind = torch.empty(sum(sizes), width), self._run.node_types.index(self._name)
            for part, share in zip(parts, rows.split(sizes or 1), strict=False):
                generator = torch.Generator().manual_seed(derive(seed, kind, part))
                share.normal_(0, std, generator=generator)
            self._weight = torch.nn.Parameter(rows.to(device))
        return self._weight

    def _follow_the_group(self) -> None:
        if self._world.is_too_early:
            before, self._world, self._router = self._owned(), World(), None
            if self._weight is not None:
                optimizers.keep_rows(self._weight, tensor(np.searchsorted(before, self._owned())))

    def _parts(self) -> list[int]:
        return self._world.parts(self._run.num_parts, self._given)

    def _owned(self) -> np.ndarray:
        offsets = files_of(self._run).types.offsets(self._name)
        return np.concatenate([NONE, *(np.arange(*offsets[p : p + 2]) for p in self._parts())])

    def _joined(self) -> RankRouter:
        """A collective. Rows on the CPU travel on connections of their own.

        Their backward pass runs on another thread than that of a GPU, where DDP uses the group.
        """
        is_on_cpu = self.weight.is_cpu
        if self._router is None:
            self._router = RankRouter(Holding(files_of(self._run), self._given, self._world))
        if is_on_cpu:
            self._world.set_apart()
        return self._router

    def parameters(self) -> Iterator[torch.nn.Parameter]:
        """Give these to `torch.optim.SparseAdam`, `Adagrad` or `SGD`."""
        yield self.weight

    def global_ids(self) -> torch.Tensor:
        """Return the vertex of each row of `weight`."""
        self._follow_the_group()
        return tensor(self._owned())

    def __call__(self, global_ids: torch.Tensor) -> torch.Tensor:
        router, weight, ranks = self._joined(), self.weight, self._world.size
        ids = files_of(self._run).checked_ids(global_ids, self._name)
        distinct, places = relabel(NONE, ids, self._run.num_vertices(self._name))
        route, slots = router.to_rows(self._name, distinct)
        lent = torch.nn.functional.embedding(slots.to(weight.device), weight, sparse=True)
        sent, kept = torch.bfloat16 if self._half else weight.dtype, weight.dtype

        def to_owners(gradient: torch.Tensor) -> torch.Tensor:
            """The sources that one target sums or averages have equal gradients."""
            return route.there_once(gradient.to(sent)).to(kept) / ranks  # A mean, as in DDP.

        rows = LinearMap.apply(lent, lambda own: route.back(own.to(sent)).to(kept), to_owners)
        found: torch.Tensor = rows.index_select(0, tensor(places).to(weight.device))
        return found.reshape(*np.shape(global_ids), weight.shape[1])

    def save(self, table: str | os.PathLike[str], *, optimizer: Optimizer | None = None) -> None:
        """Write the rows, and the `optimizer`'s state for them, as a new version of a Delta table.

        Rows that the table has for vertices outside this run stay in it, if they are as wide.
        """
        world, weight = self._joined().holding.world, self.weight
        folder, name = Location.parse(table), self._name
        saved = self._share_of(folder, None, replacing=True)
        state = world.together(lambda: optimizers.state_of(optimizer, weight) if optimizer else {})
        matrices = {
            STATE + k: value for k, value in state.items() if isinstance(value, torch.Tensor)
        }
        same: dict[str, object] = {NODE_TYPE: name, RUN: self._run.run_id}
        if optimizer:
            same[OPTIMIZER] = type(optimizer).__name__
            same |= {
                STATE + key: value for key, value in state.items() if STATE + key not in matrices
            }
        columns = {COLUMN: weight, **matrices}
        rows = world.together(lambda: table_of(self._run, name, self.global_ids(), columns))
        for key, value in same.items():
            kind = pa.large_string() if isinstance(value, str) else None
            rows = rows.append_column(key, pa.repeat(pa.scalar(value, kind), len(rows)))
        if saved and saved.width == weight.shape[1]:
            is_away = self._global_ids_in(saved) < 0
            away = world.together(lambda: saved.rows_like(rows, is_away, same))
            rows = pa.concat_tables([rows, *away])
        write_rows(world, folder, rows, "overwrite")

    def is_saved(self, table: str | os.PathLike[str]) -> bool:
        """A collective. Say if there is a table to `load`, as there is not on the first night."""
        self._joined()
        return self._share_of(Location.parse(table), None) is not None

    def load(
        self,
        table: str | os.PathLike[str],
        *,
        optimizer: Optimizer | None = None,
        version: int | None = None,
    ) -> int:
        """Take the saved row of each vertex that has one. Return how many have none, in all.

        The `optimizer` takes the state that was saved with them. `version` is the table's.
        """
        router, folder = self._joined(), Location.parse(table)
        world, weight = self._world, self.weight
        if not (saved := self._share_of(folder, version)):
            raise InputError(f"There is no Delta table at {folder}. Name one that save() wrote.")
        if saved.width not in (None, width := weight.shape[1]):
            raise InputError(
                f"{folder} has rows of width {saved.width}, and this embedding {width}."
            )
        if optimizer:
            world.together(lambda: _check_optimizer(saved, optimizer, weight))
        ids = self._global_ids_in(saved)
        _, slots = router.to_rows(self._name, ids[ids >= 0])
        found = world.gather((len(slots), len(slots.unique())))
        if any(count != distinct for count, distinct in found):
            raise InputError(f"{folder} has several rows for one id. Keep one of them.")

        targets = {COLUMN: weight.data}
        if optimizer:
            state = {key.removeprefix(STATE): saved.first[key] for key in saved.state}
            restored = optimizers.restore(optimizer, weight, state)
            targets |= {STATE + key: value for key, value in restored.items()}
        batches, done = saved.matrices([*targets], width), 0
        nothing = np.zeros((0, len(targets), width), np.float32)
        while router.most(len(ids) - done):
            rows = world.together(lambda: next(batches, nothing))
            chunk_ids, done = ids[done : done + len(rows)], done + len(rows)
            route, slots = router.to_rows(self._name, chunk_ids[chunk_ids >= 0])
            arrived = route.there(tensor(rows[chunk_ids >= 0])).to(weight)
            for target, values in zip(targets.values(), arrived.unbind(1), strict=True):
                target[slots] = values
        return self._run.num_vertices(self._name) - sum(count for count, _ in found)

    def _share_of(
        self, folder: Location, version: int | None, replacing: bool = False
    ) -> Saved | None:
        """A collective. Return this rank's files of a table, if that exists."""

        def find() -> Saved | None:
            if saved := Saved.find(folder, version):
                if replacing:
                    saved.check_replaceable()
                saved.check_is_of(
                    self._name, files_of(self._run).types.nodes[self._name]["id_type"]
                )
            return saved

        world = self._world
        saved = world.gather(world.together(lambda: None if world.rank else find()))[0]
        return saved and saved.share(world.rank, world.size)

    def _global_ids_in(self, saved: Saved) -> np.ndarray:
        kind = files_of(self._run).types.id_type(self._name)
        ids = self._world.together(lambda: saved.ids(kind))
        return global_ids_of(self._joined().holding, self._name, ids)


def _check_optimizer(saved: Saved, optimizer: Optimizer, weight: torch.Tensor) -> None:
    optimizers.check_holds(optimizer, weight)
    if (theirs := saved.first.get(OPTIMIZER)) != type(optimizer).__name__:
        raise InputError(
            f"{saved.folder} has the state of {theirs or 'no optimiser'}, and not of "
            f"{type(optimizer).__name__}. Leave out optimizer=, so that it starts anew."
        )
