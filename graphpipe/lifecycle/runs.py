"""Publish a complete run: its row in `tables/runs` first, then `LATEST`."""

from datetime import UTC, datetime

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.layout import Table, latest_run_id, set_latest, table_folder
from graphpipe.format.manifest import Manifest
from graphpipe.lifecycle import attempts, direct
from graphpipe.lifecycle.catalog import Catalog
from graphpipe.lifecycle.delta import read_table, replace_rows, table_names
from graphpipe.lifecycle.order import standing
from graphpipe.lifecycle.turns import one_writer
from graphpipe.limits import MOST_AHEAD
from graphpipe.reading.published import published_ids, published_runs
from graphpipe.spark.executors import frame_of
from graphpipe.storage.location import Location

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


def publish(
    spark: SparkSession, output: Location, manifest: Manifest, catalog_schema: str | None
) -> str:
    """Return the latest run's id. Safe to repeat from any point at which it was interrupted."""
    with one_writer(output):
        run_id, earlier = manifest["run_id"], published_runs(output)
        if run_id not in (published := [row["run_id"] for row in earlier]):
            if (as_of := standing(output, manifest, earlier)) > datetime.now(UTC) + MOST_AHEAD:
                raise InputError(
                    f"The run {run_id} stands for {as_of:%Y-%m-%d}, so no good run could follow it "
                    "as LATEST. Run the job again, with an --as-of up to now."
                )
            row = {
                **manifest,
                **manifest["metrics"],
                "as_of": as_of,
                "published_at": datetime.now(UTC),
                "method": manifest["settings"]["method"],
            }
            rows = pa.Table.from_pylist([row], _RUNS.insert(0, pa.field("run_id", pa.string())))
            if not direct.add_rows(table_folder(output, Table.RUNS), run_id, rows):
                replace_rows(output, Table.RUNS, run_id, frame_of(spark, rows).drop("run_id"))
            published = published_ids(output)
        if latest_run_id(output) != published[0]:
            set_latest(output, published[0])
    attempts.forget(output, run_id)
    if catalog_schema:
        types = manifest["node_types"], manifest["edge_types"]
        Catalog(spark, output, catalog_schema, *types).register()
    return published[0]


def run_rows(spark: SparkSession, output: Location, name: str, run_id: str) -> DataFrame:
    names = table_names(output)
    if name not in names or (table := read_table(spark, output, name)) is None:
        raise InputError(f"{output} has no table {name!r}. Choose among {', '.join(names)}.")
    return table.where(F.col("run_id") == run_id)
