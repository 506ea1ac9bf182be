"""HDFS, through a client that needs no Java. It also reads the files in HADOOP_CONF_DIR.

Arrow's would not do: it deletes a file before it replaces it, and takes any error for "not found".
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from graphpipe.errors import InputError
from graphpipe.storage.backends.base import FOLDER, PIECE_BYTES, Info, OpenFile, RemoteStore

_PATIENCE = {"dfs.client.failover.max.attempts": "3"}
"""Of each call. The client would go on for minutes."""
_REFUSED = re.compile("AccessControlException|ParentNotDirectory|InvalidPath|SASL|GSSAPI")
_processes: set[int] = set()


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        text = "HDFS: " + " ".join(str(error).splitlines()[:2])
        if "FileNotFoundException" in text:
            raise FileNotFoundError(text) from None
        raise (PermissionError if _REFUSED.search(text) else OSError)(text) from None


class Hdfs(RemoteStore):
    kind = "hdfs"
    schemes: ClassVar = {"hdfs": "hdfs", "viewfs": "viewfs"}
    has_buckets = False
    imports = ("hdfs_native",)
    options = (
        r"fs\.defaultFS|fs\.viewfs\.mounttable|hadoop\.security\.authentication|dfs\.(nameservices|"
        r"ha\.namenodes|namenode\.rpc-address|client\.(failover\.proxy|use\.datanode\.hostname))"
    )

    def __init__(self, root: str, settings: Mapping[str, str]) -> None:
        from hdfs_native import Client

        _processes.add(os.getpid())
        if len(_processes) > 1:  # The client's threads are gone, and it would wait for ever.
            raise InputError("Cannot reach HDFS after a fork. Start this process with spawn.")
        self._root = root
        self._settings = {k: v for k, v in settings.items() if re.match(self.options, k)}
        try:
            named = root if root.partition("://")[2] else None
            self._client = Client(named, self._settings | _PATIENCE)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"Cannot open {root}: {error}. Write hdfs://host:port/path, or point "
                "HADOOP_CONF_DIR at the cluster's configuration."
            ) from None

    def info(self, path: str) -> Info | None:
        with contextlib.suppress(FileNotFoundError), _as_os_errors():
            try:
                return _info(self._client.get_file_info(path or "/"))
            except RuntimeError as error:
                if "is not a directory" not in str(error):  # Then a file stands above it.
                    raise
        return None

    def listing(self, path: str, recursive: bool) -> dict[str, Info]:
        """Folders are walked here, so that one that goes meanwhile does not hide the others."""
        try:
            with _as_os_errors():
                entries = [e for e in self._client.list_status(path or "/") if e.path != path]
        except FileNotFoundError:
            return {}
        except PermissionError:
            if self.info(path):
                raise
            return {}
        found = {entry.path.rpartition("/")[2]: _info(entry) for entry in entries}
        for name in [name for name, info in found.items() if recursive and info.is_folder]:
            inside = self.listing(f"{path}/{name}", recursive)
            found |= {f"{name}/{rest}": info for rest, info in inside.items()}
        return found

    @_as_os_errors()
    def open(self, path: str) -> OpenFile:
        file = self._client.read(path)
        return OpenFile(len(file), _as_os_errors()(file.read_range))

    @_as_os_errors()
    def read(self, path: str) -> bytes:
        return self._client.read(path).read()

    @_as_os_errors()
    def upload(self, source: str, path: str) -> None:
        with self.draft_of(path) as draft, open(source, "rb") as data:
            with self._client.create(draft) as file:
                shutil.copyfileobj(data, file, PIECE_BYTES)
            self._client.rename(draft, path, overwrite=True)

    @_as_os_errors()
    def delete_file(self, path: str) -> None:
        self._client.delete(path)

    @_as_os_errors()
    def delete_folder(self, path: str) -> None:
        self._client.delete(path, recursive=True)

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        return self._root + path, self._settings


def _info(status: Any) -> Info:
    return FOLDER if status.isdir else Info(False, status.length, status.modification_time / 1000)
