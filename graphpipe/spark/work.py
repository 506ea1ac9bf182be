"""The work folder, through which stages hand over their DataFrames."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from graphpipe.blocks.commits import uncommitted
from graphpipe.blocks.packed import chunk_rows
from graphpipe.format.ownership import FRAMES, clear_data, clear_work
from graphpipe.spark import versions
from graphpipe.spark.session import engine_of
from graphpipe.storage.location import Location

_ROWS_PER_TASK = 2_000_000
_WIDE_BATCH_ROWS = 256
_ROW_GROUP_BYTES = 48 * 2**20
_ROWS, _MEMBER = "rows", "member"

Measures = Mapping[str, Column]
"""Aggregates that give whole numbers."""


@dataclass(frozen=True)
class Frame:
    """A DataFrame that is saved in the work folder."""

    folder: Location
    rows: int
    schema: str
    """As DDL. Inferring it would cost a Spark job."""
    measures: dict[str, int] = field(default_factory=dict)


class Work:
    def __init__(self, spark: SparkSession, folder: Location, block_edges: int) -> None:
        self.spark, self.folder, self.chunk_rows = spark, folder, chunk_rows(2 * block_edges)
        self.block_edges, self.engine = block_edges, engine_of(spark)
        self.tasks = self.cores
        """Of a shuffle."""
        self._version = versions.parsed(spark.version)

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Never hide the job's own error.
                clear_work(self.folder)

    def fresh(self, name: str) -> Location:
        """Return an empty folder."""
        clear_data(folder := self.folder / FRAMES / name)
        return folder

    def remove(self, frame: Frame) -> None:
        clear_data(frame.folder)

    def write(self, name: str, rows: DataFrame, measures: Measures | None = None) -> Frame:
        """Save a DataFrame, which is the one way that lineage is cut. Measure it on the way."""
        return self._write_alike(name, [(rows, measures or {})])[0]

    def write_all(self, name: str, frames: Sequence[tuple[DataFrame, Measures]]) -> list[Frame]:
        """Save several, in one job for all that have the same columns."""
        groups: dict[str, list[int]] = {}
        for number, (rows, _) in enumerate(frames):
            groups.setdefault(_ddl(rows), []).append(number)
        written: dict[int, Frame] = {}
        for numbers in groups.values():
            alike = self._write_alike(f"{name}/{numbers[0]}", [frames[n] for n in numbers])
            written.update(zip(numbers, alike, strict=True))
        return [written[number] for number in range(len(frames))]

    def _write_alike(self, name: str, frames: Sequence[tuple[DataFrame, Measures]]) -> list[Frame]:
        folder, several = self.fresh(name), len(frames) > 1
        observations, members = [Observation() for _ in frames], []
        for number, (rows, measures) in enumerate(frames):
            named = [column.alias(key) for key, column in measures.items()]
            seen = rows.observe(observations[number], F.expr(f"count(1) AS {_ROWS}"), *named)
            members.append(seen.selectExpr("*", f"{number} AS {_MEMBER}") if several else seen)
        layout = {
            "parquet.enable.dictionary": False,
            "parquet.block.size": _ROW_GROUP_BYTES,
            **versions.parquet_options(self._version, self.chunk_rows),  # Steps read one at a time.
        }
        writer = union(members).write.mode("append").options(**layout)
        writer.partitionBy([_MEMBER] * several).parquet(folder.spark)
        for path in uncommitted(folder, folder.files()):
            (folder / path).remove()
        written, schema = [], _ddl(frames[0][0])
        for number, (_, measures) in enumerate(frames):
            found = {key: int(observations[number].get.get(key) or 0) for key in (_ROWS, *measures)}
            target = folder / f"{_MEMBER}={number}" if several else folder
            written.append(Frame(target, found.pop(_ROWS), schema, found))
        return written

    def read(self, frame: Frame) -> DataFrame:
        if not frame.rows:  # It may have no folder.
            return self.spark.range(0).select(
                F.expr(f"inline(CAST(array() AS ARRAY<STRUCT<{frame.schema}>>))")
            )
        reader = self.spark.read.schema(frame.schema).option("pathGlobFilter", "*.parquet")
        rows = reader.option("parquet.page.verify-checksum.enabled", True).parquet(
            frame.folder.spark
        )
        if "array<" in frame.schema:
            self._expect_arrays()
        return rows

    def size_shuffles(self, rows: int) -> None:
        """Give shuffles enough partitions for this many rows, in whole waves of tasks."""
        waves = max(1, -(-rows // (_ROWS_PER_TASK * self.cores)))
        self.tasks = waves * self.cores
        self.engine.tune("spark.sql.shuffle.partitions", self.tasks)

    def expect_rows_of(self, rows: DataFrame) -> None:
        if "array<" in _ddl(rows):
            self._expect_arrays()

    def _expect_arrays(self) -> None:
        """Parquet is read in batches of rows, and the usual 4,096 arrays can fill the heap."""
        self.engine.tune("spark.sql.parquet.columnarReaderBatchSize", _WIDE_BATCH_ROWS)
        for key, value in versions.settings_for_arrays(self._version).items():
            self.engine.tune(key, value)

    @property
    def cores(self) -> int:
        return self.engine.cores()


def _ddl(rows: DataFrame) -> str:
    return ", ".join(f"`{name}` {kind}" for name, kind in rows.dtypes)


def union(frames: Sequence[DataFrame]) -> DataFrame:
    """Join in halves: Spark analyses the whole plan so far at every union."""
    half = len(frames) // 2
    return union(frames[:half]).unionAll(union(frames[half:])) if half else frames[0]
