"""The statistics job: the degree and skew tables, with its work left for the partition job."""

import contextlib

from pyspark.sql import SparkSession

from graphpipe.pipeline import tables
from graphpipe.pipeline.opening import open_run
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.stages import STATISTICS
from graphpipe.settings.models import Settings
from graphpipe.spark.session import borrowed
from graphpipe.stages.degrees.profile import Profile


def run_statistics(
    spark: SparkSession, settings: Settings
) -> tuple[str, Profile | None, list[str]]:
    """Return the run's id, its profile and warnings. A complete run has its tables, and None."""
    progress = Progress(("open", *STATISTICS, "tables"))
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open"):
            run = open_run(spark, stack, settings, statistics=True)
        if run.manifest:
            return run.run_id, None, []
        with run.pipeline(progress) as pipeline:
            degrees = pipeline.degrees(pipeline.stage())
            with progress.stage("tables"):
                frames = tables.degrees_tables(run.work, run.schema, degrees.frames)
                frames |= tables.statistics_tables(run.work, degrees)
                tables.write_tables(spark, run.output, run.run_id, frames)
        run.attempt.record(run.output, "waiting")
    return run.run_id, degrees.profile, degrees.staged.warnings
