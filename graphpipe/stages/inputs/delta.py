"""Open a Delta table at one version, or whatever else a catalog holds as it is now."""

import re
from dataclasses import dataclass
from datetime import datetime

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.times import microseconds
from graphpipe.spark import sql
from graphpipe.spark.failures import SPARK_ERRORS, cause, raise_if_outage
from graphpipe.storage.location import Location
from graphpipe.storage.retries import is_misuse

_LOG = "_delta_log"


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


def pin_table(
    spark: SparkSession, table: str, version: int | None, read_at: datetime | None = None
) -> tuple[DataFrame, Pin | None]:
    """A view, a table of another format, or one that refuses time travel has no version to pin."""
    location = Location.parse(table)
    by_path = "/" in table or location.is_folder()
    log = _log_entries(location) if by_path else None
    in_sql, table_id = _at_path(spark, location, log) if by_path else _in_catalog(spark, table)
    if table_id is None:
        return _unpinned(spark, table, version, read_at), None
    name, wants_newest = str(location) if by_path else table, version is None and not read_at
    if wants_newest and log:  # Asking Delta would take a job.
        entries = (re.fullmatch(r"(\d{20})\.json", name) for name in log)
        version = max((int(entry[1]) for entry in entries if entry), default=None)
    try:
        version = _version_at(spark, in_sql, name, read_at) if version is None else version
        reader = spark.read.format("delta").option("versionAsOf", version)
        frame = reader.load(location.spark) if by_path else reader.table(table)
        frame.schema  # noqa: B018
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        if wants_newest and not by_path:  # Unity Catalog, on a table with row filters or masks.
            return _unpinned(spark, table, None, None), None
        which = "the history" if version is None else f"version {version}"
        raise InputError(
            f"Cannot read {which} of {name}: {cause(error)}. Choose a version that exists."
        ) from None
    entry = location / f"{_LOG}/{version:020}.json"
    commit = entry.sha256() if log and entry.name in log else None
    return frame, Pin(name, table_id, version, commit)


def root_of(spark: SparkSession, pin: Pin) -> Location:
    if "/" in pin.table:
        return Location.parse(pin.table)
    detail = spark.sql(f"DESCRIBE DETAIL {_in_catalog(spark, pin.table)[0]}")
    return Location.parse(detail.select("location").collect()[0][0])


def _version_at(spark: SparkSession, in_sql: str, name: str, moment: datetime | None) -> int:
    """Delta's own `timestampAsOf` refuses a time after the last commit."""
    history = spark.sql(f"DESCRIBE HISTORY {in_sql}{'' if moment else ' LIMIT 1'}")
    if moment:
        history = history.where(F.unix_micros("timestamp") <= microseconds(moment))
    if (version := history.agg(F.max("version")).collect()[0][0]) is None:
        raise InputError(
            f"{name} has no version from {moment} or before: it was made later, or that history "
            "is gone. Give a later --read-at."
        )
    return int(version)


def _unpinned(
    spark: SparkSession, table: str, version: int | None, read_at: datetime | None
) -> DataFrame:
    if version is not None or read_at:
        wanted = "past for --read-at" if version is None else f"version {version}"
        raise InputError(f"{table} is no Delta table, so it has no {wanted}. Leave that out.")
    try:
        frame = spark.table(table)
        frame.schema  # noqa: B018
        return frame
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        raise InputError(f"Cannot read {table}: {cause(error)}.") from None


def _log_entries(table: Location) -> list[str] | None:
    """Return None if only Spark can look. That is enough for an input."""
    try:
        return (table / _LOG).names()
    except (OSError, InputError) as error:
        if isinstance(error, OSError) and not is_misuse(error):
            raise
        return None


def _table_id(spark: SparkSession, in_sql: str) -> str | None:
    (detail,) = spark.sql(f"DESCRIBE DETAIL {in_sql}").select("format", "id").collect()
    return detail["id"] if detail["format"] == "delta" else None


def _at_path(spark: SparkSession, location: Location, log: list[str] | None) -> tuple[str, str]:
    """Return its name in SQL, and its id. A Connect server may see a folder that we do not."""
    in_sql, found = sql.literal(location.spark), "Spark finds no log there."
    if log != [] or not location.exists():
        try:
            if table_id := _table_id(spark, in_sql):
                return in_sql, table_id
        except SPARK_ERRORS as error:
            raise_if_outage(error)
            found = f"Spark says: {cause(error)}."
    if log != []:
        remedy = "Give a Delta table's root folder, on storage that Spark reaches."
        raise InputError(f"Cannot open {location} as a Delta table. {found} {remedy}")
    raise _no_table(location)


def _no_table(location: Location) -> InputError:
    if location.is_folder():
        found = f"It holds {_some(location.names())} and no {_LOG}."
    elif location.exists():
        found = "It is a file."
    elif location.kind == "gcs":  # There the folder above is listed to its full depth.
        found = "It does not exist."
    else:
        found = f"It does not exist; {location.parent} holds {_some(location.parent.names())}."
    above = location.parent
    while above.path not in ("", "/") and not (above / _LOG).exists():
        above = above.parent
    inside = (above / _LOG).exists()
    remedy = f"Give the table's root, {above}." if inside else "Give a Delta table's root folder."
    return InputError(f"{location} is not a Delta table. {found} {remedy}")


def _in_catalog(spark: SparkSession, name: str) -> tuple[str, str | None]:
    try:
        entry = spark.catalog.getTable(name)
    except AnalysisException as error:
        raise_if_outage(error)
        tables = _some([row["tableName"] for row in spark.sql("SHOW TABLES").collect()])
        raise InputError(
            f"{name!r} is neither a folder nor a table in the catalog, whose current schema "
            f"holds {tables}. Give a Delta table's path, or a table's or view's name."
        ) from None
    if entry.isTemporary or entry.tableType == "VIEW":
        return name, None
    in_sql = sql.identifier(*filter(None, [entry.catalog, *(entry.namespace or []), entry.name]))
    try:
        return in_sql, _table_id(spark, in_sql)
    except SPARK_ERRORS as error:  # Delta cannot describe the tables of every other catalog.
        raise_if_outage(error)
        return in_sql, None


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8) or "nothing"
