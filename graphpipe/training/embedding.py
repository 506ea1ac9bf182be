"""A learnt row for each vertex, which outlives the run's global ids."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from graphpipe.arrays.compiled import derive
from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.stored import NONE
from graphpipe.storage.location import Location
from graphpipe.training import saved_rows
from graphpipe.training.results import write_results
from graphpipe.training.stores.directory import global_ids_of
from graphpipe.training.stores.owned import Owners, Returned
from graphpipe.training.stores.router import RankRouter


class Embedding:
    """Each rank holds the rows of the vertices that it owns, in `weight`. Gradients are sparse.

    Making it, calling it, its backward pass, `save` and `load` are collectives. It is no
    `torch.nn.Module`, so that DDP leaves its rows alone: they differ from rank to rank.
    """

    def __init__(
        self,
        run: Run,
        width: int,
        node_type: str | None = None,
        *,
        std: float = 1.0,
        seed: int = 0,
        parts: Iterable[int] | None = None,
        device: torch.device | str = "cpu",
        group: Any = None,
    ) -> None:
        """Rows start normally distributed, and the same whatever the number of ranks."""
        if width < 1:
            raise InputError(f"width must be at least 1, not {width}.")
        self._run, self._name = run, files_of(run).types.node(node_type)
        self._holding = holding = Holding(files_of(run), parts, World(group))
        self._owners = Owners(holding, self._name)
        rows, kind = torch.empty(holding.owned(self._name), width), run.node_types.index(self._name)
        shares = rows.split([files.owned(self._name) for files in holding.files] or 1)
        for part, share in zip(holding.parts, shares, strict=False):
            generator = torch.Generator().manual_seed(derive(seed % 2**64, kind, part))
            share.normal_(0, std, generator=generator)
        self.weight = torch.nn.Parameter(rows.to(device))

    def parameters(self) -> Iterator[torch.nn.Parameter]:
        """Give these to `torch.optim.SparseAdam`, `Adagrad` or `SGD`."""
        yield self.weight

    def global_ids(self) -> torch.Tensor:
        """Return the vertex of each row of `weight`."""
        return tensor(self._holding.owned_ids(self._name))

    def __call__(self, global_ids: torch.Tensor) -> torch.Tensor:
        ids, device = self._holding.run.checked_ids(global_ids, self._name), self.weight.device
        distinct, places = relabel(NONE, ids, self._run.num_vertices(self._name))
        route, slots = self._owners.ask(distinct)
        lent = torch.nn.functional.embedding(slots.to(device), self.weight, sparse=True)
        rows = Returned.apply(lent, route, self._holding.world.size)
        found: torch.Tensor = rows.index_select(0, tensor(places).to(device))
        return found.reshape(*np.shape(global_ids), self.weight.shape[1])

    def save(self, table: str | os.PathLike[str]) -> None:
        """Write `id` and `embedding` as a Delta table, or as the next version of such a table."""
        world = self._holding.world
        world.together(lambda: saved_rows.check_replaceable(Location.parse(table)))
        columns = {saved_rows.COLUMN: self.weight}
        options = {"node_type": self._name, "mode": "overwrite", "group": world.group}
        write_results(self._run, table, self.global_ids(), columns, **options)

    def load(self, table: str | os.PathLike[str]) -> int:
        """Take the saved row of each vertex that has one. Return how many have none, in all."""
        holding, world, name = self._holding, self._holding.world, self._name
        folder, width = Location.parse(table), self.weight.shape[1]
        kind = holding.types.nodes[name]["id_type"]
        listed = world.together(lambda: [] if world.rank else saved_rows.files(folder, kind))
        files = world.gather(listed)[0][world.rank :: world.size]
        ids = global_ids_of(
            holding, name, world.together(lambda: saved_rows.ids(files, kind, width))
        )
        _, slots = self._owners.ask(ids[ids >= 0])
        found = world.gather((len(slots), len(slots.unique())))
        if any(count != distinct for count, distinct in found):
            raise InputError(f"{folder} has several rows for one id. Keep one of them.")
        batches, router, done = saved_rows.rows(files, width), RankRouter(holding), 0
        while router.most(len(ids) - done):
            rows = world.together(lambda: next(batches, np.zeros((0, width), np.float32)))
            own, done = ids[done : done + len(rows)], done + len(rows)
            route, slots = self._owners.ask(own[own >= 0])
            self.weight.data[slots] = route.there(tensor(rows[own >= 0])).to(self.weight)
        return self._run.num_vertices(name) - sum(count for count, _ in found)
