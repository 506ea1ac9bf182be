"""Read a task's receivers from one shuffle file: mapped, from a copy, or a window at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.records import Column
from graphpipe.blocks.shuffle import copies
from graphpipe.blocks.shuffle.files import ShuffleFile, Slices, Span, parsed
from graphpipe.blocks.shuffle.packing import SLACK
from graphpipe.errors import DamageError
from graphpipe.storage import background, traffic
from graphpipe.storage.location import Location


class Segment(NamedTuple):
    column: Column
    data: memoryview
    """With `SLACK` bytes after the slices."""
    values: int


class _Window(NamedTuple):
    spans: range
    data: memoryview | Future[memoryview]
    is_copy: bool = False


class OpenFile:
    """Reads the segments of some `receivers`, best in their order."""

    def __init__(
        self, listed: ShuffleFile, source: Location | bytes, receivers: range, is_reread: bool
    ) -> None:
        """`source` is the folder, or the content. What `is_reread` is worth a copy."""
        self._listed, self._is_reread = listed, is_reread
        self._starts: list[int] = listed.starts.tolist()
        self._last, self._parsed = listed.spans(receivers).stop, dict[int, Span]()
        self._windows: list[_Window] = []
        self._copy: Path | None = None
        whole, self._is_mapped = range(len(self._starts) - 1), False
        if isinstance(source, bytes):
            self._windows.append(_Window(whole, memoryview(source)))
            return
        self._file, self._is_mapped = listed.within(source), source.is_local
        if self._is_mapped:
            self._windows.append(_Window(whole, self._mapped()))
        elif copy := copies.find(path := copies.path_of(listed.name)):
            self._windows.append(_Window(whole, copy, is_copy=True))
        else:
            self._copy = path if is_reread else None

    def _mapped(self) -> memoryview:
        try:
            with self._file.open() as stream:
                data = memoryview(stream.read_buffer()).cast("B")
        except FileNotFoundError:
            raise DamageError.of(self._file, "was deleted") from None
        if len(data) != self._starts[-1]:
            raise DamageError.of(self._file, "was changed or cut short")
        return data

    def _fetched(self, spans: range, copy: Path | None) -> memoryview:
        try:
            data = self._file.read_bytes(range(self._starts[spans.start], self._starts[spans.stop]))
        except (FileNotFoundError, PermissionError):  # A store also refuses a range past the end.
            if self._file.size() == self._starts[-1]:
                raise
            raise DamageError.of(self._file, "was deleted or cut short") from None
        copies.keep(copy, data)
        return memoryview(data)

    def expect(self, receivers: range, ahead: int = 0) -> None:
        """Begin to fetch some receivers' spans, and the next ones up to `ahead` bytes in all."""
        spans, starts = self._listed.spans(receivers), self._starts
        held = (w.spans.start <= spans.start and spans.stop <= w.spans.stop for w in self._windows)
        if not any(held):
            reach = int(np.searchsorted(starts, starts[spans.start] + ahead, "right")) - 1
            wanted = range(spans.start, max(spans.stop, min(reach, self._last)))
            path = self._copy and self._copy.with_suffix(f".{wanted.start}-{wanted.stop}")
            if copy := copies.find(path):
                self._windows.append(_Window(wanted, copy, is_copy=True))
            else:
                coming = background.pool().submit(self._fetched, wanted, path)
                self._windows.append(_Window(wanted, coming))

    def _span(self, number: int) -> Span:
        """It must be one of a receiver that is expected."""
        if number not in self._parsed:
            window = next(w for w in self._windows if number in w.spans)
            data = window.data.result() if isinstance(window.data, Future) else window.data
            start, stop = (
                self._starts[number + n] - self._starts[window.spans.start] for n in (0, 1)
            )
            if self._is_mapped:
                traffic.count(bytes_read=stop - start)
            span = parsed(self._listed, number, data[start:stop])
            if not span and window.is_copy:
                span = parsed(self._listed, number, self._fetched(range(number, number + 1), None))
            if not span:
                raise DamageError.of(self._file, "was changed")
            self._parsed = {number: span}
        return self._parsed[number]

    def segments(self, receiver: int, fields: Sequence[str] | None = None) -> list[Segment]:
        """Return the receiver's segments that have a slice, of some `fields` or of all."""
        listed, found = self._listed, []
        self.expect(range(receiver, receiver + 1))
        for at, column in enumerate(
            listed.columns, (receiver - listed.first) * len(listed.columns)
        ):
            if fields is None or column.field in fields:
                index, data = self._span(at // listed.stride)
                *before, (size, values) = index[: at % listed.stride + 1].tolist()
                start = sum(earlier for earlier, _ in before)
                found += (
                    [Segment(column, data[start : start + size + SLACK], values)] if size else []
                )
        return found

    def slices(self, receivers: range, columns: Sequence[Column]) -> Iterator[Slices]:
        """Yield all that is for the expected receivers, for a file that has these `columns`."""
        listed = self._listed
        places = np.array([columns.index(column) for column in listed.columns])
        for number in listed.spans(receivers):
            index, data = self._span(number)
            to, place = np.divmod(number * listed.stride + np.arange(len(index)), len(places))
            low, high = np.searchsorted(to + listed.first, [receivers.start, receivers.stop])
            taken = low + np.flatnonzero(index[low:high, 0])
            held = data[index[:low, 0].sum() : index[:high, 0].sum()]
            sizes, counts = index[taken].T
            yield Slices(places[place[taken]], to[taken] + listed.first, counts, sizes, held)

    def pass_by(self, receiver: int) -> bool:
        """Let go of what was fetched for no later receiver, and say if anything is left."""
        following = self._listed.spans(range(receiver + 1, self._listed.stop)).start
        self._windows = [
            w for w in self._windows if w.spans.stop > following or not isinstance(w.data, Future)
        ]
        self._parsed = {n: span for n, span in self._parsed.items() if n >= following}
        return any(isinstance(window.data, Future) for window in self._windows)
