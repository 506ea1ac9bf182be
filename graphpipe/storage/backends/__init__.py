"""A module for each kind of store. Each is imported on first use, since their clients are slow."""

import functools
import importlib
import os

from graphpipe.errors import InputError
from graphpipe.storage import access
from graphpipe.storage.backends.base import Store
from graphpipe.storage.backends.disk import Disk

_MODULES = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["abfs", "abfss", "wasb", "wasbs"], "azure"),
    **dict.fromkeys(["hdfs", "viewfs"], "hdfs"),
}
_DISK = Disk()


def kind_of(root: str) -> str | None:
    """Return None if there is no client for `scheme://authority`."""
    return _MODULES.get(root.partition("://")[0]) if root else "disk"


def store_at(root: str) -> Store:
    if not root:
        return _DISK
    if root.startswith("dbfs:"):
        raise InputError(
            "Cannot keep files on dbfs:, since only Spark's JVM reaches it and graphpipe's Python "
            "tasks must too. Give a path in /Volumes, or the bucket's own URI."
        )
    if not kind_of(root):
        raise InputError(
            f"Cannot open {root}, since graphpipe has no client for it. Give a path, or a URI "
            f"with one of {', '.join(_MODULES)}."
        )
    return _connect(root, os.getpid(), **access.current())


@functools.lru_cache(32)
def _connect(root: str, _process: int, /, **settings: str) -> Store:
    """A forked process must not share its parent's connections."""
    try:
        module = importlib.import_module(f"{__name__}.{kind_of(root)}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot open {root}: {error}. Install graphpipe's requirements."
        ) from None
    store: Store = module.connect(root, settings)
    return store
