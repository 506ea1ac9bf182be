"""The statistics job: the degree and skew tables, with its work left for the partition job."""

import contextlib

from pyspark.sql import SparkSession

from graphpipe.format.layout import Table
from graphpipe.pipeline import rows
from graphpipe.pipeline.opening import open_run
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.pipeline.stages import STATISTICS, degrees
from graphpipe.pipeline.tables import write_tables
from graphpipe.settings.models import Settings
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.stages.degrees.profile import Profile


def tables(job: Pipeline) -> None:
    frames = rows.statistics_tables(job.work, job[degrees])
    for name in job.schema.nodes:
        frames[Table.DEGREES.of(name)] = rows.degrees_table(job.schema, job[degrees], name)
    write_tables(job.runner, job.output, job.run_id, frames)


_STAGES = *STATISTICS, tables


def run_statistics(
    spark: SparkSession, settings: Settings
) -> tuple[str, Profile | None, list[str]]:
    """Return the run's id, its profile and warnings. A complete run has its tables, and None."""
    progress = Progress(["open", *_STAGES], engine_of(spark))
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open"):
            run = open_run(spark, stack, settings, statistics=True)
        if run.manifest:
            return run.run_id, None, []
        with run.pipeline(progress) as job:
            job.run(_STAGES)
        run.attempt.record(run.output, "waiting")
    return run.run_id, job[degrees].profile, job[degrees].staged.warnings
