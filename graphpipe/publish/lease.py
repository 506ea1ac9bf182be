"""Let one process at a time work under a name in an output folder, on any storage.

A contender writes a file of its own and then looks for others, so of two at least one sees the
other. A holder rewrites its file as a sign of life. On its own machine its death shows at once.
"""

from __future__ import annotations

import contextlib
import os
import random
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from graphpipe.errors import BusyError, InputError
from graphpipe.storage import Location

FOLDER = "_locks"
_BEAT_SECONDS = 20
_SILENT_SECONDS = 180
_TRIES = 3
_CLOCK_SLACK = 2


def _machine() -> list[Any]:
    """Process ids mean the same wherever this is equal. Containers can share a host name."""
    namespace = "/proc/self/ns/pid"
    inode = os.stat(namespace).st_ino if os.path.exists(namespace) else 0
    return [socket.gethostname(), inode]


def _is_alive(holder: dict[str, Any], silent_too_long: bool) -> bool:
    if holder["machine"] != _machine():
        return not silent_too_long
    try:
        process = psutil.Process(holder["pid"])
        same = abs(process.create_time() - holder["started"]) < _CLOCK_SLACK
        return process.status() != psutil.STATUS_ZOMBIE and (same or not silent_too_long)
    except psutil.NoSuchProcess:
        return False


class Lease:
    def __init__(
        self, output: Location, name: str, brief: bool = False, patience: float = _SILENT_SECONDS
    ) -> None:
        """Others wait for a `brief` holder, and are refused by any other.

        A holder on another machine counts as dead after `patience` seconds of silence.
        """
        self._name, self._patience = name, patience
        self._file = output / FOLDER / f"{name}@{uuid.uuid4().hex}"
        started = psutil.Process().create_time()
        self._holder = {
            "machine": _machine(),
            "pid": os.getpid(),
            "started": started,
            "brief": brief,
        }
        self._done = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Lease:
        tries = _TRIES
        while rival := self._contend():
            self._file.remove()
            if not (tries := tries - (not rival["brief"])):
                raise BusyError(
                    f"Process {rival['pid']} on {rival['machine'][0]} is working on the run "
                    f"{self._name!r} in {self._file.parent.parent}. Wait for it. If it has died, "
                    f"try again in {self._patience / 60:g} minutes."
                )
            time.sleep(random.uniform(0, 0.5))
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._heart.join()
        with contextlib.suppress(OSError):  # Never hide the job's own error.
            self._file.remove()

    def check(self) -> None:
        if not self._file.exists():
            raise BusyError(
                f"Another process took over the run {self._name!r} while this one was silent, "
                f"or {self._file} was deleted. Run the same command again."
            )

    def _contend(self) -> dict[str, Any] | None:
        """Return a living rival, and clear away dead ones."""
        try:
            self._file.write_json(self._holder)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self._file.parent.parent}: {error}. Make it writable, or "
                "choose another output."
            ) from None
        now = self._file.modified()  # By the storage's clock, as the rivals' times are.
        for name in self._file.parent.names():
            if name != self._file.name and name.partition("@")[0] == self._name:
                file = self._file.parent / name
                with contextlib.suppress(FileNotFoundError):
                    holder: dict[str, Any] = file.read_json()
                    if _is_alive(holder, now - file.modified() > self._patience):
                        return holder
                    file.remove()
        return None

    def _beat(self) -> None:
        while not self._done.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                if self._file.exists():
                    self._file.write_json(self._holder)
