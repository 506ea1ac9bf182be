"""A step on a range of blocks: fill in its arguments, put away its results, and report on them."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Blocks, Listed, Out, PerBlock, Stored, Summed
from graphpipe.blocks.results import Writer, store_of
from graphpipe.storage import background
from graphpipe.storage.location import Location

_TASK_EDGES = 32_000_000


def task_count(blocks: int, cores: int, block_edges: int) -> int:
    """Share blocks among whole waves of tasks, each with about `_TASK_EDGES` edges at most."""
    return min(blocks, cores * -(-blocks // (cores * max(_TASK_EDGES // block_edges, 1))))


def per_block(value: Any) -> Iterator[PerBlock]:
    if isinstance(value, PerBlock):
        yield value
    elif isinstance(value, tuple):
        for member in value:
            yield from per_block(member)


def _filled_in(value: Any, numbers: range, blocks: int) -> Iterator[Any]:
    if isinstance(value, PerBlock):
        return value.over(numbers, blocks)
    if isinstance(value, tuple) and next(per_block(value), None):
        members = [_filled_in(member, numbers, blocks) for member in value]
        make = getattr(value, "_make", tuple)
        return (make([next(member) for member in members]) for _ in numbers)
    return itertools.repeat(value)


@dataclass
class _Output:
    """What some blocks have returned in one place of their results."""

    way: type
    kind: type = object
    receivers: int | None = None
    total: Any = None
    by_task: dict[int, Any] = field(default_factory=dict)
    """Listed values, or what was written, by the task's first block."""

    def merge(self, other: _Output) -> None:
        self.total = self.total + other.total if self.way is Summed else None
        self.by_task |= other.by_task

    def result(self, folder: Location | None, name: str) -> Any:
        shares = [self.by_task[first] for first in sorted(self.by_task)]
        if self.way in (Summed, Listed):
            return self.total if self.way is Summed else [v for share in shares for v in share]
        store = store_of(folder, name, shares, are_sent=self.receivers is not None)
        return Blocks(self.kind, (store,), self.receivers)


@dataclass
class Report:
    outputs: list[_Output] = field(default_factory=list)
    is_tuple: bool = False
    parquet_files: parquet.Sums = field(default_factory=dict)

    def __add__(self, other: Report) -> Report:
        self.parquet_files |= other.parquet_files
        for ours, theirs in zip(self.outputs, other.outputs, strict=True):
            ours.merge(theirs)
        return self


@dataclass(frozen=True)
class Task:
    step: Callable[..., Any]
    arguments: tuple[Any, ...]
    blocks: int
    folder: Location | None
    """For the shuffle files. With None, the outputs stay in memory."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:-1])

    def __call__(self, numbers: range) -> Report:
        with background.uploading(), parquet.noting() as written:
            report = self._run(numbers)
        report.parquet_files = written
        return report

    def _run(self, numbers: range) -> Report:
        report, arguments = Report(), _filled_in(self.arguments, numbers, self.blocks)
        writers: dict[int, Writer] = {}
        for number in numbers:
            returned = self.step(*next(arguments))
            report.is_tuple = isinstance(returned, tuple)
            for place, out in enumerate(returned if report.is_tuple else (returned,)):
                if number == numbers.start:
                    report.outputs.append(self._begin(out, numbers.start))
                    writers[place] = Writer(self.folder, f"{self.name}{place:x}-{numbers.start}")
                output = report.outputs[place]
                if isinstance(out, Summed):
                    output.total = out.value if output.total is None else output.total + out.value
                elif isinstance(out, Listed):
                    output.by_task[numbers.start].append(out.value)
                else:
                    for entry in out.entries:
                        writers[place].add(entry, number)
            returned = out = entry = None  # Let go of them before the next block is read.
        for place, output in enumerate(report.outputs):
            if output.way is Stored:
                output.by_task[numbers.start] = writers[place].close()
        return report

    def results(self, report: Report) -> Any:
        found = [
            output.result(self.folder, f"{self.name}{n:x}")
            for n, output in enumerate(report.outputs)
        ]
        return tuple(found) if report.is_tuple else found[0]

    def _begin(self, out: Out[Any], first: int) -> _Output:
        if isinstance(out, Summed | Listed):
            return _Output(type(out), by_task={first: []})
        assert isinstance(out, Stored), f"{self.step} returned a bare {type(out)}"
        return _Output(Stored, out.kind, out.receivers)
