"""One interface for running a step over blocks, and two runners with equal results."""

from __future__ import annotations

import functools
import gc
import operator
import sys
import types
import uuid
import zipimport
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from graphpipe.blocks.datasets import Dataset, FileDataset, MemoryDataset
from graphpipe.storage import Location

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

P = ParamSpec("P")
T = TypeVar("T")

_TASKS_PER_CORE = 2
_FLAT_REDUCE_TASKS = 64


class Runner(ABC):
    """Calls `step(block, ...)` for every block. Steps share nothing but datasets."""

    passes = 0
    """Passes over a level's edges so far, as the partitioner counts them."""

    @abstractmethod
    def dataset(self, writers: int) -> Dataset: ...

    @abstractmethod
    def run(
        self, step: Callable[Concatenate[int, P], T], blocks: int, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        """Return each block's result. Results must be small."""

    def keep(self, name: str, work: Callable[[], T], kind: type[T]) -> T:
        """Do a stretch of work, unless an attempt that crashed has left its result."""
        return work()

    def total(
        self, step: Callable[Concatenate[int, P], T], blocks: int, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return the sum of the blocks' results: integers, so that order does not matter."""
        return functools.reduce(operator.add, self.run(step, blocks, *args, **kwargs))


class InProcessRunner(Runner):
    def dataset(self, writers: int) -> Dataset:
        return MemoryDataset(writers)

    def run(
        self, step: Callable[Concatenate[int, P], T], blocks: int, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        return [step(block, *args, **kwargs) for block in range(blocks)]


class SparkRunner(Runner):
    """Each step is one Spark job over files in the work folder, so there is no lineage."""

    def __init__(
        self, context: SparkContext, folder: Location, keep: Callable[..., Any] | None = None
    ) -> None:
        self._context, self._folder, self._keep = context, folder, keep

    def keep(self, name: str, work: Callable[[], T], kind: type[T]) -> T:
        if self._keep is None:
            return work()
        result: T
        with_passes = types.GenericAlias(tuple, (kind, int))
        result, self.passes = self._keep(name, lambda: (work(), self.passes), with_passes)
        return result

    def dataset(self, writers: int) -> Dataset:
        return FileDataset(self._folder / uuid.uuid4().hex, range(writers))

    def run(
        self, step: Callable[Concatenate[int, P], T], blocks: int, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        return self._job(step, blocks, args, kwargs).collect() if blocks else []

    def total(
        self, step: Callable[Concatenate[int, P], T], blocks: int, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        job = self._job(step, blocks, args, kwargs)
        if self._tasks(blocks) <= _FLAT_REDUCE_TASKS:
            return job.reduce(operator.add)
        return job.treeReduce(operator.add)

    def _tasks(self, blocks: int) -> int:
        return min(blocks, _TASKS_PER_CORE * self._context.defaultParallelism)

    def _job(self, step: Callable[..., T], blocks: int, args: Any, kwargs: Any) -> RDD[T]:
        numbers = self._context.parallelize(range(blocks), self._tasks(blocks))
        return numbers.map(functools.partial(_task, step, args, kwargs))


def _task(step: Callable[..., T], args: Any, kwargs: Any, block: int) -> T:
    try:
        return step(block, *args, **kwargs)
    finally:
        tidy_worker()


def tidy_worker() -> None:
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
