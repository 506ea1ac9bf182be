"""Know which work files there are, and delete them: at once, or while the job goes on."""

import contextlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from graphpipe.blocks.parquet import Sums
from graphpipe.format.ownership import clear_data
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_files


class WorkFiles:
    def __init__(self, folder: Location, in_background: bool = False) -> None:
        self.folder = folder
        self.new: Sums = {}
        """Those that no checkpoint has yet."""
        self._deleter = ThreadPoolExecutor(1) if in_background else None

    def clear(self, frame: Location) -> None:
        """Empty a frame's folder now."""
        self.new = {f: known for f, known in self.new.items() if not is_below(f, frame)}
        clear_data(frame)

    def delete(self, files: Collection[Location]) -> None:
        """Take files whose names are never used again."""
        for file in files:
            self.new.pop(file, None)
        self._deleter.submit(remove_files, [*files]) if self._deleter else remove_files([*files])

    def settle(self) -> None:
        """Wait for the deletions. What one has failed to delete goes with the work folder."""
        if self._deleter:
            self._deleter.submit(contextlib.nullcontext).result()


def is_below(file: Location, folder: Location) -> bool:
    return file.path.startswith(f"{folder.path}/")
