"""The partition and statistics jobs, from settings to what is published."""

import contextlib
import dataclasses
import hashlib
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from graphpipe import __version__
from graphpipe.opening import Opened, open_run
from graphpipe.ownership import clear_work
from graphpipe.progress import Progress
from graphpipe.publish import gates, identity, runs, tables
from graphpipe.publish.review import Verdict, review
from graphpipe.report.page import render
from graphpipe.sealed import seal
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
        with progress.stage("open"):
            run = open_run(spark, stack, settings)
        published = runs.published_runs(spark, run.output) if run.manifest else []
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
                latest = runs.publish(spark, run.output, manifest)
    return Outcome(run.output, manifest, progress.seconds, run.manifest is not None, latest, left)


def _complete(run: Opened, progress: Progress) -> layout.Manifest:
    previous, inputs = run.attempt.previous, run.inputs
    with run.pipeline(progress) as pipeline:
        built = pipeline.build(run.output, run.run_id, previous["run_id"] if previous else None)
    sources = {key: dataclasses.asdict(pin) for key, pin in inputs.pins.items()}
    for key, value in inputs.hashes.items():
        sources.setdefault(key, {})["rows_hash"] = value
    manifest = {
        "format_version": layout.FORMAT_VERSION,
        "run_id": run.run_id,
        "graphpipe_version": __version__,
        **run.fingerprints,
        "as_of": run.attempt.as_of.isoformat(),
        "completed_at": datetime.now(UTC).isoformat(),
        "settings": identity.resolved(run.settings, run.schema),
        "inputs": sources,
        "previous": previous,
        "stage_seconds": dict(progress.seconds),
        **built.entries,
    }
    earlier, shards = runs.published_runs(run.spark, run.output), built.shards
    verdict = review(run.output, run.settings, manifest, earlier)
    manifest["warnings"] += verdict.warnings
    _record(run, manifest, verdict)  # First, so that no crash leaves a complete run without it.
    page = render(manifest, built.profile, shards.parts, shards.traffic, earlier, verdict.failures)
    run.check_held()
    layout.report_file(run.output, run.run_id).write_text(page)
    data = page.encode()
    manifest["report"] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    layout.manifest_file(run.output, run.run_id).write_json(manifest := seal(manifest))
    return manifest


def _record(run: Opened, manifest: layout.Manifest, verdict: Verdict) -> None:
    run.attempt.as_of = datetime.fromisoformat(manifest["as_of"])
    run.attempt.failures = verdict.failures
    run.attempt.record(run.output, "refused" if verdict.failures else "waiting")


def run_statistics(
    spark: SparkSession, settings: Settings
) -> tuple[str, Profile | None, list[str]]:
    """Write the statistics tables, and leave the work for the partition job.

    Return the run's id, its profile and warnings. One that is complete has its tables, and None.
    """
    progress = Progress(_STATISTICS_STAGES)
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open"):
            run = open_run(spark, stack, settings, statistics=True)
        if run.manifest:
            return run.run_id, None, []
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
    return run.run_id, counted.profile, counted.staged.warnings
