"""Match the rows of today's vertex table to the vertices of an earlier run.

Both go to *buckets* by a hash of the id. On the way the rows are converted as the run's were, so
that wide features pass through Spark once, and not through its shuffle.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import HERE, Block, Blocks, Listed, Received, Sent, Summed, send
from graphpipe.blocks.records import joined, regrouped
from graphpipe.blocks.runner import scoped
from graphpipe.errors import InputError
from graphpipe.format.attributes import LABEL, SPLIT, Attributes
from graphpipe.settings.models import RefreshSettings
from graphpipe.spark.executors import Batches
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame, Work
from graphpipe.stages.degrees.columns import HAS_ROW, LISTED
from graphpipe.stages.inputs.columns import examples
from graphpipe.stages.refresh.renewing import screened
from graphpipe.stages.shards.nodes import GLOBAL_ID, IdRanges, NodeRows
from graphpipe.storage.location import Location

ODD, _BUCKET = "odd", "bucket"
_KINDS = {
    "vertices": "true",
    "repeated": f"{LISTED} > 1",
    "lost": f"{LISTED} = 0 AND {HAS_ROW}",
    "rowless": f"{LISTED} = 0 AND NOT {HAS_ROW}",
}
_ID_ROWS = 2**19


@dataclass(frozen=True)
class Match:
    vertices: Frame
    """The run's `id`, `global_id` and `has_row`, and how often each is `listed` today.

    Its measures count each of `_KINDS`, and the rows whose id is `unknown` or `null`.
    """
    stored: Attributes | None = None
    sent: Blocks[Received[NodeRows]] | None = None
    """These two are there if the rows were as expected, and are on their way to the writers."""
    known: Frame | None = None
    """Otherwise, the table's rows without the unknown ones, if there are such."""

    def count(self, kind: str) -> int:
        return self.vertices.measures.get(kind, 0)

    def ids(self, work: Work, kind: str) -> DataFrame:
        return work.read(self.vertices).where(_KINDS[kind]).select("id")


class Matched(NamedTuple):
    mark: np.ndarray
    """Of a vertex, `has_row`. Of a row, whether it is `odd`."""
    columns: dict[str, np.ndarray]
    id: pa.Array


@scoped
def match_vertices(
    runner: SparkRunner,
    name: str,
    vertices: DataFrame,
    rows: DataFrame,
    expected: Attributes | None,
    id_ranges: IdRanges,
) -> Match:
    """`vertices` has `id`, `global_id` and `has_row`. `rows` has `odd` beside the attributes."""
    buckets, stored = max(int(id_ranges.first[-1]), runner.work.cores), expected or Attributes()

    def bucket() -> Column:
        return F.pmod(F.xxhash64("id"), F.lit(buckets)).alias(_BUCKET)

    first = functools.partial(_send_vertices, buckets)
    known, counts = runner.ingest(vertices.select("*", bucket()), first, Matched, buckets)
    folder, kind = runner.work.fresh(f"matched/{name}/vertices"), dict(vertices.dtypes)["id"]
    schema = f"id {kind}, {GLOBAL_ID} long, {HAS_ROW} boolean, {LISTED} long"
    if not counts:
        return Match(Frame(folder, 0, schema))
    step = functools.partial(_send_rows, buckets, stored, id_ranges.rows[0])
    given, nulls = runner.ingest(
        rows.select(*(["*"] if expected else ["id", ODD]), bucket()), step, Matched, buckets
    )
    sent, found, classes = runner.run(
        _join, HERE, known.each, given.each, folder, stored, id_ranges
    )
    frame = Frame(folder, found["vertices"], schema, {**found, "null": sum(nulls)})
    faults = [ODD, "repeated", "lost", "rowless"]
    if (
        not expected
        or any(map(found.get, faults))
        or not all(found[f"in {n}"] for n in stored.splits)
    ):
        return Match(frame)
    if (label := stored.label) and label.classes is None and label.num_classes is not None:
        stored = dataclasses.replace(
            stored, label=dataclasses.replace(label, num_classes=max(classes))
        )
    return Match(frame, stored, sent)


def _ids(batch: pa.RecordBatch) -> pa.Array:
    return batch["id"] if batch["id"].type == pa.int64() else batch["id"].cast(pa.large_string())


def _flags(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return np.asarray(batch[name].to_numpy(zero_copy_only=False))


def _sent(buckets: int, group: list[pa.RecordBatch], rows: list[Matched]) -> Sent[Matched]:
    to = np.concatenate([batch[_BUCKET].to_numpy() for batch in group])
    return send(to, buckets, joined(rows))


def _send_vertices(buckets: int, batches: Batches) -> Iterator[tuple[Sent[Matched], None]]:
    for group in regrouped(batches, _ID_ROWS):
        rows = [
            Matched(_flags(b, HAS_ROW), {GLOBAL_ID: b[GLOBAL_ID].to_numpy()}, _ids(b))
            for b in group
        ]
        yield _sent(buckets, group, rows), None


def _send_rows(
    buckets: int, expected: Attributes, most: int, batches: Batches
) -> Iterator[tuple[Sent[Matched], int]]:
    """Also count the null ids."""
    for given in regrouped(batches, most):
        nulls, rows = sum(batch["id"].null_count for batch in given), []
        group = [batch.filter(batch["id"].is_valid()) for batch in given] if nulls else given
        for batch in group:
            columns, odd = screened(expected, batch)
            rows.append(Matched(odd | _flags(batch, ODD), columns, _ids(batch)))
        yield _sent(buckets, group, rows), nulls


def _join(
    block: Block,
    vertices: Received[Matched],
    given: Received[Matched],
    folder: Location,
    stored: Attributes,
    id_ranges: IdRanges,
) -> tuple[Sent[NodeRows], Summed[Counter[str]], Listed[int]]:
    """Also return the counts, and the number of classes. Unknown rows are never all held."""
    has_row, columns, ids = vertices.rows()
    index, counts = pd.Index(ids.to_numpy(zero_copy_only=False)), Counter[str]()
    listed = np.zeros(len(ids), np.int64)
    values = {v.column: np.zeros((len(ids), *v.shape), v.dtype) for v in stored.values}
    values |= {SPLIT: np.zeros(len(ids), np.int8)} if stored.splits else {}
    for rows in given.batches():
        places = index.get_indexer(rows.id.to_numpy(zero_copy_only=False))
        is_known = places >= 0
        counts.update({"unknown": int((~is_known).sum()), ODD: int(rows.mark[is_known].sum())})
        np.add.at(listed, places[is_known], 1)
        for name, column in values.items():
            column[places[is_known]] = rows.columns[name][is_known]
    table = {"id": ids, GLOBAL_ID: columns[GLOBAL_ID], HAS_ROW: has_row, LISTED: listed}
    parquet.write(folder / f"{block.number}.parquet", pa.table(table))
    kinds = {"vertices": listed >= 0, "repeated": listed > 1}
    kinds |= {"lost": (listed == 0) & has_row, "rowless": (listed == 0) & ~has_row}
    kinds |= {f"in {name}": values[SPLIT] == code for code, name in enumerate(stored.splits)}
    counts.update({kind: int(holds.sum()) for kind, holds in kinds.items()})
    is_class = stored.label and stored.label.num_classes is not None
    classes = int(values[LABEL].max(initial=-1)) + 1 if is_class else 0
    return id_ranges.send(0, NodeRows(columns[GLOBAL_ID], values)), Summed(counts), Listed(classes)


def check_match(
    work: Work, match: Match, table: str, run_id: str, settings: RefreshSettings
) -> None:
    def refuse(kind: str, fault: str, remedy: str) -> None:
        if count := match.count(kind):
            such_as = examples(match.ids(work, kind).orderBy("id"))
            raise InputError(
                f"{table} has {fault.format(f'{count:,}')}, such as {such_as}. {remedy}"
            )

    if match.count("null"):
        raise InputError(
            f"{table} has rows with a null id. Remove them, or filter them out with this node "
            "type's `where`."
        )
    refuse("repeated", "{} ids more than once", "Keep one row for each.")
    lacking = f"no row for {{}} vertices of the run {run_id}"
    if 0 < match.count("vertices") == match.count("lost") + match.count("rowless"):
        raise InputError(f"{table} has none of the vertices of the run {run_id}. Check its ids.")
    if settings.lost_vertices == "refuse":
        refuse("lost", lacking, "Restore them, or pass --lost-vertices keep for their old values.")
    if settings.unknown_vertices != "add":
        refuse("rowless", lacking, "Add them, or pass --unknown-vertices add and --fill-value.")
