"""Publish a complete run: its row in `tables/runs` first, then `LATEST`."""

import operator
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.publish import attempts
from graphpipe.publish.delta import one_writer, read_table, replace_rows, small_frame, table_names
from graphpipe.shards.layout import Manifest, latest_run_id
from graphpipe.storage import Location

_EPOCH = datetime.fromtimestamp(0, UTC)
_METRICS = {
    **dict.fromkeys(["vertices", "edges", "hubs", "cut_edges", "messages", "passes"], pa.int64()),
    **dict.fromkeys(["vertex_imbalance", "edge_imbalance"], pa.float64()),
}
_RUNS = pa.schema(
    {
        "as_of": pa.timestamp("us", "UTC"),
        "published_at": pa.timestamp("us", "UTC"),
        "fingerprint": pa.string(),
        "format_version": pa.int32(),
        "method": pa.string(),
        "parts": pa.int32(),
        **_METRICS,
    }
)


def published_runs(spark: SparkSession, output: Location) -> list[dict[str, Any]]:
    """Return the rows of `tables/runs`, newest first."""
    if (runs := read_table(spark, output, "runs")) is None:
        return []
    times = {name: F.unix_micros(name) for name in ("as_of", "published_at")}  # Free of time zones.
    rows = [
        row.asDict() | {name: _EPOCH + timedelta(microseconds=row[name]) for name in times}
        for row in runs.withColumns(times).collect()
    ]
    return sorted(rows, key=operator.itemgetter(*times, "run_id"), reverse=True)


def publish(spark: SparkSession, output: Location, manifest: Manifest) -> str:
    """Return the latest run's id. Safe to repeat from any point at which it was interrupted."""

    def run_ids() -> list[str]:
        return [row["run_id"] for row in published_runs(spark, output)]

    with one_writer(output):
        if (run_id := manifest["run_id"]) not in (published := run_ids()):
            row = {
                **{key: manifest[key] for key in ("fingerprint", "format_version", "parts")},
                **{key: manifest["metrics"][key] for key in _METRICS},
                "as_of": datetime.fromisoformat(manifest["as_of"]),
                "published_at": datetime.now(UTC),
                "method": manifest["settings"]["method"],
            }
            replace_rows(output, "runs", run_id, small_frame(spark, [row], _RUNS))
            published = run_ids()
        if latest_run_id(output) != published[0]:
            set_latest(output, published[0])
    attempts.forget(output, run_id)
    return published[0]


def set_latest(output: Location, run_id: str | None) -> None:
    if run_id is None:
        (output / "LATEST").remove()
    else:
        (output / "LATEST").write_text(run_id + "\n")


def published_id(spark: SparkSession, output: Location, run_id: str | None) -> str:
    """Check that a run is published. By default, choose the latest."""
    published: list[str] = [row["run_id"] for row in published_runs(spark, output)]
    if not published or run_id not in (None, "latest", *published):
        raise InputError(
            f"{output} has no published run{f' {run_id!r}' if run_id else ''}. "
            "`graphpipe runs` lists those that it has."
        )
    return run_id if run_id in published else published[0]


def run_rows(spark: SparkSession, output: Location, name: str, run_id: str) -> DataFrame:
    names = table_names(output)
    if name not in names or (table := read_table(spark, output, name)) is None:
        raise InputError(f"{output} has no table {name!r}. Choose among {', '.join(names)}.")
    return table.where(F.col("run_id") == run_id)
