"""The partition and statistics jobs, from settings to what is published."""

import contextlib
import dataclasses
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from graphpipe import __version__
from graphpipe.opening import Opened, open_run
from graphpipe.progress import Progress
from graphpipe.publish import gates, identity, runs, tables
from graphpipe.report.page import render
from graphpipe.settings import Settings
from graphpipe.shards import layout
from graphpipe.spark.session import borrowed
from graphpipe.stats.profile import Profile
from graphpipe.summary import Outcome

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
_STATISTICS_STAGES = ("open", "stage", "degrees", "tables")


def run_job(spark: SparkSession, settings: Settings, quiet: bool = False) -> Outcome:
    stages = [name for name in _STAGES if name != "analytics" or settings.analytics]
    progress, latest = Progress(stages, quiet), None
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open", ends=False):
            run = open_run(spark, stack, settings)
        if (manifest := run.manifest) is None:
            manifest = _complete(run, progress)
        elif run.run_id in [row["run_id"] for row in runs.published_runs(spark, run.output)]:
            run.attempt.failures = []
        else:
            _judge(run, manifest)
        run.work_folder(run.run_id).remove()
        if run.attempt.failures:
            raise gates.refusal(run.output, run.run_id, run.attempt.failures)
        if not settings.no_publish:
            with progress.stage("publish"):
                latest = runs.publish(spark, run.output, manifest)
    return Outcome(run.output, manifest, progress.seconds, run.manifest is not None, latest)


def _complete(run: Opened, progress: Progress) -> layout.Manifest:
    previous, inputs = run.attempt.previous, run.inputs
    with run.pipeline(progress) as pipeline:
        built = pipeline.build(run.output, run.run_id, previous["run_id"] if previous else None)
    versions = {key: dataclasses.asdict(pin) for key, pin in inputs.pins.items()}
    manifest = {
        "format_version": layout.FORMAT_VERSION,
        "run_id": run.run_id,
        "graphpipe_version": __version__,
        **run.fingerprints,
        "as_of": run.attempt.as_of.isoformat(),
        "completed_at": datetime.now(UTC).isoformat(),
        "settings": identity.resolved(run.settings, run.schema),
        "inputs": versions | {key: {"rows_hash": value} for key, value in inputs.hashes.items()},
        "previous": previous,
        "stage_seconds": dict(progress.seconds),
        **built.entries,
    }
    _judge(run, manifest)  # First, so that no crash leaves a complete run without its verdict.
    earlier, shards = runs.published_runs(run.spark, run.output), built.shards
    report = render(
        manifest, built.profile, shards.parts, shards.traffic, earlier, run.attempt.failures
    )
    run.check_held()
    layout.report_file(run.output, run.run_id).write_text(report)
    layout.manifest_file(run.output, run.run_id).write_json(manifest)
    pipeline.work.folder.remove()
    return manifest


def _judge(run: Opened, manifest: layout.Manifest) -> None:
    """Record what the gates say. A backfill is compared with the run before its own time."""
    as_of, last = datetime.fromisoformat(manifest["as_of"]), None
    if gates.compares_runs(run.settings):
        rows = runs.published_runs(run.spark, run.output)
        last = next((row for row in rows if row["as_of"] <= as_of), None)
    run.attempt.as_of = as_of
    run.attempt.failures = gates.failures(run.settings, manifest["metrics"], last)
    run.attempt.record(run.output, "refused" if run.attempt.failures else "waiting")


def run_statistics(spark: SparkSession, settings: Settings) -> tuple[str, Profile | None]:
    """Write the statistics tables, and leave the work for the partition job.

    Return the run's id and its profile, or None if it is complete and so has its tables.
    """
    progress = Progress(_STATISTICS_STAGES)
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open", ends=False):
            run = open_run(spark, stack, settings, statistics=True)
        if run.manifest:
            return run.run_id, None
        with run.pipeline(progress) as pipeline:
            counted, work = pipeline.statistics(), pipeline.work
            with progress.stage("tables"):
                frames = {
                    f"degrees/{name}": tables.degrees_table(work, run.schema, name)
                    for name in run.schema.nodes
                }
                frames |= tables.statistics_tables(spark, counted.profile)
                frames |= tables.dropped_table(work, counted.staged)
                tables.write_tables(spark, run.output, run.run_id, frames)
        run.attempt.record(run.output, "waiting")
    return run.run_id, counted.profile
