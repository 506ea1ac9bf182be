"""Let one process at a time work under a name in an output folder, on any storage.

A contender writes a file of its own and then looks for others, so of two at least one sees the
other. A holder rewrites its file as a sign of life. On its own machine its death shows at once.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from graphpipe.errors import BusyError, InputError
from graphpipe.format.layout import LOCKS
from graphpipe.storage.checksummed import read_checksummed, with_checksum
from graphpipe.storage.location import Location
from graphpipe.storage.retries import is_misuse, refusing_misuse

_FILE = re.compile(r"(.+)@[0-9a-f]{32}")
_BEAT_SECONDS = 20
_SILENT_SECONDS = 180
_TRIES = 3
_CLOCK_SLACK = 2
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_NAMESPACE = Path("/proc/self/ns/pid")

_released: set[str] = set()
"""The files that this process has let go of, and has not yet been able to delete."""


def _real(output: Location) -> str | None:
    return None if output.root else os.path.realpath(output.path)


def _machine() -> list[str | int]:
    """Process ids mean the same wherever this is equal. Machines can share a host name."""
    if not _BOOT_ID.exists():
        return [socket.gethostname(), uuid.getnode(), int(psutil.boot_time())]
    return [socket.gethostname(), _NAMESPACE.stat().st_ino, _BOOT_ID.read_text().strip()]


class Holder(BaseModel):
    machine: list[str | int]
    pid: int
    started: float
    brief: bool
    output: str | None = None
    """The folder that it means. Whoever copies an output copies the files in it too."""

    @classmethod
    def this_process(cls, output: Location, brief: bool = False) -> Holder:
        started, place = psutil.Process().create_time(), _real(output)
        return cls(machine=_machine(), pid=os.getpid(), started=started, brief=brief, output=place)

    def __str__(self) -> str:
        return f"process {self.pid} on {self.machine[0]}"

    def write(self, file: Location) -> None:
        file.write_json(with_checksum(self.model_dump()), durable=False)

    def beat(self, file: Location, over: threading.Event, seconds: float) -> None:
        """Rewrite the file as a sign of life until it is `over`, unless someone has removed it."""
        while not over.wait(seconds):
            with contextlib.suppress(OSError):
                if file.exists():
                    self.write(file)

    def is_of_another(self, output: Location) -> bool:
        """Only this machine knows what a path stands for."""
        is_other = self.machine == _machine() and self.output not in (None, _real(output))
        return is_other and os.path.exists(self.output or "")

    def runs_here(self, silent_too_long: bool) -> bool:
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < _CLOCK_SLACK
            return process.status() != psutil.STATUS_ZOMBIE and (same or not silent_too_long)
        except psutil.NoSuchProcess:
            return False

    def is_alive(self, silence: float, patience: float) -> bool:
        if self.machine == _machine():
            return self.runs_here(silence > patience)
        return silence <= patience


def leased_name(file: str) -> str | None:
    return match[1] if (match := _FILE.fullmatch(file)) else None


def new_file(folder: Location, name: str) -> Location:
    return folder / f"{name}@{uuid.uuid4().hex}"


def holders(
    folder: Location, name: str, now: float, patience: float = _SILENT_SECONDS
) -> Iterator[tuple[Location, Holder | None]]:
    """Yield each file of a name with its holder, or None if that is dead or the file damaged.

    `now` is by the storage's clock, as the files' times are.
    """
    for file in (folder / entry for entry in folder.names() if leased_name(entry) == name):
        living = None
        with contextlib.suppress(FileNotFoundError, ValidationError):
            holder = Holder.model_validate(read_checksummed(file))
            is_void = file.name in _released or holder.is_of_another(folder.parent)
            if not is_void and holder.is_alive(now - file.modified(), patience):
                living = holder
        yield file, living


class Lease:
    def __init__(
        self, output: Location, name: str, brief: bool = False, patience: float = _SILENT_SECONDS
    ) -> None:
        """Others wait for a `brief` holder, and are refused by any other.

        A holder on another machine counts as dead after `patience` seconds of silence.
        """
        self._name, self._patience = name, patience
        self._file = new_file(output / LOCKS, name)
        self._holder = Holder.this_process(output, brief)
        self.taken = 0.0
        """When, by the storage's clock."""
        self._done = threading.Event()
        beating = self._file, self._done, _BEAT_SECONDS
        self._heart = threading.Thread(target=self._holder.beat, args=beating, daemon=True)

    def __enter__(self) -> Lease:
        tries = _TRIES
        try:
            while rival := self._contend():
                self._file.remove()
                if not (tries := tries - (not rival.brief)):
                    raise BusyError(
                        f"Process {rival.pid} on {rival.machine[0]} is working on the run "
                        f"{self._name!r} in {self._file.parent.parent}. Wait for it. If it has "
                        f"died, try again in {self._patience / 60:g} minutes."
                    )
                time.sleep(random.uniform(0, 0.5))
            self._heart.start()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._heart.join()
        self._release()

    def check(self) -> None:
        if not self._file.exists():
            raise BusyError(
                f"Another process took over the run {self._name!r} while this one was silent, "
                f"or {self._file} was deleted. Run the same command again."
            )

    def _release(self) -> None:
        """Never hides the job's own error. In a process that lives on, it goes on trying."""
        _released.add(self._file.name)
        try:
            self._file.remove()
        except (OSError, InputError) as error:
            if isinstance(error, OSError) and not is_misuse(error):
                later = threading.Timer(_BEAT_SECONDS, self._release)
                later.daemon = True
                later.start()
        else:
            _released.discard(self._file.name)

    def _contend(self) -> Holder | None:
        """Return a living rival, and clear away dead ones."""
        output = self._file.parent.parent
        with refusing_misuse(f"Cannot write to {output}", "Make it writable, or choose another."):
            self._holder.write(self._file)
        self.taken = self._file.modified()
        for file, holder in holders(self._file.parent, self._name, self.taken, self._patience):
            if file != self._file:
                if holder:
                    return holder
                file.remove()
        return None
