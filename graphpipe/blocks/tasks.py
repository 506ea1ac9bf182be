"""One call of a step: fill in its arguments, put away its results, and report on them."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from graphpipe.blocks.exchange import Block, Blocks, Listed, Out, PerBlock, Stored, Summed
from graphpipe.blocks.stores import FileStore, MemoryStore, Store, write_entry
from graphpipe.storage.location import Location


def per_block(value: Any) -> Iterator[PerBlock]:
    if isinstance(value, PerBlock):
        yield value
    elif isinstance(value, tuple):
        for member in value:
            yield from per_block(member)


def _filled_in(value: Any, block: Block) -> Any:
    if isinstance(value, PerBlock):
        return value.at(block)
    if isinstance(value, tuple) and next(per_block(value), None):
        return getattr(value, "_make", tuple)(_filled_in(member, block) for member in value)
    return value


@dataclass
class _Output:
    """What some blocks have returned in one place of their results."""

    way: type
    kind: type = object
    receivers: int | None = None
    total: Any = None
    by_block: dict[int, list[Any]] = field(default_factory=dict)
    """Listed values, entries held in memory, or the names of entries in files."""

    def merge(self, other: _Output) -> None:
        self.total = self.total + other.total if self.way is Summed else None
        self.by_block |= other.by_block

    def result(self, folder: Location | None) -> Any:
        items = [item for number in sorted(self.by_block) for item in self.by_block[number]]
        if self.way in (Summed, Listed):
            return self.total if self.way is Summed else items
        names = range(len(items)) if folder and items == list(range(len(items))) else items
        store: Store = FileStore(folder, names) if folder else MemoryStore(items)
        return Blocks(self.kind, (store,), self.receivers)


@dataclass
class Report:
    outputs: list[_Output]
    is_tuple: bool

    def __add__(self, other: Report) -> Report:
        for own, theirs in zip(self.outputs, other.outputs, strict=True):
            own.merge(theirs)
        return self


@dataclass(frozen=True)
class Task:
    step: Callable[..., Any]
    arguments: tuple[Any, ...]
    blocks: int
    folder: Location | None
    """Under which each output gets a folder. With None, they stay in memory."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:-1])

    def __call__(self, number: int) -> Report:
        returned = self.step(*_filled_in(self.arguments, Block(number, self.blocks)))
        outs = returned if (is_tuple := isinstance(returned, tuple)) else (returned,)
        return Report([self._put(place, number, out) for place, out in enumerate(outs)], is_tuple)

    def results(self, report: Report) -> Any:
        found = [output.result(self._folder_of(n)) for n, output in enumerate(report.outputs)]
        return tuple(found) if report.is_tuple else found[0]

    def _folder_of(self, place: int) -> Location | None:
        return self.folder / f"{self.name}{place:x}" if self.folder else None

    def _put(self, place: int, number: int, out: Out[Any]) -> _Output:
        if isinstance(out, Summed):
            return _Output(Summed, total=out.value)
        if isinstance(out, Listed):
            return _Output(Listed, by_block={number: [out.value]})
        assert isinstance(out, Stored), f"{self.step} returned a bare {type(out)}"
        items: list[Any] = []
        for entry in out.entries:
            if folder := self._folder_of(place):
                items.append(f"{number}-{len(items)}" if items else number)
                write_entry(folder, items[-1], entry)
            else:
                items.append(entry)
        return _Output(Stored, out.kind, out.receivers, by_block={number: items})
