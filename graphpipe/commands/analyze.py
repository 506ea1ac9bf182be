"""The analytics job: from input tables to Delta tables under the user's ids."""

import contextlib

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.format.layout import analytics_table
from graphpipe.lifecycle.apart import claim_tables
from graphpipe.lifecycle.delta import replace_table
from graphpipe.lifecycle.turns import one_writer
from graphpipe.pipeline.opening import open_scratch
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.pipeline.stages import STATISTICS, degrees
from graphpipe.settings.models import ANALYTICS, Settings
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.stages.analytics.algorithms import UNREACHABLE
from graphpipe.stages.analytics.staged import Scores, score
from graphpipe.stages.ids.handles import Handles, make_handles
from graphpipe.storage.location import Location


def ids(job: Pipeline) -> Handles:
    return make_handles(job.runner, job.schema, job[degrees]).handles


def analytics(job: Pipeline) -> Scores:
    return score(job.work, job.schema, job[degrees], job[ids])


def tables(job: Pipeline) -> list[Location]:
    written = []
    with one_writer(job.output):
        for node_type, frame in job[analytics].items():
            for name in job.settings.analytics:
                written.append(table := analytics_table(job.output, name, node_type))
                replace_table(table, _rows(job.work.read(frame), name, job.settings))
    return written


_STAGES = *STATISTICS, ids, analytics, tables


def run_analytics(spark: SparkSession, settings: Settings) -> list[Location]:
    """Return the tables that were written."""
    with borrowed(spark), contextlib.ExitStack() as stack:
        job = open_scratch(spark, stack, settings, Progress(["open", *_STAGES], engine_of(spark)))
        claim_tables(job.output, settings.tables)
        job.run(_STAGES)
    return job[tables]


def _rows(found: DataFrame, name: str, settings: Settings) -> DataFrame:
    if name != "distances":
        return found.select("id", ANALYTICS[name])
    names = F.array(*map(F.lit, settings.landmarks))
    hops = found.select("id", F.posexplode("distances").alias("number", "distance"))
    reached = hops.where(F.col("distance") != UNREACHABLE)
    return reached.select("id", F.get(names, "number").alias("landmark"), "distance")
