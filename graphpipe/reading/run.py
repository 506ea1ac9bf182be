"""A complete run."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.errors import InputError
from graphpipe.reading.arrays import saturated, tensor
from graphpipe.reading.part import Part
from graphpipe.reading.run_files import RunFiles
from graphpipe.reading.visibility import Visibility
from graphpipe.storage.location import Location, cache_folder

if TYPE_CHECKING:
    import torch

    from graphpipe.format.manifest import Manifest

_NARROW_BYTES = 2**31 - 1
"""The most that one of Arrow's plain `string` arrays holds."""


def files_of(run: Run) -> RunFiles:
    return run._files


class Run:
    """Only the manifest is read at first. Get a run from `graphpipe.open`."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        run_id: str | None = None,
        cache: str | os.PathLike[str] | None = None,
        verify: bool = False,
    ) -> None:
        folder = Location.parse(cache) if cache else cache_folder() / "shards"
        if not folder.is_local:
            raise InputError(f"The cache must be a folder on this machine, not {folder}.")
        self._files = RunFiles(Location.parse(output), run_id, folder, verify)
        self._types = self._files.types
        self.manifest: Manifest = self._files.manifest

    def __repr__(self) -> str:
        return f"<graphpipe run {self.run_id} in {self._files.output}: {self.num_parts} parts>"

    @property
    def run_id(self) -> str:
        return str(self.manifest["run_id"])

    @property
    def num_parts(self) -> int:
        return int(self.manifest["parts"])

    @property
    def node_types(self) -> list[str]:
        return list(self._types.nodes)

    @property
    def edge_types(self) -> list[tuple[str, str, str]]:
        return [self._types.triple(name) for name in self._types.edges]

    def num_vertices(self, node_type: str | None = None) -> int:
        return int(self._types.offsets(node_type)[-1])

    def num_features(self, node_type: str | None = None) -> int:
        """Return the width of `x`."""
        forms = self._types.nodes[self._types.node(node_type)]["features"].values()
        return sum(math.prod(form["shape"]) for form in forms)

    def num_categories(self, node_type: str | None = None) -> list[int]:
        """Return how many codes each column of `batch.categories()` has."""
        return [*self._types.categories(self._types.node(node_type)).values()]

    def num_classes(self, node_type: str | None = None) -> int:
        label = self._types.nodes[name := self._types.node(node_type)]["label"]
        if not label or label["num_classes"] is None:
            raise InputError(f"The node type {name} has no label of integers or strings.")
        return label["num_classes"]

    def part(self, number: int) -> Part:
        return Part(self._files.part(int(number)))

    @functools.cached_property
    def degree_tensor(self) -> Any:
        """The out-degrees: `degrees()`, read on first use and kept."""
        return self.degrees()

    def degrees(
        self,
        *,
        side: str = "out",
        by: str = "edge_type",
        dtype: torch.dtype | None = None,
        held_out: Iterable[str] | None = None,
    ) -> Any:
        """Return degrees by global id, from every part's files. It never communicates.

        A plain graph gives one tensor. Any other gives a dict by edge type, or with
        `by="node_type"` one of each node type's totals. A `dtype` below int64 saturates.
        Edges that are `held_out` do not count: by default, those of all splits but `train`.
        """
        parts, degrees = self._files.all_parts(), {}
        visible = Visibility.of(self._types.edges, held_out)
        for key, (node_type, names) in self._types.degree_groups(side, by).items():
            counts = np.concatenate([files.degrees(node_type, names, side) for files in parts])
            for files, name in itertools.product(parts, names):
                np.subtract.at(counts, visible.held_ends(files, name, side), 1)
            degrees[key] = saturated(tensor(counts), dtype)
        return next(iter(degrees.values())) if self._types.is_plain else degrees

    def all_reduce_degrees(
        self,
        parts: Iterable[int] | None = None,
        *,
        side: str = "out",
        by: str = "edge_type",
        dtype: torch.dtype | None = None,
        group: Any = None,
        held_out: Iterable[str] | None = None,
    ) -> Any:
        """Return what `degrees` does, reading only this rank's `parts`. All ranks must call it."""
        from graphpipe.reading.degrees import all_reduce_run_degrees
        from graphpipe.reading.world import Holding, World

        world, visible = World(group, required=True), Visibility.of(self._types.edges, held_out)
        holding = Holding(self._files, parts, world, exclusive=False)
        return all_reduce_run_degrees(holding, visible, side, by, dtype)

    def user_ids(self, global_ids: Any, node_type: str | None = None) -> pa.Array:
        """Return the user's id for each global id. Reads only the parts that own them."""
        name = self._types.node(node_type)
        wanted = self._files.checked_ids(global_ids, name)
        owners = self._types.owners(name, wanted)
        found = [pa.array([], self._types.id_type(name))]
        for files in map(self._files.part, np.unique(owners).tolist()):
            part_ids = files.ids(name).cast(found[0].type)
            found += part_ids.take(wanted[owners == files.number] - files.first(name)).chunks
        ids = pa.concat_arrays(found).take(np.argsort(np.argsort(owners, kind="stable")))
        return ids.cast(self._types.nodes[name]["id_type"]) if ids.nbytes < _NARROW_BYTES else ids

    def global_ids(self, user_ids: Any, node_type: str | None = None) -> torch.Tensor:
        """Return the global id for each of the user's ids. Scans one part at a time."""
        name = self._types.node(node_type)
        wanted = _typed_ids(user_ids, self._types.nodes[name]["id_type"]).cast(
            self._types.id_type(name)
        )
        result = np.full(len(wanted), -1)
        for files in self._files.all_parts():
            part_ids = files.ids(name).cast(wanted.type)
            local = pc.index_in(wanted, value_set=part_ids).fill_null(-1).to_numpy()
            result[local >= 0] = local[local >= 0].astype(np.int64) + files.first(name)
        if len(unknown := np.flatnonzero(result < 0)):
            shown = wanted.take(unknown[:5]).to_pylist()
            raise InputError(
                f"{len(unknown):,} ids are not {name} vertices of this run, such as {shown}."
            )
        return tensor(result)

    def owners(self, global_ids: Any, node_type: str | None = None) -> torch.Tensor:
        """Return the part that owns each global id."""
        name = self._types.node(node_type)
        return tensor(self._types.owners(name, self._files.checked_ids(global_ids, name)))


def _typed_ids(ids: Any, id_type: str) -> pa.Array:
    values = pa.array(ids.cpu().numpy() if hasattr(ids, "cpu") else ids)
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    if len(values) and not (is_text if id_type == "string" else pa.types.is_integer(values.type)):
        raise InputError(f"This node type's ids are {id_type}, and those given are {values.type}.")
    return values
