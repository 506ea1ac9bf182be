"""Take an opened run to its end: build it unless it is complete, review it, and publish it."""

import hashlib
from collections.abc import Callable
from datetime import datetime

from graphpipe.format import layout
from graphpipe.format.manifest import Manifest, write_manifest
from graphpipe.format.ownership import clear_work
from graphpipe.lifecycle import gates, runs
from graphpipe.lifecycle.review import Verdict, review
from graphpipe.pipeline.opening import Opened
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.reading.published import published_runs
from graphpipe.report.page import Figures, render
from graphpipe.report.summary import Outcome

Build = Callable[[Opened, Pipeline], tuple[Manifest, Figures]]
"""Writes a run's shards and tables, and describes it."""


def close_run(run: Opened, progress: Progress, build: Build) -> Outcome:
    published, latest = published_runs(run.output) if run.manifest else [], None
    if (manifest := run.manifest) is None:
        manifest = _complete(run, progress, build)
    elif run.run_id in [row["run_id"] for row in published]:
        run.attempt.failures = []
    else:
        _record(run, manifest, review(run.output, run.settings, manifest, published))
    folders = {run.work_folder(run.run_id), *([] if run.manifest else [run.work.folder])}
    left = [entry for folder in folders for entry in clear_work(folder)]
    if run.attempt.failures:
        raise gates.refusal(run.output, run.run_id, run.attempt.failures)
    repeated, schema = run.manifest is not None, run.settings.catalog_schema
    if not run.settings.no_publish:
        with progress.stage("publish"):
            latest = runs.publish(run.spark, run.output, manifest, schema)
    return Outcome(run.output, manifest, progress.seconds, repeated, latest, left, schema)


def _complete(run: Opened, progress: Progress, build: Build) -> Manifest:
    with run.pipeline(progress) as pipeline:
        manifest, figures = build(run, pipeline)
        with run.work.engine.named("closing"):
            run.journal.audit()
    earlier = published_runs(run.output)
    verdict = review(run.output, run.settings, manifest, earlier)
    manifest["warnings"] += verdict.warnings
    _record(run, manifest, verdict)  # First, so that no crash leaves a complete run without it.
    page = render(manifest, figures, earlier, verdict.failures)
    run.check_held()
    layout.report_file(run.output, run.run_id).write_text(page)
    data = page.encode()
    manifest["report"] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    return write_manifest(run.output, manifest)


def _record(run: Opened, manifest: Manifest, verdict: Verdict) -> None:
    run.attempt.as_of = datetime.fromisoformat(manifest["as_of"])
    run.attempt.failures = verdict.failures
    run.attempt.record(run.output, "refused" if verdict.failures else "waiting")
