"""The work folder, through which stages hand over."""

import contextlib
from collections.abc import Iterator

from py4j.protocol import Py4JJavaError
from pyspark.sql import Column, DataFrame, DataFrameReader, Observation, SparkSession
from pyspark.sql.types import StructType

from graphpipe.blocks.packed import chunk_rows
from graphpipe.errors import GraphpipeError, InputError
from graphpipe.ownership import clear_data, clear_work
from graphpipe.retries import is_misuse
from graphpipe.storage import Location

_ROWS_PER_TASK = 2_000_000
_WIDE_BATCH_ROWS = 256
_ROW_GROUP_BYTES = 48 * 2**20


class Work:
    def __init__(self, spark: SparkSession, folder: Location) -> None:
        self.spark, self.folder = spark, folder
        self._schemas: dict[str, StructType] = {}

    @contextlib.contextmanager
    def cleared(self) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Never hide the job's own error.
                clear_work(self.folder)

    def check_shared(self) -> None:
        """Fail early, and clearly, unless an executor can run our code and see the folder."""
        marker = self.folder / "marker"
        try:
            marker.write_text("", durable=False)
        except OSError as error:
            if not is_misuse(error):
                raise
            raise InputError(
                f"Cannot write to {self.folder.parent}: {error}. "
                "Choose another --output or --work-dir."
            ) from None
        try:
            seen = self.spark.sparkContext.parallelize([marker], 1).map(Location.exists).collect()
        except Py4JJavaError as error:
            if "ModuleNotFoundError" not in str(error):
                raise
            raise GraphpipeError(
                "Spark's Python workers cannot import graphpipe or its dependencies. Install it "
                "on the executors, and point PYSPARK_PYTHON at that environment."
            ) from None
        marker.remove()
        if not seen[0]:
            raise InputError(
                f"Executors cannot see {self.folder.parent}. Give --output and --work-dir on "
                "storage that the whole cluster shares."
            )

    def keep(self, name: str, frame: DataFrame, **measures: Column) -> dict[str, int]:
        """Write a frame, which is the one way that lineage is cut. Measure it on the way."""
        observation = Observation()
        if measures:
            frame = frame.observe(observation, *(c.alias(key) for key, c in measures.items()))
        layout = {
            "parquet.enable.dictionary": False,
            "parquet.block.size": _ROW_GROUP_BYTES,
            "parquet.block.row.count.limit": chunk_rows(),  # Steps read a row group at a time.
        }
        clear_data(self.folder / name)
        writer = frame.write.mode("append").options(**layout)
        writer.parquet((self.folder / name).spark, compression="lz4_raw")
        self._schemas[name] = frame.schema
        return {key: int(value or 0) for key, value in observation.get.items()} if measures else {}

    @property
    def reader(self) -> DataFrameReader:
        checked = self.spark.read.option("parquet.page.verify-checksum.enabled", True)
        return checked.option("pathGlobFilter", "*.parquet")

    def read(self, name: str) -> DataFrame:
        reader = self.reader
        if name in self._schemas:
            reader = reader.schema(self._schemas[name])
        frame = reader.parquet((self.folder / name).spark)
        self._schemas[name] = frame.schema  # Inferring it costs a Spark job.
        self.expect_rows_of(frame)
        return frame

    def size_shuffles(self, rows: int) -> None:
        """Give shuffles enough partitions for this many rows, in whole waves of tasks."""
        cores = self.spark.sparkContext.defaultParallelism
        waves = max(1, -(-rows // (_ROWS_PER_TASK * cores)))
        self.spark.conf.set("spark.sql.shuffle.partitions", waves * cores)

    def expect_rows_of(self, frame: DataFrame) -> None:
        """Parquet is read in batches of rows, and the usual 4,096 arrays can fill the heap."""
        if any(kind.startswith("array") for _, kind in frame.dtypes):
            self.spark.conf.set("spark.sql.parquet.columnarReaderBatchSize", _WIDE_BATCH_ROWS)

    @property
    def tasks(self) -> int:
        return int(self.spark.conf.get("spark.sql.shuffle.partitions") or 1)
