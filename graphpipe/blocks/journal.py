"""Keep finished work in the work folder, so that the same command carries on after a crash.

An entry holds a step's small result, and the size of every file that existed when it ended. A
repeat goes on from the last entry whose files are all there. Kept steps return their results
without running, so the code that calls them needs no other state.
"""

import dataclasses
import io
import itertools
import pickle
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from graphpipe.blocks.datasets import DROPPED, KEPT, FileDataset
from graphpipe.errors import GraphpipeError
from graphpipe.storage import Location

T = TypeVar("T")
DATASETS = "blocks"
"""The subfolder with a folder for each of a runner's datasets."""
_ENTRIES = "_journal"
_PLAIN = {"range", "dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"}


@dataclass(frozen=True)
class _Entry:
    name: str
    key: str
    value: Any
    files: dict[Location, int]


class _DataUnpickler(pickle.Unpickler):
    """Builds only arrays and our own records, so an entry cannot make the driver run code."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package in ("builtins", "numpy") and name in _PLAIN:
            return super().find_class(module, name)
        if package == "graphpipe" and "__" not in module and "." not in name:
            found = super().find_class(module, name)
            if found is FileDataset or dataclasses.is_dataclass(found):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


class Journal:
    def __init__(
        self,
        folder: Location,
        keys: Collection[str],
        written: Location,
        guard: Callable[[], None] = lambda: None,
    ) -> None:
        """Resume from the entries made under any of the `keys`, and delete all else in `folder`.

        `written` is a folder outside it that steps fill. `guard` is called before each entry.
        """
        self._folder, self._written, self._guard = folder, written, guard
        self._entries = list(itertools.takewhile(lambda e: e.key in keys, self._read()))
        present = self._files() | written.files()
        while self._entries and not self._entries[-1].files.items() <= present.items():
            self._entries.pop()
        for name in sorted((folder / _ENTRIES).names(), reverse=True):
            if not name.isdecimal() or int(name) >= len(self._entries):
                (folder / _ENTRIES / name).remove()
        needed = {self._unit(file) for file in self._last_files()}
        for unit in set(map(self._unit, folder.files())) - needed - {folder / _ENTRIES}:
            unit.remove()
        for marker in self._marked(DROPPED):
            marker.remove()

    def has(self, name: str) -> bool:
        return any(entry.name == name for entry in self._entries)

    def keep(self, name: str, step: Callable[[], T], key: str, writes: bool = False) -> T:
        """Return the step's result, running it only if it is not kept.

        Say if it `writes` to the folder outside.
        """
        for entry in self._entries:
            if entry.name == name:
                return cast(T, entry.value)
        value = step()
        files = self.check()
        dropped = {marker.parent for marker in self._marked(DROPPED)}
        files = {file: size for file, size in files.items() if file.parent not in dropped}
        datasets = {file.parent for file in files if file.parent.parent == self._folder / DATASETS}
        for dataset in datasets - {marker.parent for marker in self._marked(KEPT)}:
            (dataset / KEPT).write_text("")
        entry = _Entry(name, key, value, files | (self._written.files() if writes else {}))
        with (self._folder / _ENTRIES / f"{len(self._entries):04}").create() as stream:
            stream.write(pickle.dumps(entry))
        self._entries.append(entry)
        for dataset in dropped:
            dataset.remove()
        return value

    def check(self) -> dict[Location, int]:
        """Return the work files, or fail if one that the last step could have read is gone."""
        self._guard()
        files = self._files()
        present = files | self._written.files()
        for file, size in self._last_files().items():
            if present.get(file) != size:
                raise GraphpipeError(
                    f"{file} was deleted or cut short while the job ran. Run the same command "
                    "again, which rebuilds it."
                )
        return files

    def _read(self) -> list[_Entry]:
        entries = []
        for number in itertools.count():
            try:
                with (self._folder / _ENTRIES / f"{number:04}").stream() as stream:
                    entries.append(_DataUnpickler(io.BytesIO(stream.read())).load())
            except (FileNotFoundError, EOFError, pickle.UnpicklingError):
                break
        return entries

    def _last_files(self) -> dict[Location, int]:
        return self._entries[-1].files if self._entries else {}

    def _files(self) -> dict[Location, int]:
        """List the data, without markers and entries."""
        return {
            file: size
            for file, size in self._folder.files().items()
            if not file.name.startswith("_") and file.parent.name != _ENTRIES
        }

    def _marked(self, marker: str) -> list[Location]:
        return [file for file in (self._folder / DATASETS).files() if file.name == marker]

    def _unit(self, file: Location) -> Location:
        """Return the top-level folder or the dataset that holds a file."""
        names = file.path.removeprefix(f"{self._folder.path}/").split("/")
        return self._folder / "/".join(names[: 2 if names[0] == DATASETS else 1])
