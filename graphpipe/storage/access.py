"""Connect to the stores, under Hadoop's names: as Spark was told, or else by the environment."""

import functools
import importlib
import os
from collections.abc import Mapping

from graphpipe.errors import InputError
from graphpipe.storage.backends import azure, disk, gcs, hdfs, s3, s3a
from graphpipe.storage.backends.base import RemoteStore, Store

STORES: tuple[type[RemoteStore], ...] = (s3.S3, gcs.Gcs, azure.Azure, hdfs.Hdfs)
BY_SCHEME = {scheme: store for store in STORES for scheme in store.schemes}
WANTED = f"^({'|'.join(store.options for store in STORES)})"
"""Finds the settings that some store reads."""

_DISK = disk.Disk()
_from_spark: dict[str, str] = {}


def adopt(settings: Mapping[str, str]) -> None:
    """Take what Spark was told. It holds for this process, so that a job's result can be opened."""
    global _from_spark
    _from_spark = dict(settings)


def adopted() -> dict[str, str]:
    return dict(_from_spark)


def current() -> dict[str, str]:
    found = {
        key: value
        for store in STORES
        for key, names in store.variables.items()
        if (value := next(filter(None, map(os.environ.get, names)), None))
    }
    return s3a.overridden(found, _from_spark)


def store_at(root: str) -> Store:
    return _connect(root, os.getpid(), **current()) if root else _DISK


@functools.lru_cache(32)
def _connect(root: str, _process: int, /, **settings: str) -> Store:
    """A forked process must not share its parent's connections."""
    return class_at(root)(root, settings)


def class_at(root: str) -> type[RemoteStore]:
    """Refuse a URI that no installed client reaches."""
    scheme = root.partition("://")[0]
    if scheme == "dbfs":
        raise InputError(
            "Cannot keep files on dbfs:, since only Spark's JVM reaches it and graphpipe's Python "
            "tasks must too. Give a path in /Volumes, or the bucket's own URI."
        )
    if not (store := BY_SCHEME.get(scheme)):
        raise InputError(
            f"Cannot open {root}, since graphpipe has no client for it. Give a path, or a URI "
            f"with one of {', '.join(BY_SCHEME)}."
        )
    try:
        for module in store.imports:
            importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            f'{scheme}:// needs the {store.kind} extra: pip install "graphpipe[{store.kind}]"'
        ) from None
    return store
