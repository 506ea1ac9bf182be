"""Tell storage errors that may pass from those that will not, and wait for the first kind."""

import errno
import re
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

import tenacity

from graphpipe.errors import StorageError

P = ParamSpec("P")
T = TypeVar("T")

TRIES = 9
BACK_OFF = tenacity.wait_exponential(0.1, max=8) + tenacity.wait_random(0, 0.1)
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


def _may_pass(error: BaseException) -> bool:
    if not isinstance(error, OSError) or isinstance(error, StorageError):
        return False
    return not is_misuse(error) and error.errno not in _EXHAUSTED


def outage(cause: object) -> StorageError:
    return StorageError(
        f"Storage keeps failing: {cause}\nFinished work is kept. Run the same command again."
    )


def _give_up(state: Any) -> NoReturn:
    raise outage(state.outcome.exception()) from state.outcome.exception()


def retried(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Make a call that does no harm if it is made twice."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=BACK_OFF,
        stop=tenacity.stop_after_attempt(TRIES),
        retry_error_callback=_give_up,
    )
    return retrying(call, *args, **kwargs)
