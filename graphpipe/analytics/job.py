"""The analytics job: from input tables to Delta tables under the user's ids."""

import contextlib

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.analytics.algorithms import UNREACHABLE
from graphpipe.analytics.staged import keep_analytics, results
from graphpipe.encoding.encode import number_densely
from graphpipe.opening import open_scratch
from graphpipe.progress import Progress
from graphpipe.publish.delta import one_writer, replace_table
from graphpipe.settings import ANALYTICS, Settings
from graphpipe.spark.session import borrowed
from graphpipe.storage import Location

_STAGES = ("open", "stage", "degrees", "analytics", "tables")


def run_analytics(spark: SparkSession, settings: Settings) -> list[Location]:
    """Return the tables that were written."""
    progress, output = Progress(_STAGES), Location.parse(settings.output)
    with borrowed(spark), contextlib.ExitStack() as stack:
        pipeline = open_scratch(spark, stack, settings, progress)
        work, settings, schema = pipeline.work, pipeline.settings, pipeline.schema
        counted = pipeline.statistics()
        with progress.stage("analytics"):
            number_densely(work, settings, schema, counted.profile, [])
            keep_analytics(work, settings, schema, counted.staged, counted.profile)
        tables = {
            output / f"analytics/{name}/{node_type}": _rows(
                results(work, node_type), name, settings
            )
            for name in settings.analytics
            for node_type in schema.nodes
        }
        with progress.stage("tables"), one_writer(output):
            for table, rows in tables.items():
                replace_table(table, rows)
    return list(tables)


def _rows(found: DataFrame, name: str, settings: Settings) -> DataFrame:
    if name != "distances":
        return found.select("id", ANALYTICS[name])
    names = F.array(*map(F.lit, settings.landmarks))
    hops = found.select("id", F.posexplode("distances").alias("number", "distance"))
    reached = hops.where(F.col("distance") != UNREACHABLE)
    return reached.select("id", F.get(names, "number").alias("landmark"), "distance")
