"""A store that is reached through one of Arrow's filesystems."""

from pyarrow import fs

from graphpipe.storage.backends.base import FOLDER, Info, OpenFile, Store


class ArrowStore(Store):
    def __init__(self, filesystem: fs.FileSystem, bucket: str = "") -> None:
        self._filesystem, self._bucket = filesystem, bucket

    def info(self, path: str) -> Info | None:
        found = self._filesystem.get_file_info(self._bucket + path)
        return None if found.type == fs.FileType.NotFound else _info(found)

    def listing(self, path: str, recursive: bool) -> dict[str, Info]:
        whole = self._bucket + path
        selector = fs.FileSelector(whole, allow_not_found=True, recursive=recursive)
        try:
            found = self._filesystem.get_file_info(selector)
        except NotADirectoryError:
            return {}
        return {entry.path.removeprefix(whole).strip("/"): _info(entry) for entry in found}

    def open(self, path: str) -> OpenFile:
        file = self._filesystem.open_input_file(self._bucket + path)
        return OpenFile(file.size(), lambda start, count: file.read_at(count, start), file.close)

    def read(self, path: str) -> bytes:
        with self._filesystem.open_input_stream(self._bucket + path, compression=None) as file:
            return bytes(file.read())

    def delete_file(self, path: str) -> None:
        self._filesystem.delete_file(self._bucket + path)

    def delete_folder(self, path: str) -> None:
        self._filesystem.delete_dir(self._bucket + path)


def _info(found: fs.FileInfo) -> Info:
    if found.type == fs.FileType.Directory:
        return FOLDER
    return Info(False, found.size, found.mtime_ns and found.mtime_ns / 1e9)
