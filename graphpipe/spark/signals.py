"""Stop in good order when told to, so that leases are released and a retry can start at once."""

import contextlib
import logging
import signal
import threading
import uuid
from collections.abc import Callable, Iterator

from graphpipe.spark.engine import Engine

_CANCEL_SECONDS = 10


class _Stop(KeyboardInterrupt):
    """Py4J drops a connection that is waiting for an answer only on this kind of exception."""


@contextlib.contextmanager
def stoppable(engine: Engine) -> Iterator[Callable[[], None]]:
    """On SIGTERM or SIGHUP, cancel our Spark jobs, unwind, and exit as a shell would report it.

    A signal that the program handles or ignores itself is left to it. Yields the function that
    cancels.
    """
    tag = f"graphpipe-{uuid.uuid4().hex}"
    received: list[int] = []

    def cancel() -> None:
        with contextlib.suppress(Exception):  # The JVM may have had the signal too.
            engine.cancel(tag)

    def stop(number: int, _: object) -> None:
        if not received:  # A second signal must not cut the unwinding short.
            received.append(number)
            logging.disable(logging.ERROR)  # Py4J logs a stack trace for the call that is cut off.
            canceller = threading.Thread(
                target=cancel, daemon=True
            )  # This thread may be in a call.
            canceller.start()
            canceller.join(_CANCEL_SECONDS)
            raise _Stop

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGTERM, signal.SIGHUP] if in_main else []
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in numbers:
            signal.signal(number, stop)
        with engine.tagged(tag):
            yield cancel
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            logging.disable(logging.NOTSET)
            raise SystemExit(128 + received[0]) from None
