"""Run a trained model over every vertex, one layer at a time, with all in-edges."""

import functools
import itertools
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import torch

from graphpipe.arrays.ops import run_starts, sort_order
from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName, Types
from graphpipe.reading.visibility import LATEST, Visibility
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.sampler import Roots, Sample, Sampler
from graphpipe.sampling.stored import NONE
from graphpipe.training.fetch.features import Features, features_by_type
from graphpipe.training.fetch.router import RankRouter, check_owned
from graphpipe.training.layerwise.adjacency import no_beta_warning
from graphpipe.training.layerwise.spilling import Spill
from graphpipe.training.loaders import conditions
from graphpipe.training.loaders.batch import Batch, Triple, fields_of

Rows = torch.Tensor | Mapping[str, torch.Tensor]
"""On a typed graph, by node type."""
Fetch = Callable[[np.ndarray], torch.Tensor]
_WINDOW = 2**16


@dataclass
class LayerBatch(Batch):
    """Seeds of one node type, with all their in-edges. `x` is what the layer before gave."""

    in_degree_dict: dict[Triple, torch.Tensor] = field(default_factory=dict)
    """Of each vertex in the whole graph, for the edge types within the seeds' type."""

    @property
    def in_degree(self) -> Any:
        return self._only(self.in_degree_dict)

    def adj_t(self, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Return the edges as a sparse matrix of seeds by sources. It makes no row per edge.

        Every entry is 1, and none stands twice: each repeat of an edge has a source of its own.
        """
        kind = tuple(edge_type.split("__")) if isinstance(edge_type, str) else edge_type
        kind = kind or self._only({edge_type: edge_type for edge_type in self.edge_index_dict})
        columns, rows = self.edge_index_dict[kind]  # type: ignore[index]
        shape = self.batch_size * (kind[2] == self.seed_type), len(self.n_id_dict[kind[0]])
        bounds = torch.searchsorted(rows, torch.arange(shape[0] + 1, device=rows.device))
        dtype = self.x_dict[kind[0]].dtype if kind[0] in self.x_dict else None
        ones = torch.ones(len(rows), dtype=dtype, device=rows.device)
        with no_beta_warning():
            return torch.sparse_csr_tensor(bounds, columns, ones, shape, check_invariants=False)


@torch.no_grad()
def infer(
    run: Run,
    layers: Sequence[Callable[[LayerBatch], Rows]],
    x: Rows | None = None,
    *,
    batch_edges: int = 4096,
    folder: str | os.PathLike[str] | None = None,
    parts: Iterable[int] | None = None,
    held_out: Iterable[str] | None = None,
    time: int | date | np.datetime64 | None = None,
    device: torch.device | str = "cpu",
    group: Any = None,
) -> tuple[Any, Any]:
    """Return this rank's global ids, and the last layer's rows for them. All ranks must call it.

    A layer takes a batch, and returns rows that begin with its seeds'. The first gets the
    features, or `x`, which has a row per owned vertex. Each layer's rows go to a temporary file
    in `folder`, and are mapped from there. On a typed graph, all rows and ids are dicts by type.
    With a `time`, a vertex sees only the edges and the neighbours from before it.
    """
    if batch_edges < 1 or not layers:
        raise InputError("Give at least one layer, and a batch_edges of at least 1.")
    holding = Holding(files_of(run), parts, World(group))
    types, world, router = holding.types, holding.world, RankRouter(holding)
    visible, moment = Visibility.of(types.edges, held_out), None
    if time is not None:
        conditions.check_has_times(types, "time=")
        times, are_numbers = conditions.checked_times(types, time, None)
        if are_numbers:
            conditions.check_unit(holding, times)
        visible, moment = visible.until(LATEST) if held_out is None else visible, int(times)
    batches = _Batches(router, visible, batch_edges, folder, moment)
    given = x if isinstance(x, Mapping) else {} if x is None else {types.node(None): x}
    for name, rows in given.items():
        world.together(functools.partial(check_owned, holding, types.node(name), "x", rows))
    inputs = batches.stored(without=given)
    for number, layer in enumerate(layers):
        inputs |= {n: functools.partial(router.fetch, n, rows) for n, rows in given.items()}
        outputs = {}
        for name in types.nodes:
            spill = Spill(folder)
            for batch in batches.around(name, inputs):
                if batch.batch_size:
                    _keep(spill, layer(batch.to(device)), batch, number)
            forms = {form for form in world.gather(spill.form) if form}
            if forms:
                outputs[name] = world.together(
                    functools.partial(spill.mapped, min(forms, key=str), holding.owned(name))
                )
        inputs, given = {}, outputs
    ids = {name: tensor(holding.owned_ids(name)) for name in given}
    if types.is_plain and given:
        return ids[types.node(None)], given[types.node(None)]
    return ids, given


def _keep(spill: Spill, result: Rows, batch: Batch, number: int) -> None:
    """A type that the layer leaves out has no rows from then on, as in PyG's `HeteroConv`."""
    rows = result.get(str(batch.seed_type)) if isinstance(result, Mapping) else result
    if rows is not None:
        if len(rows) < batch.batch_size:
            raise InputError(
                f"Layer {number} gave {len(rows):,} rows for a batch of {batch.batch_size:,} seeds."
            )
        spill.append(rows[: batch.batch_size])


def _without_repeats(sample: Sample, types: Types) -> Sample:
    """Give each repeat of an edge a copy of its source.

    cuSPARSE refuses a matrix with more entries than cells. One entry with the count as its value
    would do for a sum, but a mean goes by the number of entries, and a maximum would be scaled.
    """
    for name, (sources, targets) in sample.edges.items():
        ids = sample.nodes[src := types.columns(name)]
        order = sort_order(targets, sources)
        repeats = order[~run_starts(targets[order], sources[order])]
        sample.nodes[src] = np.append(ids, ids[sources[repeats]])
        sample.node_counts[src][-1] += len(repeats)
        sources[repeats] = len(ids) + np.arange(len(repeats))
    return sample


class _Batches:
    def __init__(
        self,
        router: RankRouter,
        visible: Visibility,
        most: int,
        folder: str | os.PathLike[str] | None,
        time: int | None,
    ) -> None:
        self._router, self._holding, self._types = router, router.holding, router.types
        self._most, self._folder, self._time = most, folder, time
        self._sampler = Sampler(self._router, [-1], visible, by_time=time is not None)
        self._stored: dict[str, Fetch] = {}
        self._edge_features = features_by_type(self._router, EdgePaths)
        self._holding.world.together(self._check_edges)

    def _check_edges(self) -> None:
        for files, name in itertools.product(self._holding.files, self._types.edges):
            files.path(EdgePaths(name).indices)
        for features in self._edge_features.values():
            features.check_whole(self._holding.files)

    def stored(self, without: Container[str]) -> dict[str, Fetch]:
        """Return what fetches the features of each node type that has any."""
        holding, found = self._holding, self._stored
        for name, features in features_by_type(self._router, NodePaths).items():
            if name not in without:
                holding.world.together(functools.partial(features.check_whole, holding.files))
                found[name] = functools.partial(self._at_the_time, features, name)
        return dict(found)

    def _at_the_time(self, features: Features, name: str, ids: np.ndarray) -> torch.Tensor:
        x = features.of_vertices(name, ids)
        if self._time is not None and features.ages:
            features.take_ages_to(x, torch.tensor([self._time]))
        return x

    def _seeds(self, name: str) -> Iterator[np.ndarray]:
        """Each has about `most` vertices and edges, or is one vertex with more."""
        inward = [rows for rows in self._sampler.rows.values() if rows.node_type == name]
        for files in self._holding.files:
            for start in range(0, files.owned(name), _WINDOW):
                ids = files.first(name) + np.arange(start, min(start + _WINDOW, files.owned(name)))
                sizes = sum((rows.lengths(ids, owned=True) for rows in inward), np.ones_like(ids))
                ends = np.cumsum(sizes)
                cuts = (np.diff((ends - 1) // self._most) > 0) | (sizes[:-1] > self._most)
                yield from np.split(ids, np.flatnonzero(cuts) + 1)

    def _gathered(self, fetch: Fetch, ids: np.ndarray, longest: int) -> torch.Tensor:
        """The rows around a large hub go through a file."""
        if longest <= 2 * (step := self._most):
            return fetch(ids)
        spill = Spill(self._folder)
        for start in range(0, longest, step):
            spill.append(fetch(ids[start : start + step]))
        assert spill.form
        return spill.mapped(spill.form, len(ids))

    def around(self, name: str, inputs: Mapping[str, Fetch]) -> Iterator[LayerBatch]:
        """Every step is a collective, so a rank that has finished gets empty batches."""
        types = self._types
        for seeds in itertools.chain(self._seeds(name), itertools.repeat(NONE)):
            times = None if self._time is None else np.array([self._time])
            (sample,) = self._sampler.sample([Roots({name: seeds}, 0, times=times)], owned=True)
            sample.subgraphs.clear()  # All are in the same.
            sample = _without_repeats(sample, types)
            if not (longest := self._router.most(max(map(len, sample.nodes.values())))):
                return
            yield LayerBatch(
                **fields_of([sample], types, self._edge_features)[0],
                x_dict={
                    n: self._gathered(values, sample.nodes[n], longest)
                    for n, values in inputs.items()
                },
                in_degree_dict={
                    types.triple(n): tensor(rows.lengths(sample.nodes[name], time=self._time))
                    for n, rows in self._sampler.rows.items()
                    if rows.node_type == rows.neighbor_type == name
                },
                batch_size=len(seeds),
                seed_type=name,
                category_columns={
                    n: [*types.categories(n)] for n in inputs if inputs[n] is self._stored.get(n)
                },
            )
