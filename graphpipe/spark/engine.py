"""What the job needs of a session beyond DataFrames. `classic` and `connect` each give it."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from graphpipe.spark.failures import SPARK_ERRORS

FLAT_SUM_TASKS = 256
"""The results of more tasks are first added up on executors."""


class Engine(abc.ABC):
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark

    @abc.abstractmethod
    def cores(self) -> int: ...

    @abc.abstractmethod
    def summed(self, task: Callable[[int], Any], tasks: int) -> Any:
        """Call a function with each task's number, as one job, and add up what it returns."""

    @abc.abstractmethod
    def named(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Add this to the names of the jobs that this thread starts."""

    @abc.abstractmethod
    def task_seconds(self) -> float | None:
        """Return how long all tasks have taken so far, if that is known."""

    @abc.abstractmethod
    def tasks_done(self) -> float | None:
        """Return the share of the running Spark stages' tasks that are done, if it is known."""

    @abc.abstractmethod
    def store_settings(self) -> dict[str, str]:
        """Return those of Hadoop's settings that `storage.access` wants."""

    @abc.abstractmethod
    def tagged(self, tag: str) -> contextlib.AbstractContextManager[None]:
        """Tag the jobs that this thread starts."""

    @abc.abstractmethod
    def cancel(self, tag: str) -> None: ...

    @abc.abstractmethod
    def freeing_delta_cache(self) -> contextlib.AbstractContextManager[None]:
        """Delta caches the state of each table that it opens."""

    @abc.abstractmethod
    def require_graphframes(self) -> None: ...

    def tune(self, key: str, value: object) -> bool:
        """Change a setting if the server allows it. No result depends on ours."""
        try:
            self.spark.conf.set(key, str(value))
        except SPARK_ERRORS:
            return False
        return True


def is_connect(spark: SparkSession) -> bool:
    return any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(spark).__mro__)
