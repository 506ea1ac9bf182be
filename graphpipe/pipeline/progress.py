"""Show and time the stages: a bar on a terminal, plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence

from rich import progress as bars
from rich.console import Console


class Progress:
    def __init__(self, stages: Sequence[str], quiet: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self._stages, self._quiet, self._current = list(stages), quiet, ""
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._bar: bars.Progress | None = None

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start, self._current = time.monotonic(), name
        with self._live(name):
            yield
        self.seconds[name] = round(time.monotonic() - start, 3)
        self._line(f"{self._label()}: done in {self.seconds[name]:.1f} s")

    def report(self, detail: str) -> None:
        """Say what the current stage is doing."""
        if self._bar:
            self._bar.update(self._bar.task_ids[0], detail=detail)
        else:
            self._line(f"{self._label()}: {detail}")

    def _label(self) -> str:
        return f"[{self._stages.index(self._current) + 1}/{len(self._stages)}] {self._current}"

    def _line(self, text: str) -> None:
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def _live(self, name: str) -> Iterator[None]:
        if self._quiet or not self._console.is_terminal:
            self.report("started")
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
        done = self._stages.index(name)
        self._bar.add_task(self._label(), total=len(self._stages), completed=done, detail="")
        try:
            with self._bar:
                yield
        finally:
            self._bar = None
