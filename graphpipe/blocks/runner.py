"""Run steps over blocks, and own the data between them: only a runner moves or frees any."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from graphpipe.blocks.exchange import (
    HERE,
    Blocks,
    Kept,
    Listed,
    Out,
    Received,
    Sent,
    from_files,
    one_each,
)
from graphpipe.blocks.files import WorkFiles
from graphpipe.blocks.journal import SELF_CHECKED, Files, Journal, Keys, checksum
from graphpipe.blocks.records import R
from graphpipe.blocks.results import Result
from graphpipe.blocks.shuffle.merging import merge, merges
from graphpipe.blocks.tasks import Report, Task, per_block
from graphpipe.format.ownership import SHUFFLE
from graphpipe.storage.location import Location

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
_DRIVER_BYTES = 2**26
"""Reading less than this on the driver is quicker than a job."""


class Reporter(Protocol):
    def __call__(self, detail: str, done: float, until: float | None = None) -> None:
        """Tell the user what a stage begins to do, and what share of its time is usually `done`.

        If that is mostly one Spark job, `until` has the share at its end.
        """


def silent(detail: str, done: float, until: float | None = None) -> None:
    pass


class Runner:
    """Runs steps in this process. Data stays in memory, unless there are work `files`."""

    def __init__(self, files: WorkFiles | None = None) -> None:
        self.passes = 0
        """Passes over a level's edges so far, as the partitioner counts them."""
        self.report: Reporter = silent
        self.on_driver = False
        """Set for steps so small that starting a job would take longer."""
        self._prefix = ""
        self.journal: Journal | None = None
        self._files, self._folder = files, files.folder / SHUFFLE if files else None
        self._scopes: list[dict[str, Result]] = [{}]

    # fmt: off
    @overload
    def run(self, step: Callable[P, Out[A]], *args: P.args, **kwargs: P.kwargs) -> A: ...
    @overload
    def run(self, step: Callable[P, tuple[Out[A], Out[B]]],
            *args: P.args, **kwargs: P.kwargs) -> tuple[A, B]: ...
    @overload
    def run(self, step: Callable[P, tuple[Out[A], Out[B], Out[C]]],
            *args: P.args, **kwargs: P.kwargs) -> tuple[A, B, C]: ...
    @overload
    def run(self, step: Callable[P, tuple[Out[A], Out[B], Out[C], Out[D]]],
            *args: P.args, **kwargs: P.kwargs) -> tuple[A, B, C, D]: ...
    @overload
    def run(self, step: Callable[P, tuple[Out[A], Out[B], Out[C], Out[D], Out[E]]],
            *args: P.args, **kwargs: P.kwargs) -> tuple[A, B, C, D, E]: ...
    @overload
    def run(self, step: Callable[P, tuple[Out[A], Out[B], Out[C], Out[D], Out[E], Out[F]]],
            *args: P.args, **kwargs: P.kwargs) -> tuple[A, B, C, D, E, F]: ...
    # fmt: on
    def run(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a step on every block, as one job. Give its arguments by position."""
        counts = {given.count for given in per_block(args)} - {None}
        assert len(counts) == 1, f"{step} is given {counts or 'no'} blocks"
        assert not kwargs
        task = Task(step, args, counts.pop() or 0, self._folder)
        results = task.results(report := self._execute(task))
        if self._files:
            self._files.new |= report.parquet_files
        if isinstance(results, tuple):
            return tuple(map(self._adopt, results))
        return self._adopt(results)

    def _execute(self, task: Task) -> Report:
        return task(range(task.blocks))

    def _adopt(self, result: T) -> T:
        """Take charge of new data, and make sure that it is cheap to read."""
        if not isinstance(result, Blocks):
            return result
        (store,) = result.stores
        while result.receivers and (jobs := merges(store, result.receivers)):
            files = self.run(merge, HERE, one_each(jobs), name := uuid.uuid4().hex)
            merged = Result(store.folder, name, store.entries, files)
            self._delete(store)
            store = merged
        if self._files:
            self._files.new |= {file: (size, SELF_CHECKED) for file, size in store.files.items()}
        return self._in_scope(dataclasses.replace(result, stores=(store,)))

    def gather(self, data: Blocks[R]) -> list[R]:
        """Bring every block's record to the driver."""
        return list(data.over(range(data.count), data.count))

    def scatter(self, records: Sequence[R]) -> Blocks[R]:
        """Make a block of each of the driver's records."""
        blocks: Blocks[R] = self._from_driver([Kept(record) for record in records])
        return blocks

    def post(self, rows: Sent[R]) -> Blocks[Received[R]]:
        """Send rows from the driver."""
        received: Blocks[Received[R]] = self._from_driver([rows])
        return received

    def _from_driver(self, outs: Sequence[Out[Any]]) -> Any:
        task = Task(lambda out: out, (one_each(outs),), len(outs), self._folder)
        return self._adopt(task.results(task(range(task.blocks))))

    def resume(self, keys: Keys, written: Location, guard: Callable[[], None]) -> Journal:
        """Keep checkpoints from now on, and take up those of an earlier attempt. See `Journal`."""
        assert self._files
        self.journal = Journal(self._files, keys, written, guard, self._checksums)
        return self.journal

    def _checksums(self, files: list[tuple[Location, bool]], size: int) -> list[str]:
        runner = self if size > _DRIVER_BYTES else Runner()
        sums = from_files(checksum, [file for file, _ in files], [is_work for _, is_work in files])
        return runner.run(_checksum, sums) if files else []

    def checkpoint(
        self,
        name: str,
        work: Callable[[], T],
        kind: type[T],
        written: Callable[[T], Files] | None = None,
    ) -> T:
        """Do a piece of work, unless an attempt that crashed has left its result.

        For work that makes more than blocks, see `written` in `Journal.checkpoint`.
        """
        if self.journal is None:
            return work()
        result: T
        result, self.passes = self.journal.checkpoint(
            self._prefix + name,
            lambda: (work(), self.passes),
            types.GenericAlias(tuple, (kind, int)),
            (lambda done: written(done[0])) if written else None,
        )
        return self._in_scope(result)

    @contextlib.contextmanager
    def again(self, name: str) -> Iterator[None]:
        """Keep the checkpoints of work that is done a second time apart from the first's."""
        before, self._prefix = self._prefix, f"{self._prefix}{name}: "
        try:
            yield
        finally:
            self._prefix = before

    @contextlib.contextmanager
    def nearby(self, is_small: bool) -> Iterator[None]:
        """Run some steps on the driver, if what they read `is_small` enough for it to hold."""
        before, self.on_driver = self.on_driver, self.on_driver or is_small
        try:
            yield
        finally:
            self.on_driver = before

    def free(self, *holders: object) -> None:
        """Free data early. What the current scope did not make is left alone."""
        for store in stores_in(holders):
            if self._scopes[-1].pop(store.name, None):
                self._delete(store)

    def _delete(self, store: Result) -> None:
        store.held.clear()
        self.release(store.files)

    def release(self, files: Collection[Location]) -> None:
        """Delete work files, as soon as no checkpoint needs them."""
        if self._files and files:
            (self.journal.release if self.journal else self._files.delete)(files)

    def retain(self, *holders: object) -> None:
        """Free all that the current scope has made, except what these hold."""
        wanted = {store.name for store in stores_in(holders)}
        self.free([store for key, store in self._scopes[-1].items() if key not in wanted])

    def _in_scope(self, made: T) -> T:
        for store in stores_in(made):
            if not any(store.name in scope for scope in self._scopes):
                self._scopes[-1][store.name] = store
        return made


S = TypeVar("S", bound=Runner)


def scoped(work: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Make a function a *scope*: of the data that it makes, only what it returns outlives it.

    After an error nothing is freed. The next attempt may want it, and clears the rest.
    """

    @functools.wraps(work)
    def call(runner: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        runner._scopes.append({})
        try:
            result = work(runner, *args, **kwargs)
            runner.retain(result)
        finally:
            left = runner._scopes.pop()
        runner._scopes[-1] |= left
        return result

    return call


def _checksum(found: str) -> Listed[str]:
    return Listed(found)


def stores_in(holder: object) -> Iterator[Result]:
    """Find the data that a value holds, through dataclasses, tuples, lists and dicts."""
    if isinstance(holder, Result):
        yield holder
    elif isinstance(holder, tuple | list):
        for member in holder:
            yield from stores_in(member)
    elif isinstance(holder, dict):
        yield from stores_in(list(holder.values()))
    elif dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        yield from stores_in(vars(holder))
