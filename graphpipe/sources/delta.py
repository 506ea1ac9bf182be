"""Open a Delta table at one version."""

import re
from dataclasses import dataclass

from delta.tables import DeltaTable
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from graphpipe.errors import InputError
from graphpipe.spark.failures import raise_if_outage
from graphpipe.storage.location import Location


@dataclass(frozen=True)
class Pin:
    table: str
    table_id: str
    """A table that is made anew starts at version 0 again; only this tells it from the old."""
    version: int
    commit: str | None = None
    """The checksum of that version's log entry. Copies of a table share its id, and may diverge."""

    def is_same(self, other: "Pin") -> bool:
        commits = {self.commit, other.commit} - {None}
        return self.table_id == other.table_id and len(commits) < 2


def cause(error: PySparkException) -> str:
    """Return Spark's message without its plan or stack."""
    return str(error).strip().split("\n")[0].split(" SQLSTATE")[0].rstrip(";. ")


def pin_table(spark: SparkSession, table: str, version: int | None) -> tuple[DataFrame, Pin]:
    location = Location.parse(table)
    by_path = "/" in table or location.is_folder()
    delta = _at_path(spark, location) if by_path else _in_catalog(spark, table)
    name = str(location) if by_path else table
    table_id = delta.detail().select("id").collect()[0][0]
    if version is None and by_path:  # Asking Delta would take a job.
        log = (re.fullmatch(r"(\d{20})\.json", name) for name in (location / "_delta_log").names())
        version = max((int(entry[1]) for entry in log if entry), default=None)
    if version is None:
        version = delta.history(1).select("version").collect()[0][0]
    reader = spark.read.format("delta").option("versionAsOf", version)
    try:
        frame = reader.load(location.spark) if by_path else reader.table(table)
        frame.schema  # noqa: B018
    except PySparkException as error:
        raise_if_outage(error)
        raise InputError(
            f"Cannot read version {version} of {name}: {cause(error)}. Choose one that exists."
        ) from None
    entry = location / f"_delta_log/{version:020}.json"
    commit = entry.sha256() if by_path and entry.exists() else None
    return frame, Pin(name, table_id, version, commit)


def _at_path(spark: SparkSession, location: Location) -> DeltaTable:
    if (location / "_delta_log").names():
        return DeltaTable.forPath(spark, location.spark)
    if location.is_folder():
        found = f"It holds {_some(location.names())} and no _delta_log."
    elif location.exists():
        found = "It is a file."
    else:
        found = f"It does not exist; {location.parent} holds {_some(location.parent.names())}."
    above = location.parent
    while above.path not in ("", "/") and not (above / "_delta_log").exists():
        above = above.parent
    inside = (above / "_delta_log").exists()
    remedy = f"Give the table's root, {above}." if inside else "Give a Delta table's root folder."
    raise InputError(f"{location} is not a Delta table. {found} {remedy}")


def _in_catalog(spark: SparkSession, name: str) -> DeltaTable:
    try:
        entry = spark.catalog.getTable(name)
    except AnalysisException as error:
        raise_if_outage(error)
        tables = _some([row["tableName"] for row in spark.sql("SHOW TABLES").collect()])
        raise InputError(
            f"{name!r} is neither a folder nor a table in the catalog, whose current schema "
            f"holds {tables}. Give a Delta table's path or name."
        ) from None
    if entry.isTemporary or entry.tableType == "VIEW":
        raise InputError(f"{name} is a view, which has no version to pin. Give a Delta table.")
    try:
        return DeltaTable.forName(spark, name)
    except AnalysisException as error:
        raise_if_outage(error)
        raise InputError(f"{name} is a table of another format. Convert it to Delta.") from None


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8) or "nothing"
