"""Keep finished work in the work folder, so that the same command carries on after a crash.

An entry holds a step's small result, and the size and checksum of every file that existed when
it ended. A repeat goes on from the last entry whose files are all whole. Steps that have an entry
return their results without running, so the code that calls them needs no other state.
"""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import cattrs
import numpy as np

from graphpipe.blocks import batches
from graphpipe.blocks.saving import converter
from graphpipe.errors import DamageError
from graphpipe.format import ownership
from graphpipe.storage.location import Location
from graphpipe.storage.sealed import CHECKSUM, read_sealed, seal

T = TypeVar("T")
VERSION = 3
"""Raise it when a saved record or a work file changes its form. Other entries are discarded."""
_ENTRIES = ownership.JOURNAL
_OUTSIDE = "/"
"""Starts the path of a file in the folder outside."""
_SELF_CHECKED = "whole"

Files = dict[str, tuple[int, str]]
"""The size and the SHA-256 of each file, by its relative path."""


class Keys(NamedTuple):
    """What an entry must have been made under, to be of use."""

    usual: str
    by_name: Mapping[str, str] = {}

    def of(self, name: str) -> str:
        return self.by_name.get(name, self.usual)


@dataclass(frozen=True)
class _Entry:
    version: int
    name: str
    key: str
    value: Any
    files: Files


class Journal:
    def __init__(
        self,
        folder: Location,
        keys: Keys,
        written: Location,
        guard: Callable[[], None],
        checksums: Callable[[list[Location], int], list[str]],
    ) -> None:
        """Resume from the entries made under the `keys`, and delete all other work.

        `written` is a folder outside that steps fill. `guard` is called before each entry.
        `checksums` takes the `checksum` of some files, given their size together.
        """
        self._folder, self._keys, self._written, self._guard = folder, keys, written, guard
        self._checksums, self._records = checksums, converter(folder)
        self._released: set[Location] = set()
        self._entries = list(itertools.takewhile(lambda e: e.key == keys.of(e.name), self._read()))
        sizes, found = self._sizes(), cast(Files, {})
        while self._entries:
            files = self._entries[-1].files
            if all(sizes.get(path) == size for path, (size, _) in files.items()):
                found |= self._summed({path: sizes[path] for path in files.keys() - found})
                if files.items() <= found.items():
                    break
            self._entries.pop()
        needed = {*self._files, *(f"{_ENTRIES}/{n:04}.json" for n in range(len(self._entries)))}
        for path in sorted(folder.files().keys() - needed):  # Stale entries go first.
            if ownership.is_work(path):
                (folder / path).remove()

    def has(self, name: str) -> bool:
        return any(entry.name == name for entry in self._entries)

    def release(self, folder: Location) -> None:
        """Delete a folder of data now or, if the last entry needs it, after the next."""
        prefix = f"{folder.path.removeprefix(self._folder.path)}/"[1:]
        if any(path.startswith(prefix) for path in self._files):
            self._released.add(folder)
        else:
            ownership.clear_data(folder)

    def checkpoint(
        self,
        name: str,
        step: Callable[[], T],
        kind: Any,
        written: Callable[[T], Files] = lambda _: {},
    ) -> T:
        """Return the step's result, of the type `kind`, running it only if it has no entry.

        `written` lists what the step wrote to the folder outside.
        """
        for number, entry in enumerate(self._entries):
            if entry.name == name:
                return cast(T, self._recalled(number, kind))
        value = step()
        live = {
            path: size
            for path, size in self.check().items()
            if _is_data(path) and self._file(path).parent not in self._released
        }
        files = {p: known for p, known in self._files.items() if p in live or p[0] == _OUTSIDE}
        new = {path: size for path, size in live.items() if path not in files}
        added = {p: (size, _SELF_CHECKED) for p, size in new.items() if p.endswith(batches.SUFFIX)}
        added |= self._summed({path: size for path, size in new.items() if path not in added})
        files |= added | {_OUTSIDE + path: known for path, known in written(value).items()}
        saved = json.dumps(self._records.unstructure(value, kind), default=np.generic.item)
        entry = _Entry(VERSION, name, self._keys.of(name), json.loads(saved), files)
        self._entry_file(len(self._entries)).write_json(seal(vars(entry)), durable=False)
        self._entries.append(entry)
        while self._released:
            ownership.clear_data(self._released.pop())
        return value

    def check(self) -> dict[str, int]:
        """Return the files' sizes, or fail if one that the last step could have read is gone."""
        self._guard()
        sizes = self._sizes()
        for path, (size, _) in self._files.items():
            if sizes.get(path) != size:
                raise batches.damaged(self._file(path), "was deleted or cut short")
        return sizes

    def audit(self) -> None:
        """Fail if a kept file has changed. Batch files were checked whenever they were read."""
        sizes = self.check()
        paths = [p for p, (_, sha) in self._files.items() if sha != _SELF_CHECKED and _is_data(p)]
        for path, found in self._summed({path: sizes[path] for path in paths}).items():
            if found != self._files[path]:
                raise batches.damaged(self._file(path), "was changed")

    def discard(self, error: DamageError) -> None:
        """Delete the work file that an error names. It may have been damaged before its sum."""
        for path in self._folder.files():
            if str(error).startswith(f"{self._folder / path} ") and ownership.is_work(path):
                (self._folder / path).remove()

    @property
    def _files(self) -> Files:
        return self._entries[-1].files if self._entries else {}

    def _entry_file(self, number: int) -> Location:
        return self._folder / _ENTRIES / f"{number:04}.json"

    def _file(self, path: str) -> Location:
        return self._written / path[1:] if path[0] == _OUTSIDE else self._folder / path

    def _read(self) -> list[_Entry]:
        entries: list[_Entry] = []
        while (saved := read_sealed(self._entry_file(len(entries)))) and CHECKSUM in saved:
            if saved["version"] != VERSION:
                break
            entries.append(cattrs.structure(saved, _Entry))
        return entries

    def _recalled(self, number: int, kind: Any) -> Any:
        try:
            return self._records.structure(self._entries[number].value, kind)
        except (cattrs.BaseValidationError, TypeError, ValueError):
            self._entry_file(number).remove()
            raise batches.damaged(self._entry_file(number), "proved unreadable") from None

    def _sizes(self) -> dict[str, int]:
        outside = {_OUTSIDE + path: size for path, size in self._written.files().items()}
        return self._folder.files() | outside

    def _summed(self, sizes: Mapping[str, int]) -> Files:
        sums = self._checksums([self._file(path) for path in sizes], sum(sizes.values()))
        return dict(zip(sizes, zip(sizes.values(), sums, strict=True), strict=True))


def _is_data(path: str) -> bool:
    name = path.rpartition("/")[2]
    marks = name.lstrip(".").startswith("_") or name.endswith(".tmp") or path.startswith("_")
    return ownership.is_work(path) and not marks


def checksum(file: Location) -> str:
    if file.name.endswith(batches.SUFFIX):
        return _SELF_CHECKED if batches.is_whole(file) else ""
    return file.sha256()
