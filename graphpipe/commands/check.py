"""Find out whether a cluster can run the job, without running it."""

import contextlib
import functools
import importlib.metadata
import platform
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pyspark.sql import SparkSession

from graphpipe.errors import BusyError, GraphpipeError
from graphpipe.format.lease import Lease
from graphpipe.lifecycle.delta import replace_table
from graphpipe.spark.engine import is_connect
from graphpipe.spark.failures import SPARK_ERRORS, cause
from graphpipe.spark.probe import check_executors
from graphpipe.spark.session import Loan, borrowed, engine_of
from graphpipe.spark.versions import NEWEST, parsed
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_where
from graphpipe.version import __version__

PATIENCE = 45
"""Seconds to wait for executors."""
_FAULTS: tuple[type[Exception], ...] = (OSError, *SPARK_ERRORS)
_OLDEST = {"numpy": (1, 26), "pyarrow": (14,), "pandas": (1, 5), "numba": (0, 61)}


class Finding(NamedTuple):
    verdict: str
    """`ok`, `note` or `FAILED`."""
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:8}{self.subject:12}{self.text}"


class _Note(Exception):
    """Something to know, which does not stop the job."""


def _tried(subject: str, check: Callable[[], str], remedy: str = "") -> Finding:
    try:
        return Finding("ok", subject, check())
    except _Note as note:
        return Finding("note", subject, str(note))
    except GraphpipeError as error:
        return Finding("FAILED", subject, str(error))
    except _FAULTS as error:
        return Finding("FAILED", subject, f"{cause(error)}. {remedy}")


def check_driver() -> Finding:
    def versions() -> str:
        found = {}
        for name, oldest in _OLDEST.items():
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                found[name] = importlib.metadata.version(name)
            if parsed(found.get(name, "0")) < oldest:
                raise GraphpipeError(
                    f"It has {name} {found.get(name, 'not at all')}. Install "
                    f"{name}>={'.'.join(map(str, oldest))} here and on the executors."
                )
        return _listed({"graphpipe": __version__, "Python": platform.python_version(), **found})

    return _tried("driver", versions)


def check_cluster(spark: SparkSession, folders: Mapping[str, Location]) -> Iterator[Finding]:
    """`folders` are by their flags."""
    tables = "--tables" if "--tables" in folders else "--output"
    with contextlib.ExitStack() as stack:
        loans: list[Loan] = []

        def borrow() -> str:
            loans.append(stack.enter_context(borrowed(spark)))
            kind = "through Spark Connect" if is_connect(spark) else "classic"
            if parsed(spark.version)[:2] > NEWEST:
                raise _Note(f"{spark.version}, {kind}, is newer than graphpipe was tried on.")
            return f"{spark.version}, {kind}, with Delta Lake"

        yield _tried("Spark", borrow)
        if not loans:
            return
        if refused := loans[0].refused:
            text = f"The job runs without changing {', '.join(refused)}, and may be slower."
            yield Finding("note", "settings", text)
        yield _tried("analytics", functools.partial(_analytics, spark))
        remedy = "See the executors' logs, and install graphpipe's requirements there."
        yield (
            executors := _tried("executors", functools.partial(_executors, spark, *loans), remedy)
        )
        if not folders:
            yield Finding("note", "folders", "None is checked. Pass --output.")
        for flag, folder in folders.items():
            cluster = spark if executors.verdict == "ok" else None
            check = functools.partial(_folder, cluster, folder, flag == tables)
            yield _tried(flag, check, "Let Spark and graphpipe write there, or choose another.")


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _analytics(spark: SparkSession) -> str:
    try:
        engine_of(spark).require_graphframes()
    except GraphpipeError as error:
        raise _Note(" ".join(str(error).split())) from None
    return "GraphFrames is there"


def _executors(spark: SparkSession, loan: Loan) -> str:
    late = threading.Event()

    def give_up() -> None:
        late.set()
        loan.cancel()

    (timer := threading.Timer(PATIENCE, give_up)).start()
    try:
        found = check_executors(spark, cores := engine_of(spark).cores(), [], thorough=True)
    except SPARK_ERRORS:
        if not late.is_set():
            raise
        raise GraphpipeError(
            f"None finished a task in {PATIENCE} seconds. Ask for no more memory and cores than a "
            "worker has free, or check again once the cluster has grown."
        ) from None
    finally:
        timer.cancel()
    hosts, kinds = {task["host"] for task in found}, {_listed(task["versions"]) for task in found}
    return (
        f"{cores:,} cores on {len(hosts):,} host{'s' * (len(hosts) > 1)}, with {' or '.join(kinds)}"
    )


def _folder(spark: SparkSession | None, folder: Location, has_tables: bool) -> str:
    """With no `spark`, check just the driver's side."""
    scratch, existed = folder / f"_check-{uuid.uuid4().hex}", folder.exists()
    try:
        _check_store(scratch)
        if spark is None:
            raise _Note(f"The driver can use {folder}. The executors are not asked.")
        check_executors(spark, engine_of(spark).cores(), [folder], thorough=True)
        if has_tables:
            replace_table(scratch / "table", spark.range(1))
        else:
            spark.range(1).write.parquet((scratch / "table").spark)
        if not any(name.endswith(".parquet") for name in (scratch / "table").names()):
            raise GraphpipeError(
                f"The driver does not see what Spark wrote to {folder}. Choose storage that the "
                "whole cluster shares."
            )
    finally:
        with contextlib.suppress(OSError):
            remove_where(scratch, lambda _: True)
            if not existed:
                remove_where(folder, lambda _: False)  # It goes if it is empty.
    return f"{folder} is shared" + ", and takes Delta tables" * has_tables


def _check_store(scratch: Location) -> None:
    with Lease(scratch, "check"), contextlib.suppress(BusyError):
        for text in ("first", "second"):
            (scratch / "a/b").write_text(text)
            if (scratch / "a/b").read_text() != text or "a" not in scratch.names():
                break
        else:
            Lease(scratch, "check").__enter__().__exit__()
        raise GraphpipeError(
            f"{scratch.parent} does not show at once what is written there, so runs could harm "
            "each other. Turn off the mount's cache, or choose other storage."
        )
