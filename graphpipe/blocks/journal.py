"""Keep finished work in the work folder, so that the same command carries on after a crash.

An entry holds a step's small result, and how the files that are in use have changed since the
entry before. A repeat goes on from the last entry whose files are all whole. Steps that have an
entry return their results without running, so the code that calls them needs no other state.
"""

import itertools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import cattrs
import numpy as np

from graphpipe.blocks import parquet
from graphpipe.blocks.files import WorkFiles
from graphpipe.blocks.saving import converter
from graphpipe.blocks.shuffle import files as shuffle
from graphpipe.errors import DamageError
from graphpipe.format import ownership
from graphpipe.storage.checksummed import CHECKSUM, read_checksummed, with_checksum
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_files

T = TypeVar("T")
VERSION = 10
"""Raise it when a saved record or a work file changes its form. Other entries are discarded."""
_ENTRIES = ownership.JOURNAL
_OUTSIDE = "/"
"""Starts the path of a file in the folder outside."""
SELF_CHECKED = "whole"

Files = dict[str, tuple[int, str]]
"""The size and the `checksum` of each file, by its relative path."""


class Keys(NamedTuple):
    """What an entry must have been made under, to be of use."""

    usual: str
    by_name: Mapping[str, Sequence[str]] = {}

    def of(self, name: str) -> Sequence[str]:
        """Any of them will do. A new entry gets the first."""
        return self.by_name.get(name, [self.usual])


@dataclass(frozen=True)
class _Entry:
    version: int
    name: str
    key: str
    value: Any
    added: Files
    removed: list[str]


def _in_use(entries: Sequence[_Entry], before: Mapping[str, tuple[int, str]] = {}) -> Files:
    files = dict(before)
    for entry in entries:
        for path in entry.removed:
            del files[path]
        files |= entry.added
    return files


class Journal:
    def __init__(
        self,
        work: WorkFiles,
        keys: Keys,
        written: Location,
        guard: Callable[[], None],
        checksums: Callable[[list[tuple[Location, bool]], int], list[str]],
    ) -> None:
        """Resume from the entries made under the `keys`, and delete all other work.

        `written` is a folder outside that steps fill. `guard` is called before each entry.
        `checksums` takes the `checksum` of some files, given their size together.
        """
        self._work, self._keys, self._written, self._guard = work, keys, written, guard
        self._folder = folder = work.folder
        self._checksums, self._records = checksums, converter(folder)
        self._released: set[Location] = set()
        self._entries = list(itertools.takewhile(lambda e: e.key in keys.of(e.name), self._read()))
        held = folder.files()
        sizes, found = held | self._outside(), cast(Files, {})
        while self._entries:
            files = _in_use(self._entries)
            if all(sizes.get(path) == size for path, (size, _) in files.items()):
                found |= self._summed({path: sizes[path] for path in files.keys() - found})
                if files.items() <= found.items():
                    break
            self._entries.pop()
        self._files = _in_use(self._entries)
        needed = {*self._files, *(f"{_ENTRIES}/{n:04}.json" for n in range(len(self._entries)))}
        stale = sorted(filter(ownership.is_work, held.keys() - needed))  # Entries go first.
        remove_files([folder / path for path in stale])

    def has(self, name: str) -> bool:
        return any(entry.name == name for entry in self._entries)

    def release(self, files: Collection[Location]) -> None:
        """Delete files now or, if the last entry needs them, after the next."""
        needed = {file for file in files if self._path(file) in self._files}
        self._released |= needed
        self._work.delete({*files} - needed)

    def checkpoint(
        self, name: str, step: Callable[[], T], kind: Any, written: Callable[[T], Files] | None
    ) -> T:
        """Return the step's result, of the type `kind`, running it only if it has no entry.

        A step that makes only shuffle files has no `written`, and nothing is listed for it. For
        any other, `written` lists what it wrote to the folder outside.
        """
        for number, entry in enumerate(self._entries):
            if entry.name == name:
                return cast(T, self._recalled(number, kind))
        value = step()
        self._guard()
        added = {self._path(file): known for file, known in self._work.new.items()}
        if written:
            added |= {_OUTSIDE + path: known for path, known in written(value).items()}
            self._frames(self._files | added)
        saved = json.dumps(self._records.unstructure(value, kind), default=np.generic.item)
        removed = sorted(map(self._path, self._released))
        entry = _Entry(VERSION, name, self._keys.of(name)[0], json.loads(saved), added, removed)
        self._entry_file(len(self._entries)).write_bytes(
            json.dumps(with_checksum(vars(entry))).encode()
        )
        self._entries.append(entry)
        self._files = _in_use([entry], self._files)
        self._work.new.clear()
        self._work.delete(self._released)
        self._released = set()
        return value

    def _frames(self, files: Files) -> dict[str, int]:
        """Return the sizes of the work files that are no shuffle files, or fail if one is gone.

        Spark would pass over that in silence. A shuffle file is checked whenever it is read.
        """
        frames = (self._folder / ownership.FRAMES).files()
        sizes = {f"{ownership.FRAMES}/{path}": n for path, n in frames.items()}
        sizes |= self._outside() if any(path[0] == _OUTSIDE for path in files) else {}
        for path, (size, sha) in files.items():
            if sha != SELF_CHECKED and sizes.get(path) != size:
                raise DamageError.of(self._file(path), "was deleted or cut short")
        return {path: size for path, size in sizes.items() if path in files and path[0] != _OUTSIDE}

    def audit(self) -> None:
        """Fail if a kept file that is no shuffle file has changed."""
        self._guard()
        for path, found in self._summed(self._frames(self._files)).items():
            if found != self._files[path]:
                raise DamageError.of(self._file(path), "was changed")

    def discard(self, error: DamageError) -> None:
        """Delete the file or the frame that an error names. It may be damaged before its sum."""
        for path in filter(ownership.is_work, self._folder.files()):
            if str(error).startswith((f"{(file := self._folder / path)} ", f"{file.parent} ")):
                file.remove()

    def _path(self, file: Location) -> str:
        return file.path.removeprefix(f"{self._folder.path}/")

    def _entry_file(self, number: int) -> Location:
        return self._folder / _ENTRIES / f"{number:04}.json"

    def _file(self, path: str) -> Location:
        return self._written / path[1:] if path[0] == _OUTSIDE else self._folder / path

    def _read(self) -> list[_Entry]:
        entries: list[_Entry] = []
        while (saved := read_checksummed(self._entry_file(len(entries)))) and CHECKSUM in saved:
            if saved["version"] != VERSION:
                break
            entries.append(cattrs.structure(saved, _Entry))
        return entries

    def _recalled(self, number: int, kind: Any) -> Any:
        try:
            return self._records.structure(self._entries[number].value, kind)
        except (cattrs.BaseValidationError, TypeError, ValueError):
            self._entry_file(number).remove()
            raise DamageError.of(self._entry_file(number), "proved unreadable") from None

    def _outside(self) -> dict[str, int]:
        return {_OUTSIDE + path: size for path, size in self._written.files().items()}

    def _summed(self, sizes: Mapping[str, int]) -> Files:
        files = [(self._file(path), path[0] != _OUTSIDE) for path in sizes]
        sums = self._checksums(files, sum(sizes.values()))
        return dict(zip(sizes, zip(sizes.values(), sums, strict=True), strict=True))


def checksum(file: Location, is_work: bool) -> str:
    """A shard has the sum that its manifest wants, and a work file a quicker one."""
    if file.name.endswith(shuffle.SUFFIX):
        return SELF_CHECKED if shuffle.is_whole(file) else ""
    return parquet.checksum(file) if is_work else file.sha256()
