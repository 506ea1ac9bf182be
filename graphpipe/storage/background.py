"""Keep several requests to a remote store in flight, to hide the delay of each."""

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
REQUESTS = 16
"""At a time, from one process."""
_AHEAD = 4
_UPLOAD_BYTES = 2**27
_uploads: ContextVar[deque[tuple[Future[None], int]]] = ContextVar("uploads")


def pool() -> ThreadPoolExecutor:
    """What runs here must not wait for something else that does."""
    return _pool(os.getpid())


@functools.cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS)


def ahead(calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield what each call returns, while the next few are made."""
    begun = map(pool().submit, calls)
    pending = deque(itertools.islice(begun, _AHEAD))
    while pending:
        yield pending.popleft().result()
        pending.extend(itertools.islice(begun, 1))


@contextlib.contextmanager
def uploading() -> Iterator[None]:
    """Let this thread go on while its files are uploaded. They are all there on leaving."""
    pending: deque[tuple[Future[None], int]] = deque()
    token = _uploads.set(pending)
    try:
        yield
    finally:
        _uploads.reset(token)
        wait([future for future, _ in pending])
    for future, _ in pending:
        future.result()


def upload(call: Callable[[], None], size: int) -> None:
    if (pending := _uploads.get(None)) is None:
        return call()
    while len(pending) >= REQUESTS or (
        pending and size + sum(n for _, n in pending) > _UPLOAD_BYTES
    ):
        pending.popleft()[0].result()
    pending.append((pool().submit(call), size))
