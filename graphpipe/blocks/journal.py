"""Keep finished work in the work folder, so that the same command carries on after a crash.

An entry holds a step's small result, and the size and checksum of every file that existed when
it ended. A repeat goes on from the last entry whose files are all whole. Kept steps return their
results without running, so the code that calls them needs no other state.
"""

import itertools
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import cattrs
import numpy as np

from graphpipe import ownership
from graphpipe.blocks import batches
from graphpipe.blocks.datasets import DROPPED, KEPT
from graphpipe.blocks.records import converter
from graphpipe.blocks.runners import InProcessRunner, Runner
from graphpipe.errors import DamageError
from graphpipe.sealed import CHECKSUM, read_sealed, seal
from graphpipe.storage import Location

T = TypeVar("T")
DATASETS = "blocks"
"""The subfolder with a folder for each of a runner's datasets."""
VERSION = 2
"""Raise it when a kept record or a work file changes its form. Other entries are discarded."""
_ENTRIES = "_journal"
_OUTSIDE = "/"
"""Starts the path of a file in the folder outside."""
_DRIVER_BYTES = 2**26
"""Reading less than this on the driver is quicker than a Spark job."""
_SELF_CHECKED = "whole"

Files = dict[str, tuple[int, str]]
"""The size and the SHA-256 of each file, by its relative path."""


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
        keys: Collection[str],
        written: Location,
        guard: Callable[[], None] = lambda: None,
        runner: Runner | None = None,
    ) -> None:
        """Resume from the entries made under any of the `keys`, and delete all other work.

        `written` is a folder outside that steps fill. `guard` is called before each entry.
        The `runner` reads the files for their checksums.
        """
        self._folder, self._written, self._guard = folder, written, guard
        self._runner, self._records = runner or InProcessRunner(), converter(folder)
        self._entries = list(itertools.takewhile(lambda e: e.key in keys, self._read()))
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
        self._protect(self._files)

    def has(self, name: str) -> bool:
        return any(entry.name == name for entry in self._entries)

    def keep(
        self,
        name: str,
        step: Callable[[], T],
        kind: Any,
        key: str,
        written: Callable[[T], Files] = lambda _: {},
    ) -> T:
        """Return the step's result, of the type `kind`, running it only if it is not kept.

        `written` lists what the step wrote to the folder outside.
        """
        for number, entry in enumerate(self._entries):
            if entry.name == name:
                return cast(T, self._recalled(number, kind))
        value = step()
        sizes = self.check()
        dropped = {path.rpartition("/")[0] for path in sizes if path.endswith(f"/{DROPPED}")}
        live = {
            path: size
            for path, size in sizes.items()
            if _is_data(path) and path.rpartition("/")[0] not in dropped
        }
        files = {p: known for p, known in self._files.items() if p in live or p[0] == _OUTSIDE}
        new = {path: size for path, size in live.items() if path not in files}
        added = {p: (size, _SELF_CHECKED) for p, size in new.items() if p.endswith(batches.SUFFIX)}
        added |= self._summed({path: size for path, size in new.items() if path not in added})
        self._protect(added)
        files |= added | {_OUTSIDE + path: known for path, known in written(value).items()}
        saved = json.dumps(self._records.unstructure(value, kind), default=np.generic.item)
        entry = _Entry(VERSION, name, key, json.loads(saved), files)
        self._entry_file(len(self._entries)).write_json(seal(vars(entry)), durable=False)
        self._entries.append(entry)
        for dataset in dropped:
            ownership.clear_data(self._folder / dataset)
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
        runner = self._runner if sum(sizes.values()) > _DRIVER_BYTES else InProcessRunner()
        sums = runner.run(_checksum, len(sizes), [self._file(path) for path in sizes])
        return dict(zip(sizes, zip(sizes.values(), sums, strict=True), strict=True))

    def _protect(self, files: Files) -> None:
        """Mark the files' datasets, so that dropping one leaves it until the next entry."""
        for dataset in {p.rpartition("/")[0] for p in files if p.startswith(f"{DATASETS}/")}:
            (self._folder / dataset / KEPT).write_text("", durable=False)


def _is_data(path: str) -> bool:
    name = path.rpartition("/")[2]
    marks = name.lstrip(".").startswith("_") or name.endswith(".tmp") or path.startswith("_")
    return ownership.is_work(path) and not marks


def _checksum(number: int, files: list[Location]) -> str:
    if files[number].name.endswith(batches.SUFFIX):
        return _SELF_CHECKED if batches.is_whole(files[number]) else ""
    return files[number].sha256()
