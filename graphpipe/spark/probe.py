"""Ask the executors whether they can run our code, and see the folders that the driver sees."""

import contextlib
import importlib
import json
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyspark.sql import SparkSession

from graphpipe.errors import GraphpipeError, InputError
from graphpipe.spark import versions
from graphpipe.spark.executors import Batches, store_settings_for
from graphpipe.spark.failures import SPARK_ERRORS, cause, raise_if_outage
from graphpipe.spark.session import engine_of
from graphpipe.spark.warming import prepare
from graphpipe.storage import access
from graphpipe.storage.location import Location
from graphpipe.storage.retries import refusing_misuse
from graphpipe.version import __version__

_MOST_TASKS = 256
_INSTALL = (
    "Install this graphpipe and its requirements on every executor, and point PYSPARK_PYTHON at "
    "that environment."
)
_SHARE = "Give --output, --work-dir and --tables on storage that the whole cluster shares."
_KEYS = (
    "Give the executors' Python access to it: by the machines' own identity, or with the store's "
    "variables in spark.executorEnv."
)
_NO_PYTHON = re.compile(
    r".*(PYTHON_VERSION_MISMATCH|PACKAGE_NOT_INSTALLED|UNSUPPORTED_PACKAGE_VERSION|"
    r"(ModuleNotFound|Import)Error|Cannot run program|Error from python worker).*"
)
_NO_CLIENT = re.compile(r"No FileSystem for scheme|Class \S+FileSystem not found")


def check_executors(
    spark: SparkSession, cores: int, folders: Sequence[Location], thorough: bool = False
) -> list[dict[str, Any]]:
    """Return what a task on each core found. `thorough` tasks also compile a kernel, and write."""
    with contextlib.ExitStack() as stack:
        markers = [stack.enter_context(_marked(folder)) for folder in folders]
        stack.enter_context(engine_of(spark).named("checking the executors"))
        found = _ask(spark, min(cores, _MOST_TASKS), markers, thorough)
        for task in found:
            _judge(task, folders)
        for marker in markers:
            _check_jvm_sees(spark, marker)
    return found


@contextlib.contextmanager
def _marked(folder: Location) -> Iterator[Location]:
    marker = folder / f".{uuid.uuid4().hex}.tmp"
    with refusing_misuse(f"Cannot write to {folder}", "Make it writable, or choose another."):
        marker.write_text("", durable=False)
    try:
        yield marker
    finally:
        marker.remove()


def _ask(
    spark: SparkSession, tasks: int, markers: Sequence[Location], thorough: bool
) -> list[dict[str, Any]]:
    places = [(marker.root, marker.path) for marker in markers]
    task = _probe(places, store_settings_for(spark), thorough)
    try:
        rows = spark.range(0, tasks, 1, tasks).mapInArrow(task, "found string").collect()
    except SPARK_ERRORS as error:
        if not (line := _NO_PYTHON.search(str(error))):
            raise
        raise GraphpipeError(
            f"Spark's Python workers do not start: {line[0].strip()[-300:]}\nThey need Python "
            f"{sys.version_info[0]}.{sys.version_info[1]}, as the driver has. {_INSTALL}"
        ) from None
    return [json.loads(row[0]) for row in rows]


def _probe(
    places: list[tuple[str, str]], settings: dict[str, str], thorough: bool
) -> Callable[[Batches], Batches]:
    """The task is pickled whole and names nothing of ours, so it runs without our package."""

    def look(found: dict[str, Any]) -> None:
        for name in ("graphpipe", "numba", "numpy", "pyarrow"):
            found["versions"][name] = importlib.import_module(name).__version__
        if found["versions"]["graphpipe"] == __version__:
            importlib.import_module("graphpipe.spark.probe").look(found, places, settings, thorough)

    def task(batches: Any) -> Any:
        import socket

        import pyarrow

        found: dict[str, Any] = {"host": socket.gethostname(), "versions": {}, "folders": []}
        try:
            look(found)
        except Exception as error:
            found["error"] = f"{type(error).__name__}: {error} in {sys.executable}"
        for _ in batches:
            yield pyarrow.RecordBatch.from_arrays([pyarrow.array([json.dumps(found)])], ["found"])

    return task


def look(
    found: dict[str, Any], places: list[tuple[str, str]], settings: dict[str, str], thorough: bool
) -> None:
    """On an executor, note each folder's fault, or None."""
    import numba

    prepare()
    if thorough:
        numba.njit(lambda value: value + 1)(1)
    access.adopt(settings)
    for marker in (Location(*place) for place in places):
        try:
            fault = None if marker.exists() else "a file that the driver wrote there is missing"
            if thorough and not fault:
                with _marked(marker.parent):
                    pass
        except (OSError, GraphpipeError) as error:
            fault = str(error).rstrip(".")
        found["folders"].append(fault)


def _judge(task: dict[str, Any], folders: Sequence[Location]) -> None:
    who, version = f"The executor on {task['host']}", task["versions"].get("graphpipe")
    if version not in (None, __version__):
        raise GraphpipeError(f"{who} has graphpipe {version}, not {__version__}. {_INSTALL}")
    if "error" in task:
        raise GraphpipeError(f"{who} cannot run graphpipe: {task['error']}. {_INSTALL}")
    for folder, fault in zip(folders, task["folders"], strict=True):
        if fault:
            raise InputError(
                f"{who} cannot use {folder}: {fault}. {_KEYS if folder.root else _SHARE}"
            )


def _check_jvm_sees(spark: SparkSession, marker: Location) -> None:
    """Spark reaches a store through Hadoop, with a client and keys of its own."""
    try:
        spark.read.text(marker.spark_pattern).schema  # noqa: B018
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        if not _NO_CLIENT.search(str(error)):
            raise InputError(
                f"Spark cannot use {marker.parent}: {cause(error)}. {_SHARE}"
            ) from None
        jars = versions.jars(min(versions.parsed(spark.version), (*versions.NEWEST, 0)))
        client = marker.store.spark_client(jars.hadoop)
        raise GraphpipeError(f"This Spark has no client for {marker.root}. Add {client}.") from None
