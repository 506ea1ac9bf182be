"""Run steps on Spark's executors. Each is one job over files, so there is no lineage."""

import functools
import gc
import json
import operator
import sys
import uuid
import zipimport
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from graphpipe.blocks.exchange import Blocks, Stored
from graphpipe.blocks.runner import Runner, T
from graphpipe.blocks.stores import FileStore, write_entry
from graphpipe.blocks.tasks import Report, Task
from graphpipe.storage.location import Location

_TASKS_PER_CORE = 2
_FLAT_REDUCE_TASKS = 64

Ingest = Callable[[Iterable[pa.RecordBatch]], Iterator[tuple[Stored[Blocks[T]], Any]]]
"""Turns a task's rows into any number of results, each with a small note of JSON values."""


class SparkRunner(Runner):
    def __init__(self, spark: SparkSession, folder: Location) -> None:
        super().__init__(folder)
        self._context = spark.sparkContext
        self.on_driver = False
        """Set for a graph so small that starting a job would take longer than any step."""

    def _execute(self, task: Task) -> Report:
        if self.on_driver:
            return super()._execute(task)
        tasks = min(task.blocks, _TASKS_PER_CORE * self._context.defaultParallelism)
        numbers = self._context.parallelize(range(task.blocks), tasks)
        reports = numbers.map(functools.partial(_in_worker, task))
        if tasks <= _FLAT_REDUCE_TASKS:
            return reports.reduce(operator.add)
        return reports.treeReduce(operator.add)

    def ingest(
        self, rows: DataFrame, step: Ingest[T], kind: type, receivers: int | None = None
    ) -> tuple[Blocks[T], list[Any]]:
        """Bring a frame's rows into records of a `kind`. Also return each entry's note."""
        assert self._folder
        folder = self._folder / uuid.uuid4().hex
        job = functools.partial(_ingested, step, folder)
        written = rows.mapInArrow(job, "name string, note string").collect()
        store = FileStore(folder, [row["name"] for row in written])
        return self._own(Blocks(kind, (store,), receivers)), [
            json.loads(r["note"]) for r in written
        ]


def _ingested(
    step: Ingest[Any], folder: Location, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for out, note in step(batches):
        for entry in out.entries:
            name = uuid.uuid4().hex  # Rows reach a retried task in another order.
            write_entry(folder, name, entry)
            yield pa.record_batch({"name": [name], "note": [json.dumps(note)]})
    _tidy_worker()


def _in_worker(task: Task, number: int) -> Report:
    try:
        return task(number)
    finally:
        _tidy_worker()


def _tidy_worker() -> None:
    """Save a reused Python worker about 0.4 s on its next task.

    Before each task Spark calls `importlib.invalidate_caches()`, which up to Python 3.12
    re-reads every zip file that has a cached importer. After each it collects garbage, which
    walks everything that numba and Arrow have imported unless that is frozen.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
    gc.collect()
    gc.freeze()
