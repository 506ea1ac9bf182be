"""Publish a complete run: its row in `tables/runs` first, then `LATEST`."""

from datetime import UTC, datetime

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from graphpipe.publish.delta import read_table, replace_rows, small_frame
from graphpipe.shards.layout import Manifest, latest_run_id
from graphpipe.storage import Location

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


def published_run_ids(spark: SparkSession, output: Location) -> list[str]:
    """Return them newest first."""
    if (runs := read_table(spark, output, "runs")) is None:
        return []
    rows = runs.select(F.unix_micros("as_of"), F.unix_micros("published_at"), "run_id").collect()
    return [row["run_id"] for row in sorted(rows, reverse=True)]


def publish(spark: SparkSession, output: Location, manifest: Manifest) -> str:
    """Return the latest run's id. Safe to repeat from any point at which it was interrupted."""
    run_id, published = manifest["run_id"], published_run_ids(spark, output)
    if run_id not in published:
        row = {
            **{key: manifest[key] for key in ("fingerprint", "format_version", "parts")},
            **{key: manifest["metrics"][key] for key in _METRICS},
            "as_of": datetime.fromisoformat(manifest["as_of"]),
            "published_at": datetime.now(UTC),
            "method": manifest["settings"]["method"],
        }
        replace_rows(output, "runs", run_id, small_frame(spark, [row], _RUNS))
        published = published_run_ids(spark, output)
    # Reading again after each write stops a slower publisher from leaving an older run there.
    while latest_run_id(output) != published[0]:
        (output / "LATEST").write_text(published[0] + "\n")
        published = published_run_ids(spark, output)
    return published[0]
