"""The partition job, from settings to what is published."""

import contextlib
import hashlib
from datetime import datetime

from pyspark.sql import SparkSession

from graphpipe.format import layout
from graphpipe.format.manifest import Manifest, write_manifest
from graphpipe.format.ownership import clear_work
from graphpipe.pipeline.describe import Built, describe
from graphpipe.pipeline.opening import Opened, open_run
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.stages import Pipeline
from graphpipe.publish import gates, runs
from graphpipe.publish.review import Verdict, review
from graphpipe.reading.published import published_runs
from graphpipe.report.page import render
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
    progress, latest = Progress(stages, quiet), None
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open"):
            run = open_run(spark, stack, settings)
        published = published_runs(run.output) if run.manifest else []
        if (manifest := run.manifest) is None:
            manifest = _complete(run, progress)
        elif run.run_id in [row["run_id"] for row in published]:
            run.attempt.failures = []
        else:
            _record(run, manifest, review(run.output, run.settings, manifest, published))
        folders = {run.work_folder(run.run_id), *([] if run.manifest else [run.work.folder])}
        left = [entry for folder in folders for entry in clear_work(folder)]
        if run.attempt.failures:
            raise gates.refusal(run.output, run.run_id, run.attempt.failures)
        if not settings.no_publish:
            with progress.stage("publish"):
                latest = runs.publish(spark, run.output, manifest, settings.catalog_schema)
    repeated, schema = run.manifest is not None, settings.catalog_schema
    return Outcome(run.output, manifest, progress.seconds, repeated, latest, left, schema)


def _build(run: Opened, pipeline: Pipeline) -> Built:
    start = run.attempt.previous
    degrees = pipeline.degrees(pipeline.stage())
    nodes = pipeline.node_attributes(degrees)  # Early, since it refuses bad features.
    encoded = pipeline.ids(degrees, run.output, start["run_id"] if start else None)
    if encoded.previous:
        classes = encoded.previous.classes
        nodes = {name: node.keeping_classes(classes.get(name)) for name, node in nodes.items()}
    if run.settings.analytics:
        nodes = pipeline.with_scores(nodes, pipeline.analytics(degrees, encoded.handles))
    goal = pipeline.goal(encoded)
    cut = pipeline.partition(encoded, goal)
    folder = layout.run_folder(run.output, run.run_id)
    shards = pipeline.shards(degrees, encoded, cut, nodes, folder)
    moves = pipeline.tables(run.output, run.run_id, degrees, shards, encoded.previous)
    return Built(degrees, nodes, encoded, goal, cut, shards, moves)


def _complete(run: Opened, progress: Progress) -> Manifest:
    with run.pipeline(progress) as pipeline:
        built = _build(run, pipeline)
        manifest = describe(run, built, progress.seconds)
        run.journal.audit()
    earlier, shards, profile = published_runs(run.output), built.shards, built.degrees.profile
    verdict = review(run.output, run.settings, manifest, earlier)
    manifest["warnings"] += verdict.warnings
    _record(run, manifest, verdict)  # First, so that no crash leaves a complete run without it.
    page = render(manifest, profile, shards.parts, shards.traffic, earlier, verdict.failures)
    run.check_held()
    layout.report_file(run.output, run.run_id).write_text(page)
    data = page.encode()
    manifest["report"] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    return write_manifest(run.output, manifest)


def _record(run: Opened, manifest: Manifest, verdict: Verdict) -> None:
    run.attempt.as_of = datetime.fromisoformat(manifest["as_of"])
    run.attempt.failures = verdict.failures
    run.attempt.record(run.output, "refused" if verdict.failures else "waiting")
