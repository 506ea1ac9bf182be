"""A table of examples: a vertex, a time, and what is to be predicted for it then."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from graphpipe.errors import InputError
from graphpipe.format.attributes import MISSING_CLASS, codes, is_labelled
from graphpipe.format.layout import has_commit
from graphpipe.limits import MAX_CLASSES
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.world import Holding, World
from graphpipe.storage.delta_tables import snapshot
from graphpipe.storage.location import Location
from graphpipe.training.fetch.directory import UserIds, global_ids_of
from graphpipe.training.fetch.router import RankRoute, RankRouter
from graphpipe.training.loaders import conditions
from graphpipe.training.loaders.seeds import IDS, Fields
from graphpipe.training.results import refuse_repeats, with_columns, write_rows

_KINDS = {
    "id": (pa.types.is_integer, pa.types.is_string),
    "time": (pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer),
    "label": (
        *(pa.types.is_integer, pa.types.is_boolean, pa.types.is_string),
        *(pa.types.is_floating, pa.types.is_decimal),
    ),
    "split": (pa.types.is_string, pa.types.is_integer),
}


class Task:
    """Any number of rows may name a vertex. All ranks must make it together.

    `task["train"]`, or the task itself for all rows, serves as a `NeighborLoader`'s seeds. Give
    None for a column that the table lacks. Each rank holds a share of the rows.
    """

    def __init__(
        self,
        run: Run,
        table: str | os.PathLike[str],
        node_type: str | None = None,
        id: str = "id",
        time: str = "time",
        label: str | None = "label",
        split: str | None = "split",
        *,
        parts: list[int] | None = None,
        group: Any = None,
    ) -> None:
        self.run, self.node_type = run, files_of(run).types.node(node_type)
        self._folder, self._parts, self._world = Location.parse(table), parts, World(group)
        given = {"id": id, "time": time, "label": label, "split": split}
        found = self._world.together(lambda: None if self._world.rank else self._opened(given))
        self._columns, self._files = self._world.gather(found)[0] or ({}, [])
        self.classes: list[str] | None = None
        """The names of a string label's classes."""
        self.splits: list[str] = []
        self._read()

    def _opened(self, given: Mapping[str, str | None]) -> tuple[dict[str, pa.Field], list[Any]]:
        if not has_commit(folder := self._folder):
            raise InputError(f"There is no Delta table at {folder}.")
        (schema, files), columns = snapshot(folder), {}
        by_name = {field.name.lower(): field for field in schema}
        for role, name in ((role, name) for role, name in given.items() if name is not None):
            if (field := by_name.get(name.lower())) is None:
                raise InputError(
                    f"{folder} has no column {name!r}. Give {role}= one of "
                    f"{', '.join(schema.names)}."
                )
            if not any(fits(field.type) for fits in _KINDS[role]):
                raise InputError(
                    f"{name} of {folder} is {field.type}, which is no {role}. Cast it."
                )
            columns[role] = field
        id_type = files_of(self.run).types.nodes[self.node_type]["id_type"]
        if id_type != "string" and pa.types.is_string(columns["id"].type):
            raise InputError(f"The ids of {folder} are strings, and the run's are integers.")
        return columns, sorted(files, key=lambda file: file.location.path)

    def _own_rows(self) -> dict[str, pa.ChunkedArray]:
        """Each rank reads a run of the files, so that rows are numbered alike on any ranks."""
        world, count = self._world, len(self._files)
        schema = pa.schema({field.name: field.type for field in self._columns.values()})
        own = self._files[world.rank * count // world.size : (world.rank + 1) * count // world.size]
        rows = pa.concat_tables(
            [schema.empty_table(), *(b for f in own for b in f.batches(schema))]
        )
        found = {role: rows[field.name] for role, field in self._columns.items()}
        for role in ("id", "time"):
            if found[role].null_count:
                name = self._columns[role].name
                raise InputError(f"{name} is null in some rows of {self._folder}. Delete those.")
        return found

    def _read(self) -> None:
        world, types = self._world, files_of(self.run).types
        self._router = RankRouter(Holding(files_of(self.run), self._parts, world))
        rows = world.together(self._own_rows)
        ids = global_ids_of(
            self._router.holding, self.node_type, rows["id"].cast(types.id_type(self.node_type))
        )
        unknown = world.gather(rows["id"].filter(ids < 0)[:5].to_pylist())
        if shown := [value for of_rank in unknown for value in of_rank][:5]:
            raise InputError(
                f"{self._folder} has ids that are no {self.node_type} vertices of this run, such "
                f"as {shown}. Delete those rows, or list them in the job's vertex table."
            )
        times, self.has_numbers = conditions.checked_times(types, rows["time"].to_numpy(), len(ids))
        self._fields = {IDS: ids, "seed_time": times}
        if "label" in rows:
            self._fields["y"] = self._labels(rows["label"])
        if "split" in rows:
            self.splits = self._names(names := rows["split"].cast(pa.string()))
            self._split_codes = codes(names, self.splits)
        self._firsts = np.cumsum([0, *world.gather(len(ids))])
        self._fields["input_id"] = self._firsts[world.rank] + np.arange(len(ids))

    def _names(self, column: pa.ChunkedArray) -> list[str]:
        own = pc.unique(column).drop_null()[: MAX_CLASSES + 1].to_pylist()
        if len(names := set().union(*self._world.gather(own))) > MAX_CLASSES:
            raise InputError(f"{self._folder} has over {MAX_CLASSES:,} classes or splits.")
        return sorted(names)

    def _labels(self, column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_string(column.type):
            self.classes = self._names(column)
            return codes(column, self.classes).astype(np.int64)
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            return np.array(column.cast(pa.int64()).fill_null(MISSING_CLASS))
        return np.array(column.cast(pa.float64()).to_numpy(), np.float32)

    def _follow_the_group(self) -> None:
        if self._world.is_too_early:
            self._world = World()
            self._read()

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, split: str) -> "TaskRows":
        return TaskRows(self, choose(split, self.splits, f"split of {self._folder}"))

    def fields(self, split: str | None) -> Fields:
        """A collective. Return a loader's seeds, on the ranks that own their vertices."""
        self._follow_the_group()
        fields = self._fields
        if split is not None:
            is_in = self._split_codes == self.splits.index(split)
            fields = {name: values[is_in] for name, values in fields.items()}
            has = is_labelled(fields["y"]) if "y" in fields else np.zeros(0, bool)
            if all(np.sum(self._world.gather([int(has.sum()), int((~has).sum())]), axis=0)):
                raise InputError(
                    f"Some rows of the split {split} in {self._folder} have null, -1 or NaN "
                    "for a label. Delete them, or give them a split of their own to predict for."
                )
        route = self._router.to_owners(self.node_type, fields[IDS])
        return {name: route.delivered(values) for name, values in fields.items()}

    def write(
        self,
        table: str | os.PathLike[str],
        input_ids: torch.Tensor,
        columns: Mapping[str, Any],
        *,
        mode: str = "error",
    ) -> None:
        """Write a row for each of the `input_ids`, with its id and time. All ranks must call it.

        The `columns` and the `mode` are as for `write_results`.
        """
        self._follow_the_group()
        world, fields = self._world, self._fields
        numbers = world.together(lambda: self._checked(input_ids))
        refuse_repeats(world, numbers, "input ids", "row")
        route = RankRoute(world, np.searchsorted(self._firsts, numbers, side="right") - 1)
        asked = route.delivered(numbers) - self._firsts[world.rank]
        ids, times = (route.back(tensor(fields[n][asked])).numpy() for n in (IDS, "seed_time"))
        id_field, time_field = self._columns["id"], self._columns["time"]
        keys = {
            id_field.name: UserIds(self._router, self.node_type).of(ids).cast(id_field.type),
            time_field.name: pa.array(times if self.has_numbers else times.view("M8[us]")).cast(
                time_field.type
            ),
        }
        rows = world.together(lambda: with_columns(keys, columns, "input id"))
        write_rows(world, Location.parse(table), rows, mode)

    def _checked(self, input_ids: torch.Tensor) -> np.ndarray:
        numbers = torch.as_tensor(input_ids).cpu().numpy().ravel()
        if len(numbers) and not (
            numbers.dtype.kind in "iu" and 0 <= numbers.min() <= numbers.max() < len(self)
        ):
            raise InputError(f"Input ids are integers from 0 to {len(self) - 1:,}.")
        return numbers.astype(np.int64)


class TaskRows(NamedTuple):
    task: Task
    split: str | None
