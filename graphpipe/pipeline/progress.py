"""Show and time the stages: a bar on a terminal, plain lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from rich import progress as bars
from rich.console import Console

from graphpipe.format.manifest import StageCosts
from graphpipe.report.summary import duration
from graphpipe.spark.engine import Engine
from graphpipe.storage import traffic

_LONG = 30.0
"""After this many seconds a stage tells its time left, and a log is never silent for longer."""


class Pace:
    """Tells the time left from the shares of a stage that were done at some moments."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None
        self._last = 0.0, 0.0

    @property
    def done(self) -> float:
        return self._last[1]

    def note(self, moment: float, done: float) -> None:
        """A resumed stage starts part of the way, so the pace counts from the first note."""
        if self._first is None:
            self._first = self._last = moment, done
        elif done > self.done:
            self._last = moment, done

    def left(self, now: float) -> float | None:
        """Return None until there is a pace, and when the stage has overrun it."""
        if self._first is None or self._first == self._last:
            return None
        (began, before), (moment, done) = self._first, self._last
        seconds = (moment - began) / (done - before) * (1 - done) - (now - moment)
        return seconds if seconds > 0 else None


class Progress:
    def __init__(
        self, stages: Sequence[str | Callable[..., object]], engine: Engine, quiet: bool = False
    ) -> None:
        self.seconds: dict[str, float] = {}
        self.costs: dict[str, StageCosts] = {}
        self._engine = engine
        self._stages = [getattr(stage, "__name__", stage) for stage in stages]
        self._quiet, self.current = quiet, ""
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._bar: bars.Progress | None = None
        self._span: tuple[float, float] | None = None
        self._pace, self._detail, self._start, self._shown = Pace(), "", 0.0, 0.0

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.current, self._start, self._pace = name, time.monotonic(), Pace()
        before, busy = traffic.so_far(), self._engine.task_seconds()
        with self._live(), self._ticking(), self._engine.named(name):
            yield
        seconds, moved = time.monotonic() - self._start, traffic.so_far() - before
        self.seconds[name] = round(seconds, 3)
        self.costs[name] = {
            "idle_share": self._idle_share(busy, seconds),
            "requests": moved["requests"],
            "bytes_read": moved["bytes_read"],
            "bytes_written": moved["bytes_written"],
        }
        self._line(f"done in {self.seconds[name]:.1f} s")

    def _idle_share(self, before: float | None, seconds: float) -> float | None:
        if before is None or (after := self._engine.task_seconds()) is None:
            return None
        return round(min(max(1 - (after - before) / (seconds * self._engine.cores()), 0), 1), 3)

    def report(self, detail: str, done: float | None = None, until: float | None = None) -> None:
        """Say what the current stage begins to do. See `blocks.runner.Reporter`."""
        self._detail, self._span = detail, (done or 0, until) if until else None
        if done is not None:
            self._pace.note(time.monotonic(), done)
        self._show()

    def _show(self) -> None:
        now, text = time.monotonic(), self._detail
        if now - self._start >= _LONG:
            left = self._pace.left(now)
            text += f" ({self._pace.done:.0%} in" if self._pace.done else " (for"
            text += f" {duration(now - self._start)}"
            text += f", about {duration(left)} left)" if left else ")"
        self._shown = now
        if self._bar:
            done = self._stages.index(self.current) + self._pace.done
            self._bar.update(self._bar.task_ids[0], detail=text, completed=done)
        else:
            self._line(text)

    def _label(self) -> str:
        return f"[{self._stages.index(self.current) + 1}/{len(self._stages)}] {self.current}"

    def _line(self, text: str) -> None:
        if not self._quiet:
            print(f"{self._label()}: {text}", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def _ticking(self) -> Iterator[None]:
        over = threading.Event()

        def tick() -> None:
            while not over.wait(_LONG / 10):
                if (span := self._span) and (share := self._engine.tasks_done()):
                    self._pace.note(time.monotonic(), span[0] + share * (span[1] - span[0]))
                if self._bar or time.monotonic() - self._shown >= _LONG:
                    self._show()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            over.set()
            ticker.join()

    @contextlib.contextmanager
    def _live(self) -> Iterator[None]:
        if self._quiet or not self._console.is_terminal:
            self.report("started")
            self._detail = "working"
            yield
            return
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(24),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
        )
        self._bar.add_task(self._label(), total=len(self._stages), detail="")
        self.report("")
        try:
            with self._bar:
                yield
        finally:
            self._bar = None
