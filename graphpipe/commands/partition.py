"""The partition job, from settings to what is published."""

import contextlib
from collections.abc import Callable

from pyspark.sql import SparkSession

from graphpipe.format.manifest import Manifest
from graphpipe.pipeline import stages
from graphpipe.pipeline.closing import close_run
from graphpipe.pipeline.describe import describe
from graphpipe.pipeline.opening import Opened, open_run
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.report.page import Figures
from graphpipe.report.summary import Outcome
from graphpipe.settings.models import Settings
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.spark.warming import warming_up

_STAGES: list[Callable[[Pipeline], object]] = [
    *stages.STATISTICS,
    stages.check,
    stages.ids,
    stages.analytics,
    stages.features,
    stages.partition,
    stages.shards,
    stages.tables,
]


def run_job(spark: SparkSession, settings: Settings, quiet: bool = False) -> Outcome:
    chosen = [stage for stage in _STAGES if stage is not stages.analytics or settings.analytics]
    progress = Progress(["open", *chosen, "publish"], engine_of(spark), quiet)

    def build(run: Opened, job: Pipeline) -> tuple[Manifest, Figures]:
        job.run(chosen)
        shards, profile = job[stages.shards], job[stages.degrees].profile
        return describe(run, job), Figures(shards.parts, profile, shards.traffic)

    with contextlib.ExitStack() as stack:
        with progress.stage("open"):
            stack.enter_context(warming_up(spark))  # Spark takes seconds over its first statement.
            stack.enter_context(borrowed(spark))
            run = open_run(spark, stack, settings)
        return close_run(run, progress, build)
