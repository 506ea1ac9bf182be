"""Tell storage errors that may pass from those that will not, and wait for the first kind."""

import contextlib
import errno
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from graphpipe.errors import InputError, StorageError
from graphpipe.storage import traffic

P = ParamSpec("P")
T = TypeVar("T")

WAITS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 8.0)
"""About 20 seconds in all, beside what a store's own client waits."""

_MISUSE = {
    *(errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR),
    *(errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL),
    *(errno.ENOSYS, errno.EOPNOTSUPP, errno.ESPIPE),  # A mount that lacks what we need.
}
_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENOMEM}
_MISUSE_WORDS = re.compile(
    r"PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT|Could not create a OAuth2|"
    r"is a directory|[Nn]ot a regular file|non-directory entry exists"
)
"""Arrow gives most of Google's errors no number, and some of a disk's."""


def is_misuse(error: OSError) -> bool:
    """Say if the user must change a path, a permission or a key."""
    if isinstance(error, StorageError):
        return False
    by_kind = isinstance(error, FileNotFoundError | PermissionError) or error.errno in _MISUSE
    return by_kind or bool(_MISUSE_WORDS.search(str(error)))


def _may_pass(error: OSError) -> bool:
    return not (isinstance(error, StorageError) or is_misuse(error) or error.errno in _EXHAUSTED)


def outage(cause: object) -> StorageError:
    return StorageError(
        f"Storage keeps failing: {cause}\nFinished work is kept. Run the same command again."
    )


def retried(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Make a call that does no harm if it is made twice. Trainers need no package for this."""
    waits = iter(WAITS)
    while True:
        try:
            return call(*args, **kwargs)
        except OSError as error:
            if not _may_pass(error):
                raise
            if (wait := next(waits, None)) is None:
                raise outage(error) from error
        time.sleep(wait + random.uniform(0, min(wait, 0.1)))


def requested(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """As `retried`, for one call to a store, which is counted."""
    traffic.count(requests=1)
    return retried(call, *args, **kwargs)


@contextlib.contextmanager
def refusing_misuse(failed: str, remedy: str) -> Iterator[None]:
    """Blame the user for an error that no repeat would get past."""
    try:
        yield
    except OSError as error:
        if not is_misuse(error):
            raise
        raise InputError(f"{failed}: {error}. {remedy}") from None
