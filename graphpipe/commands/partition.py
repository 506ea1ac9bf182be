"""The partition job, from settings to what is published."""

import contextlib

from pyspark.sql import SparkSession

from graphpipe.format import layout
from graphpipe.format.manifest import Manifest
from graphpipe.pipeline.closing import close_run
from graphpipe.pipeline.describe import Built, describe
from graphpipe.pipeline.opening import Opened, open_run
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.stages import Pipeline
from graphpipe.report.page import Figures
from graphpipe.report.summary import Outcome
from graphpipe.settings.models import Settings
from graphpipe.spark.session import borrowed

_STAGES = (
    "open",
    "stage",
    "degrees",
    "ids",
    "analytics",
    "partition",
    "shards",
    "tables",
    "publish",
)


def run_job(spark: SparkSession, settings: Settings, quiet: bool = False) -> Outcome:
    stages = [name for name in _STAGES if name != "analytics" or settings.analytics]
    progress = Progress(stages, quiet)
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open"):
            run = open_run(spark, stack, settings)
        return close_run(run, progress, _build)


def _build(run: Opened, pipeline: Pipeline) -> tuple[Manifest, Figures]:
    start = run.attempt.previous
    degrees = pipeline.degrees(pipeline.stage())
    nodes = pipeline.node_attributes(degrees)  # Early, since it refuses bad features.
    encoded = pipeline.ids(degrees, start["run_id"] if start else None)
    if run.settings.analytics:
        nodes = pipeline.with_scores(nodes, pipeline.analytics(degrees, encoded.handles))
    nodes = pipeline.transformed(nodes, encoded)
    goal = pipeline.goal(encoded)
    cut = pipeline.partition(encoded, goal)
    folder = layout.run_folder(run.output, run.run_id)
    shards = pipeline.shards(degrees, encoded, cut, nodes, folder)
    moves = pipeline.tables(run.output, run.run_id, degrees, shards, encoded.previous)
    built = Built(pipeline.schema, degrees, nodes, encoded, goal, cut, shards, moves)
    figures = Figures(shards.parts, degrees.profile, shards.traffic)
    return describe(run, built, pipeline.progress.seconds), figures
