"""Run steps on Spark's executors. Each is one job over files, so there is no lineage."""

import functools
import gc
import itertools
import math
import operator
import pickle
import sys
import uuid
import zipimport
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from graphpipe.blocks.exchange import Blocks, Stored
from graphpipe.blocks.results import Writer, store_of
from graphpipe.blocks.runner import Runner, T
from graphpipe.blocks.tasks import Report, Task, task_count
from graphpipe.spark.executors import Batches, on_executors
from graphpipe.spark.work import Work
from graphpipe.storage.location import Location

_FLAT_REDUCE_TASKS = 64
_PICKLED = "pickled binary"

Ingest = Callable[[Batches], Iterator[tuple[Stored[Blocks[T]], Any]]]
"""Turns a task's rows into any number of results, each with a small note."""


class SparkRunner(Runner):
    def __init__(self, work: Work) -> None:
        super().__init__(work.folder)
        self.work = work
        self.on_driver = False
        """Set for a graph so small that starting a job would take longer than any step."""

    def _execute(self, task: Task) -> Report:
        if self.on_driver:
            return super()._execute(task)
        tasks = task_count(task.blocks, self.work.cores, self.work.block_edges)
        job = functools.partial(_run, task, tasks)
        reports = on_executors(self.work.spark.range(0, tasks, 1, tasks), job, _PICKLED)
        if tasks > _FLAT_REDUCE_TASKS:
            reports = on_executors(reports.repartition(math.isqrt(tasks)), _add_up, _PICKLED)
        total: Report = functools.reduce(operator.add, _collected(reports))
        return total

    def ingest(
        self, rows: DataFrame, step: Ingest[T], kind: type, receivers: int | None = None
    ) -> tuple[Blocks[T], list[Any]]:
        """Bring a frame's rows into records of a `kind`. Also return each entry's note.

        Rows that are sent this way have no order, and can get no reply.
        """
        folder = self._new_folder()
        shares = _collected(
            on_executors(rows, functools.partial(_ingested, step, folder), _PICKLED)
        )
        store = store_of(folder, [written for written, _ in shares], receivers is not None)
        notes = [note for _, share in shares for note in share]
        return self._adopt(Blocks(kind, (store,), receivers)), notes


def _pickled(value: object) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.array([pickle.dumps(value)])], ["pickled"])


def _collected(rows: DataFrame) -> list[Any]:
    return [pickle.loads(row[0]) for row in rows.collect()]


def _values(batches: Batches) -> Iterator[Any]:
    return itertools.chain.from_iterable(batch[0].to_pylist() for batch in batches)


def _run(task: Task, tasks: int, batches: Batches) -> Batches:
    for number in _values(batches):
        first, stop = (n * task.blocks // tasks for n in (number, number + 1))
        yield _pickled(task(range(first, stop)))
    _tidy_worker()


def _add_up(batches: Batches) -> Batches:
    reports = map(pickle.loads, _values(batches))
    if (first := next(reports, None)) is not None:
        yield _pickled(sum(reports, first))


def _ingested(step: Ingest[Any], folder: Location, batches: Batches) -> Batches:
    writer, notes = Writer(folder, uuid.uuid4().hex), []  # A retry gets rows in another order.
    for out, note in step(batches):
        for entry in out.entries:
            writer.add(entry, 0)
            notes.append(note)
    yield _pickled((writer.close(), notes))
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
