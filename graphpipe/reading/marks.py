"""A reader's mark on a run, which keeps `prune` away for as long as anything refers to it.

A reader leaves its mark and then looks for a prune's lease. A prune takes its lease and then looks
for marks. So at least one of them sees the other.
"""

import contextlib
import os
import threading
import time
import weakref

from graphpipe.format.layout import LOCKS, READERS
from graphpipe.format.lease import Holder, holders, new_file
from graphpipe.storage.location import Location

_BEAT_SECONDS = 300
"""Well within the silence after which `prune` takes another machine for dead."""
_LOOK_SECONDS = 0.2

_held: "weakref.WeakValueDictionary[tuple[int, Location, str], Mark]"
_held = weakref.WeakValueDictionary()


def mark(output: Location, run_id: str) -> "Mark":
    """Return this process's mark. Where it may not write, that holds nothing."""
    key = os.getpid(), output, run_id
    if (found := _held.get(key)) is None or not found.file.exists():
        found = _held[key] = Mark(output, run_id)
    return found


class Mark:
    def __init__(self, output: Location, run_id: str) -> None:
        self._of, self.file = (output, run_id), new_file(output / READERS, run_id)
        holder, over = Holder.this_process(output), threading.Event()
        try:
            holder.write(self.file)
            now = self.file.modified()
        except OSError:
            return
        weakref.finalize(self, _lift, self.file, over, holder.pid)
        beating = self.file, over, _BEAT_SECONDS
        threading.Thread(target=holder.beat, args=beating, daemon=True).start()
        began = time.monotonic()
        while any(
            rival and rival.brief
            for _, rival in holders(output / LOCKS, run_id, now + time.monotonic() - began)
        ):
            time.sleep(_LOOK_SECONDS)

    def __reduce__(self) -> tuple[object, tuple[Location, str]]:
        """A copy in another process leaves a mark of its own."""
        return mark, self._of


def _lift(file: Location, over: threading.Event, process: int) -> None:
    if os.getpid() == process:  # A forked child must leave its parent's.
        over.set()
        with contextlib.suppress(OSError):
            file.remove()
