"""All that differs between Spark 3.5, 4.0 and 4.1.

Functions go by the installed pyspark. Settings go by the server, which under Spark Connect may be
of another version.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pyspark
from pyspark.sql import SparkSession
from pyspark.util import inheritable_thread_target

from graphpipe.errors import GraphpipeError
from graphpipe.storage.backends.s3 import S3

Version = tuple[int, ...]
OLDEST, NEWEST = (3, 5), (4, 1)


def parsed(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


INSTALLED = parsed(pyspark.__version__)
_IS_3 = INSTALLED < (4,)


class Jars(NamedTuple):
    """Maven coordinates."""

    delta: str
    graphframes: str
    hadoop: str
    """Just the version, which a store's client must match."""

    @property
    def packages(self) -> str:
        return f"{self.delta},{self.graphframes}"

    @property
    def s3(self) -> str:
        return S3.jars.format(hadoop=self.hadoop)


_GRAPHFRAMES_3 = "io.graphframes:graphframes-spark3_2.12:0.11.0"
_GRAPHFRAMES_4 = "io.graphframes:graphframes-spark4_2.13:0.12.3"
_JARS = {
    (3, 5, 0): Jars("io.delta:delta-spark_2.12:3.2.0", _GRAPHFRAMES_3, "3.3.4"),
    (3, 5, 3): Jars("io.delta:delta-spark_2.12:3.3.3", _GRAPHFRAMES_3, "3.3.4"),
    (4, 0, 0): Jars("io.delta:delta-spark_2.13:4.0.1", _GRAPHFRAMES_4, "3.4.1"),
    (4, 1, 0): Jars("io.delta:delta-spark_4.1_2.13:4.4.1", _GRAPHFRAMES_4, "3.4.2"),
}
"""By the first Spark that each fits."""


def jars(version: Version = INSTALLED) -> Jars:
    if not OLDEST <= version[:2] <= NEWEST:
        raise GraphpipeError(
            f"graphpipe knows the jars of Spark 3.5, 4.0 and 4.1, and this is {_text(version)}. "
            "Install one of those, or give this Spark a Delta Lake that fits it."
        )
    return _JARS[max(first for first in _JARS if first <= version)]


def require_supported(server: str, connect: bool) -> None:
    """A newer Spark is let through: platforms move on by themselves."""
    if (oldest := min(parsed(server), INSTALLED)) < OLDEST:
        raise GraphpipeError(f"This is Spark {_text(oldest)}. Use Spark 3.5 or later.")
    if connect and oldest < (4,):
        raise GraphpipeError(
            f"Spark Connect {_text(oldest)} cannot count rows as it writes them. Use a client and "
            "a server of 4.0 or later, or a classic session."
        )


def _text(version: Version) -> str:
    return ".".join(map(str, version))


def settings_for_arrays(server: Version) -> dict[str, int]:
    """Spark 3.5 does not limit the bytes in a batch for Python, so it gets few rows."""
    limit, most = ("maxRecordsPerBatch", 4096) if server < (4,) else ("maxBytesPerBatch", 2**25)
    return {f"spark.sql.execution.arrow.{limit}": most}


FAILED_FILE = re.compile(
    r"(?:error while reading file|Could not read footer for file:) (\S+)\. "
    r"|FileNotFoundException: (?:File |No such file or directory: )?(\S+)"
    r"|(\S+) is not a Parquet file"
)
"""Its last group names a file that Spark could not read. Spark 4 has just the first form."""
STACK_ATTRIBUTES = ("stackTrace", "_stackTrace", "_stacktrace")
"""Where an error keeps the JVM's stack: in Spark 3.5, in 4, and under Connect."""
BAD_VALUE = re.compile(
    r"SQLSTATE: 22|Spark(NumberFormat|Arithmetic|DateTime|ArrayIndexOutOfBounds)Exception"
)
"""A failed cast, a division by zero and the like. Spark 3.5 does not give the SQLSTATE."""


def silence_query_logs() -> None:
    """Spark 4 dumps the errors that we explain."""
    if not _IS_3:
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).disabled = True


def for_another_thread(spark: SparkSession, call: Callable[..., Any]) -> Callable[..., Any]:
    """Give a call this thread's tags and properties."""
    return inheritable_thread_target(call) if _IS_3 else inheritable_thread_target(spark)(call)
