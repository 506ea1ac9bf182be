"""The analytics job: from input tables to Delta tables under the user's ids."""

import contextlib

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.format.layout import analytics_table
from graphpipe.lifecycle.apart import claim_tables
from graphpipe.lifecycle.delta import one_writer, replace_table
from graphpipe.pipeline.opening import open_scratch
from graphpipe.pipeline.progress import Progress
from graphpipe.settings.models import ANALYTICS, Settings
from graphpipe.spark.session import borrowed
from graphpipe.stages.analytics.algorithms import UNREACHABLE
from graphpipe.stages.ids.encode import number_densely
from graphpipe.storage.location import Location

_STAGES = ("open", "stage", "degrees", "ids", "analytics", "tables")


def run_analytics(spark: SparkSession, settings: Settings) -> list[Location]:
    """Return the tables that were written."""
    progress, output = Progress(_STAGES), Location.parse(settings.output)
    with borrowed(spark), contextlib.ExitStack() as stack:
        pipeline = open_scratch(spark, stack, settings, progress)
        claim_tables(output, settings.tables)
        work, degrees = pipeline.work, pipeline.degrees(pipeline.stage())
        with progress.stage("ids"):
            options = pipeline.encode_options
            handles = number_densely(
                pipeline.runner, work, pipeline.schema, degrees, options
            ).handles
        tables = {
            analytics_table(output, name, node_type): _rows(work.read(frame), name, settings)
            for node_type, frame in pipeline.analytics(degrees, handles).frames.items()
            for name in settings.analytics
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
