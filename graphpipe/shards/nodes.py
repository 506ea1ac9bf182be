"""Write what each part knows of its owned vertices: ids, hubs, degrees and attributes."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import offsets_of, runs
from graphpipe.format.attributes import SPLIT, TRAIN, Attributes, codes
from graphpipe.format.layout import NodePaths, part_name
from graphpipe.format.manifest import FileRecords
from graphpipe.shards.files import PartWriter
from graphpipe.storage.location import Location

RESULT_SCHEMA = "part int, written string"
Written = tuple[FileRecords, list[int]]
"""A part's files, and its numbers of hubs and of training vertices."""


@dataclass(frozen=True)
class NodeFiles:
    """The files of one node type, and the columns that fill them."""

    folder: Location
    name: str
    id_type: str
    owned: np.ndarray
    degrees: dict[str, str]
    """The column of each degree file."""
    attributes: Attributes

    def write_parts(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Write whole parts from rows sorted by global id, and yield `RESULT_SCHEMA`."""
        for part, slices in itertools.groupby(_by_part(batches), key=lambda pair: pair[0]):
            written = self.write_part(part, (batch for _, batch in slices))
            row = {"part": pa.array([part], pa.int32()), "written": [json.dumps(written)]}
            yield pa.record_batch(row)

    def write_part(self, part: int, batches: Iterable[pa.RecordBatch]) -> Written:
        writer, count = PartWriter(self.folder / part_name(part)), self.owned[part]
        paths, first, counts = NodePaths(self.name), 0, [0, 0]
        with contextlib.ExitStack() as stack:
            kind = pa.type_for_alias(self.id_type)
            ids = stack.enter_context(writer.ids(paths.ids, kind))
            hubs = stack.enter_context(writer.array(paths.hubs))
            attributes = stack.enter_context(writer.attributes(paths, self.attributes, count))
            degrees = [
                (column, stack.enter_context(writer.array(file, length=count)))
                for file, column in self.degrees.items()
            ]
            for batch in batches:
                ids(batch["id"])
                attributes(self.attributes.to_numpy(batch), len(batch))
                is_hub = batch["is_hub"].to_numpy(zero_copy_only=False)
                hubs(first + np.flatnonzero(is_hub))
                for column, append in degrees:
                    append(batch[column].to_numpy())
                first += len(batch)
                counts[0] += int(is_hub.sum())
                if TRAIN in self.attributes.splits:
                    counts[1] += int((codes(batch[SPLIT], [TRAIN]) == 0).sum())
            if first != count:
                raise RuntimeError(f"Part {part} got {first} {self.name} vertices, not {count}")
        return writer.records, counts


def _by_part(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        parts, lengths = runs(batch["part"].to_numpy())
        for part, start, length in zip(parts, offsets_of(lengths), lengths, strict=False):
            yield int(part), batch.slice(start, length)
