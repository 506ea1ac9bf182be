"""The work folder, through which stages hand over their DataFrames."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from graphpipe.blocks.chunks import Saved, save
from graphpipe.blocks.files import WorkFiles
from graphpipe.blocks.packed import chunk_rows
from graphpipe.format.ownership import FRAMES, clear_work
from graphpipe.spark import versions
from graphpipe.spark.executors import reduced, results
from graphpipe.spark.session import engine_of
from graphpipe.storage.location import Location

_ROWS_PER_TASK = 2_000_000
_WIDE_BATCH_ROWS = 256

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
    chunks: list[str] | None = None
    """If it was a DataFrame: its files, each of which fits a task. Failed tasks leave others."""
    sizes: dict[str, int] = field(default_factory=dict)
    nulls: dict[str, int] = field(default_factory=dict)
    """Then these two have each column's bytes and nulls."""

    @property
    def files(self) -> list[Location]:
        return [self.folder / name for name in self.chunks or []]


class Work:
    def __init__(self, spark: SparkSession, folder: Location, block_edges: int) -> None:
        self.spark, self.folder, self.chunk_rows = spark, folder, chunk_rows(2 * block_edges)
        self.block_edges, self.engine = block_edges, engine_of(spark)
        self.files = WorkFiles(folder, in_background=True)
        self.tasks = self.cores
        """Of a shuffle."""
        self._version = versions.parsed(spark.version)

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.files.settle()
            with contextlib.suppress(OSError):  # Never hide the job's own error.
                clear_work(self.folder)

    def fresh(self, name: str) -> Location:
        """Return an empty folder."""
        self.files.clear(folder := self.folder / FRAMES / name)
        return folder

    def remove(self, frame: Frame) -> None:
        self.files.delete(frame.files)

    def write(self, name: str, rows: DataFrame, measures: Measures | None = None) -> Frame:
        """Save a DataFrame, which is the one way that lineage is cut. Measure it on the way."""
        return self.write_all(name, [(rows, measures or {})])[0]

    def write_all(self, name: str, frames: Sequence[tuple[DataFrame, Measures]]) -> list[Frame]:
        """Save several in one job. Spark's own writer is slower, and renames each file."""
        if not frames:
            return []
        folder, observations, members = self.fresh(name), [Observation() for _ in frames], []
        for number, (rows, measures) in enumerate(frames):
            named = [column.alias(key) for key, column in measures.items()]
            seen = rows.observe(observations[number], *named) if named else rows
            members.append(reduced(seen, functools.partial(save, folder, number, self.chunk_rows)))
        with self.engine.named(f"saving {name}"):
            shares: list[Saved] = results(union(members))
        written = []
        for number, (rows, measures) in enumerate(frames):
            saved = [share for share in shares if share.frame == number]
            files = {file: known for share in saved for file, known in share.files.items()}
            self.files.new |= files
            written.append(
                Frame(
                    folder / str(number),
                    rows=sum(share.rows for share in saved),
                    schema=_ddl(rows),
                    measures={key: int(observations[number].get.get(key) or 0) for key in measures},
                    chunks=[file.name for file in files],
                    sizes=dict(sum((share.sizes for share in saved), Counter())),
                    nulls=dict(sum((share.nulls for share in saved), Counter())),
                )
            )
        return written

    def read(self, frame: Frame) -> DataFrame:
        if not frame.rows:  # It may have no folder.
            return self.spark.range(0).select(
                F.expr(f"inline(CAST(array() AS ARRAY<STRUCT<{frame.schema}>>))")
            )
        tasks = ",".join(sorted({name.partition("-")[0] for name in frame.chunks or []}))
        names = f"{{{tasks}}}-*.parquet" if tasks else "*.parquet"
        reader = self.spark.read.schema(frame.schema).option("pathGlobFilter", names)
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
