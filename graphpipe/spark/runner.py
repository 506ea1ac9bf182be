"""Run steps on Spark's executors. Each is one job over files, so there is no lineage."""

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

from graphpipe.blocks.exchange import Blocks, Stored
from graphpipe.blocks.results import Writer, Written, store_of
from graphpipe.blocks.runner import Runner, T, stores_in
from graphpipe.blocks.shuffle import copies
from graphpipe.blocks.tasks import Report, Task, task_count
from graphpipe.spark.executors import Batches, Done, as_task, reduced, results, store_settings_for
from graphpipe.spark.failures import SPARK_ERRORS
from graphpipe.spark.work import Work
from graphpipe.storage import access
from graphpipe.storage.location import Location

Ingest = Callable[[Batches], Iterator[tuple[Stored[Blocks[T]], Any]]]
"""Turns a task's rows into any number of results, each with a small note."""


class SparkRunner(Runner):
    def __init__(self, work: Work) -> None:
        super().__init__(work.files)
        self.work = work
        self._copies = None if work.folder.is_local else f"graphpipe-{uuid.uuid4().hex}"
        self._has_copies = False

    def _execute(self, task: Task) -> Report:
        if self.on_driver:
            return super()._execute(task)
        tasks = task_count(task.blocks, self.work.cores, self.work.block_edges)
        in_use = task.name, *(store.name for store in stores_in((self._scopes, task.arguments)))
        self._has_copies = self._copies is not None
        return self._on_executors(task.step, functools.partial(_share, task, tasks), tasks, in_use)

    def _on_executors(
        self,
        step: Callable[..., Any],
        call: Callable[[int], T],
        tasks: int,
        in_use: tuple[str, ...],
    ) -> T:
        settings, engine = store_settings_for(self.work.spark), self.work.engine
        job = functools.partial(_run, call, settings, self._copies, in_use)
        with engine.named(_name_of(step)):
            done: Done[T] = engine.summed(job, tasks)
        return done.accepted()

    def ingest(
        self, rows: DataFrame, step: Ingest[T], kind: type, receivers: int | None = None
    ) -> tuple[Blocks[T], list[Any]]:
        """Bring a frame's rows into records of a `kind`. Also return each entry's note.

        Rows that are sent this way have no order, and can get no reply.
        """
        folder, name = self._folder, uuid.uuid4().hex
        with self.work.engine.named(_name_of(step)):
            shares = results(reduced(rows, functools.partial(_ingested, step, folder, name)))
        store = store_of(folder, name, [written for written, _ in shares], receivers is not None)
        notes = [note for _, share in shares for note in share]
        return self._adopt(Blocks(kind, (store,), receivers)), notes

    def drop_copies(self) -> None:
        """An executor that gets none of these tasks keeps its copies until it ends."""
        if self._has_copies:
            with contextlib.suppress(*SPARK_ERRORS), self.work.engine.named("closing"):
                self._on_executors(self.drop_copies, int, self.work.cores, ())


def _name_of(step: Callable[..., Any]) -> str:
    function = getattr(step, "func", step)
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__.lstrip('_')}"


def _share(task: Task, tasks: int, number: int) -> Report:
    return task(range(number * task.blocks // tasks, (number + 1) * task.blocks // tasks))


def _run(
    call: Callable[[int], T],
    settings: dict[str, str],
    folder: str | None,
    in_use: tuple[str, ...],
    number: int,
) -> Done[T]:
    access.adopt(settings)
    with contextlib.ExitStack() as stack:
        if folder and (disks := os.environ.get("SPARK_LOCAL_DIRS")):  # Spark deletes these.
            stack.enter_context(copies.kept_in(Path(disks.split(",")[0], folder), in_use))
        return as_task(call, number)


def _ingested(
    step: Ingest[Any], folder: Location | None, name: str, batches: Batches
) -> tuple[Written, list[Any]]:
    task, notes = uuid.uuid4().hex, []  # A retry gets rows in another order.
    writer = Writer(folder, f"{name}-{task}")
    for out, note in step(batches):
        for entry in out.entries:
            writer.add(entry, 0)
            notes.append(note)
    return writer.close(), notes
