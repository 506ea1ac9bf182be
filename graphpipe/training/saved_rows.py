"""The Delta table that an `Embedding` is saved to, read a little at a time.

Beside `id` and `embedding` it has the `node_type`, and the `run_id` under which each row was saved.
With an optimiser it has that one's class in `optimizer`, and its state in `optimizer_<key>`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.errors import InputError
from graphpipe.format.layout import has_commit
from graphpipe.storage.delta_tables import DataFile, snapshot
from graphpipe.storage.location import Location

COLUMN, NODE_TYPE, RUN, OPTIMIZER = "embedding", "node_type", "run_id", "optimizer"
STATE = f"{OPTIMIZER}_"
_NUMBERS = 2**22
"""In one batch."""


class Saved(NamedTuple):
    folder: Location
    schema: pa.Schema
    files: list[DataFile]
    first: dict[str, object]
    """A row, for what is the same in all. It is empty if the table is."""

    @classmethod
    def find(cls, folder: Location, version: int | None = None) -> "Saved | None":
        if not has_commit(folder):
            return None
        schema, files = snapshot(folder, version)
        rows = (
            row for file in files for batch in file.batches(schema, 1) for row in batch.to_pylist()
        )
        return cls(folder, schema, files, next(rows, {}))

    @property
    def width(self) -> int | None:
        return len(row) if isinstance(row := self.first.get(COLUMN), list) else None

    @property
    def state(self) -> list[str]:
        """The columns of an optimiser's."""
        return [name for name in self.schema.names if name.startswith(STATE)]

    def check_replaceable(self) -> None:
        others = set(self.schema.names) - {NODE_TYPE, RUN, OPTIMIZER, *self.state}
        if others != {"id", COLUMN}:
            raise InputError(
                f"{self.folder} is another table than a saved embedding. Choose a new folder."
            )

    def check_is_of(self, node_type: str, id_type: str) -> None:
        """A table of 0.2.0, or of your own, may not say whose rows it has."""
        folder, schema = self.folder, self.schema
        if not (
            {"id", COLUMN} <= set(schema.names) and pa.types.is_list(schema.field(COLUMN).type)
        ):
            raise InputError(f"{folder} needs the columns id and {COLUMN}, which is an array.")
        if (theirs := self.first.get(NODE_TYPE, node_type)) != node_type:
            raise InputError(
                f"{folder} has rows of the node type {theirs}, and this embedding is of "
                f"{node_type}. Give each node type a table of its own."
            )
        if pa.types.is_integer(kind := schema.field("id").type) != (id_type != "string"):
            raise InputError(f"The ids of {folder} are {kind}, and this node type's are {id_type}.")

    def share(self, rank: int, ranks: int) -> "Saved":
        return self._replace(files=self.files[rank::ranks])

    def batches(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """Every pass gives the rows in the same order."""
        for file in self.files:
            yield from filter(len, file.batches(schema, _NUMBERS // (self.width or 1) + 1))

    def ids(self, kind: pa.DataType) -> pa.ChunkedArray:
        chunks = [c for batch in self.batches(pa.schema({"id": kind})) for c in batch["id"].chunks]
        if any(chunk.null_count for chunk in chunks):
            raise InputError(f"id is null in some rows of {self.folder}. Delete those.")
        return pa.chunked_array(chunks, kind)

    def matrices(self, columns: list[str], width: int) -> Iterator[np.ndarray]:
        """Yield batches of the shape (rows, columns, width)."""
        for batch in self.batches(pa.schema(dict.fromkeys(columns, pa.list_(pa.float32())))):
            yield np.stack([self.matrix(batch, name, width) for name in columns], 1)

    def matrix(self, batch: pa.Table, name: str, width: int) -> np.ndarray:
        lists = batch[name].combine_chunks()
        if lists.null_count:
            raise InputError(f"{name} is null in some rows of {self.folder}. Delete those.")
        if other := set(pc.unique(pc.list_value_length(lists)).to_pylist()) - {width}:
            raise InputError(
                f"{self.folder} has rows of width {min(other)}, and this embedding {width}."
            )
        return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)

    def rows_like(
        self, like: pa.Table, chosen: np.ndarray, first: dict[str, object]
    ) -> list[pa.Table]:
        """Return the `chosen` rows, to be written beside those `like` these.

        They keep their optimiser's rows of state if it is of the same class, and else start anew.
        """
        is_same = self.first.get(OPTIMIZER) == first.get(OPTIMIZER)
        lists = [column.name for column in like.schema if pa.types.is_fixed_size_list(column.type)]
        kept = [name for name in lists if name == COLUMN or (is_same and name in self.state)]
        read = {name: pa.list_(like.schema.field(name).type.value_type) for name in kept}
        read |= {name: like.schema.field(name).type for name in ("id", RUN)}
        found, done = [], 0
        for batch in self.batches(pa.schema(read)) if chosen.any() else ():
            rows, done = batch.filter(chosen[done : done + len(batch)]), done + len(batch)
            columns = []
            for field in like.schema:
                if field.name in read:
                    columns.append(rows[field.name].cast(field.type))
                else:
                    value = (
                        [0.0] * field.type.list_size if field.name in lists else first[field.name]
                    )
                    columns.append(pa.repeat(pa.scalar(value, field.type), len(rows)))
            found.append(pa.table(columns, schema=like.schema))
        return found
