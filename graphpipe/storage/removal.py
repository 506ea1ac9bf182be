"""Delete what is chosen below a folder, and nothing else. A folder goes in no other way."""

import contextlib
import os
from collections.abc import Callable, Sequence

from graphpipe.storage.backends.base import folders_above
from graphpipe.storage.location import Location
from graphpipe.storage.retries import requested


def remove_where(folder: Location, chosen: Callable[[str], object]) -> list[Location]:
    """Return what was not `chosen`. The folder itself goes if that is nothing.

    Paths are relative, and a folder's ends with `/`. Links are neither followed nor deleted.
    """
    listed = folder.listing(recursive=True)
    folders = {path for path, info in listed.items() if info.is_folder}
    folders |= folders_above(listed)  # An object store need not list them.
    paths = sorted({*listed, *folders}, key=lambda path: path.split("/"))
    left: list[str] = []
    for path in paths:
        inside_one_left = left and path.startswith(f"{left[-1]}/")
        if not inside_one_left and (
            _is_link(folder / path) or not chosen(path + "/" * (path in folders))
        ):
            left.append(path)

    store, root = folder.store, folder.path
    if left or _is_link(folder):
        opened = {"", *folders_above(left)}
        outermost = {path for path in paths if path.rpartition("/")[0] in opened} - {*left, *opened}
        doomed = {f"{root}/{path}": path in folders for path in outermost}
    else:
        doomed = {root: True} if paths or folder.is_folder() else {}
    for path, is_folder in doomed.items():
        with contextlib.suppress(FileNotFoundError):
            requested(store.delete_folder if is_folder else store.delete_file, path)
    return [folder / path for path in left]


def remove_files(files: Sequence[Location]) -> None:
    """Delete files of one store, with as few requests as it allows."""
    if files:
        requested(files[0].store.delete_files, [file.path for file in files])


def _is_link(entry: Location) -> bool:
    return not entry.root and os.path.islink(entry.path)
