"""Read the cause of a failure out of Spark's text. It may come from the JVM or a Python worker."""

import contextlib
import re
from collections.abc import Iterator
from urllib.parse import unquote

from graphpipe.errors import DamageError, GraphpipeError, InputError, StorageError
from graphpipe.storage.location import Location
from graphpipe.storage.retries import outage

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
_FAILED_FILE = re.compile(r"FAILED_READ_FILE[.\w]*\] Encountered error while reading file (\S+)\. ")
_OURS = re.compile(r"^graphpipe\.errors\.(\w+): (.*)", re.M)


def _text(error: BaseException) -> str:
    return f"{error}\n{getattr(error, '_stackTrace', None) or ''}"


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
            raise GraphpipeError(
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
        if work and (found := _FAILED_FILE.search(text)) and is_unreadable(error):
            _, inside, path = unquote(found[1]).partition(f"{work.path}/")
            if inside:
                raise DamageError.of(work / path, "was changed or deleted") from error
        raise
