"""Read the cause of a failure out of Spark's text. It may come from the JVM or a Python worker."""

import contextlib
import re
from collections.abc import Iterator
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import Column
from pyspark.sql import functions as F

from graphpipe.errors import DamageError, DiskFullError, GraphpipeError, InputError, StorageError
from graphpipe.spark import versions
from graphpipe.storage.location import Location
from graphpipe.storage.retries import outage

try:
    from py4j.protocol import Py4JJavaError
except ModuleNotFoundError:  # A bare Connect client has no JVM to hear from.
    Py4JJavaError = PySparkException

SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException, Py4JJavaError)
_NAMED = re.compile(r"\[[A-Z_]+(\.[A-Z_]+)*\] .*")
_WRAPPER = re.compile(r"\[(TASK_WRITE_FAILED|INTERNAL_ERROR)\]")
_FULL = re.compile("No space left on device|Disk quota exceeded")
_OUTAGE = re.compile(
    r".*(Status Code: (5\d\d|429|408)|AWS(ServiceThrottled|Status500|ClientIO|NoResponse)Exception|"
    r"Unable to execute HTTP request|Input/output error|Stale file handle|StandbyException|"
    r"(hadoop|thrift|http)\..*(Connection (refused|reset)|timed out|UnknownHost)).*"
)
_UNREADABLE = re.compile(
    "FILE_NOT_EXIST|FileNotFoundException|ChecksumException|ParquetDecodingException|EOFException|"
    "is not a Parquet file|corrupted file|can not read class|uncompress|ZipException"
)
_OURS = re.compile(r"^graphpipe\.errors\.(\w+): (.*)", re.M)


def _text(error: BaseException) -> str:
    stacks = [getattr(error, name, None) or "" for name in versions.STACK_ATTRIBUTES]
    return f"{error}\n{''.join(stacks)}"


def cause(error: BaseException) -> str:
    """Return Spark's message without its plan or stack."""
    text = str(error).strip()
    if hasattr(error, "java_exception"):  # Its first line says only which call failed.
        text = text.partition("\n: ")[2] or text
    named = (line[0] for line in _NAMED.finditer(text) if not _WRAPPER.match(line[0]))
    return next(named, text).split("\n")[0].split(" SQLSTATE")[0].rstrip(";. ")


def failed_file(error: BaseException) -> str | None:
    """Return the file that Spark found missing or damaged, if that is what went wrong."""
    found = versions.FAILED_FILE.search(_text(error))
    return unquote(found[found.lastindex or 0]) if found and is_unreadable(error) else None


def input_error(*message: str | Column) -> Column:
    """Fail the query that reaches this, so that `explained` raises an `InputError`."""
    pieces = [f"\n{InputError.__module__}.{InputError.__name__}: ", *message, "\n"]
    return F.raise_error(F.concat(*map(F.lit, pieces)))


def is_bad_value(error: BaseException) -> bool:
    return bool(versions.BAD_VALUE.search(_text(error)))


def raise_if_outage(error: BaseException) -> None:
    """Call this before blaming the user for one of Spark's errors."""
    if found := _OUTAGE.search(_text(error)):
        raise outage(found[0].strip()[:500]) from error


def is_unreadable(error: BaseException) -> bool:
    """Say if a file is missing or damaged, and not just out of reach."""
    raise_if_outage(error)
    return bool(_UNREADABLE.search(_text(error)))


@contextlib.contextmanager
def explained(work: Location | None = None) -> Iterator[None]:
    """Turn the failures that have a remedy into our errors. `work` is the work folder."""
    try:
        yield
    except GraphpipeError:
        raise
    except Exception as error:
        text = _text(error)
        if _FULL.search(text):
            raise DiskFullError(
                "A disk is full: that of the output, the work folder or spark.local.dir. What is "
                "published is unharmed. Free some space, as with `graphpipe prune`, and run the "
                "same command again."
            ) from error
        if found := _OURS.search(text):
            if found[1] == StorageError.__name__:
                raise outage(found[2].partition(": ")[2]) from error
            kinds = {kind.__name__: kind for kind in (DamageError, InputError)}
            raise kinds.get(found[1], GraphpipeError)(found[2]) from error
        raise_if_outage(error)
        if work and (file := failed_file(error)):
            _, inside, path = file.partition(f"{work.path}/")
            if inside:
                raise DamageError.of(work / path, "was changed or deleted") from error
        raise
