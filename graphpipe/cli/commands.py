"""What each command does. Spark is imported only by those that need it."""

from __future__ import annotations

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from graphpipe.errors import GraphpipeError, InputError
from graphpipe.format.layout import check_is_output, latest_run_id
from graphpipe.format.manifest import read_manifest, resolve_run_id
from graphpipe.importing.options import ImportOptions
from graphpipe.report.summary import left_alone, publication, statistics_summary, summary
from graphpipe.settings.config import load_settings, validated
from graphpipe.settings.models import Settings
from graphpipe.settings.plan import PlanOptions
from graphpipe.settings.schema import Schema
from graphpipe.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DEMO_PARTS = 8


@contextlib.contextmanager
def _session(*places: object) -> Iterator[SparkSession]:
    """Stop Spark before anything is printed, so that our lines come last."""
    from pyspark.sql import SparkSession

    from graphpipe.spark.session import start_session

    if (active := SparkSession.getActiveSession()) is not None:
        yield active  # It belongs to whoever called `main`.
        return
    locations = [Location.parse(str(place)) for place in places if place]
    for location in locations:
        if not location.is_s3:  # Spark's settings may say how to reach that.
            location.connect()
    with start_session(s3=any(location.is_s3 for location in locations)) as spark:
        yield spark


def _session_for(settings: Settings) -> contextlib.AbstractContextManager[SparkSession]:
    schema = Schema.of(settings)  # Refuse bad settings before Spark starts.
    tables = [source.table for source in (*schema.sources, *schema.nodes.values())]
    owners = [node.assignment for node in schema.nodes.values()]
    return _session(settings.output, settings.work_dir, *tables, *owners)


def partition(config: str | None, **options: Any) -> None:
    settings = load_settings(options, config)
    with _session_for(settings) as spark:
        from graphpipe.jobs.partition import run_job

        outcome = run_job(spark, settings)
    print(summary(outcome))


def stats(config: str | None, **options: Any) -> None:
    settings = load_settings(options, config, parts=1)
    with _session_for(settings) as spark:
        from graphpipe.jobs.statistics import run_statistics

        found = run_statistics(spark, settings)
    print(statistics_summary(Location.parse(settings.output), *found))


def analyze(config: str | None, **options: Any) -> None:
    usual = ["pagerank", "components"]
    settings = load_settings(options, config, parts=1, analytics=usual)
    if not settings.analytics:
        raise InputError("There is nothing to do. Name some --analytics.")
    with _session_for(settings) as spark:
        from graphpipe.jobs.analyze import run_analytics

        tables = run_analytics(spark, settings.model_copy(update={"parts": 1}))
    print("\n".join(f"Wrote {table}" for table in tables))


def plan(config: str | None, json: bool, **options: Any) -> None:
    own = {
        name: value for name in PlanOptions.model_fields if (value := options.pop(name)) is not None
    }
    chosen = validated(PlanOptions, own)
    with tempfile.TemporaryDirectory() as scratch:
        settings = load_settings(options | {"parts": max(chosen.parts)}, config, output=scratch)
        with _session_for(settings) as spark:
            from graphpipe.jobs.plan import make_plan

            made = make_plan(spark, settings, chosen)
    print(made.as_json() if json else made.as_text())


def import_(**given: Any) -> None:
    from graphpipe.importing.importer import import_list, prepare
    from graphpipe.spark.session import borrowed

    options = validated(ImportOptions, {k: v for k, v in given.items() if v is not None})
    reader = prepare(options)
    with _session(options.file, options.table) as spark, borrowed(spark):
        said = import_list(spark, reader, options)
    print(said)


def demo(folder: str) -> None:
    from graphpipe.jobs.demo import write_demo_graph
    from graphpipe.jobs.partition import run_job

    root = Location.parse(folder)
    options = {name: str(root / name) for name in ("edges", "vertices", "output")}
    settings = load_settings(options | {"parts": _DEMO_PARTS})
    with _session(root) as spark:
        write_demo_graph(spark, root)
        outcome = run_job(spark, settings)
    flags = [word for name, path in options.items() for word in (f"--{name}", path)]
    print(summary(outcome))
    print(f"The same by hand: graphpipe partition {shlex.join(flags)} --parts {_DEMO_PARTS}")


def publish(output: str, run_id: str, force: bool) -> None:
    from graphpipe.publish import gates
    from graphpipe.publish.attempts import Attempt
    from graphpipe.publish.lease import Lease
    from graphpipe.publish.review import gates_of, review
    from graphpipe.publish.runs import publish as publish_run
    from graphpipe.reading.published import published_runs
    from graphpipe.spark.session import borrowed

    folder = Location.parse(output)
    with _session(folder) as spark, borrowed(spark):
        run_id = resolve_run_id(folder, run_id)
        with Lease(folder, run_id):
            manifest, rows = read_manifest(folder, run_id), published_runs(folder)
            if run_id in [row["run_id"] for row in rows]:
                failures = []
            elif attempt := Attempt.find(folder, run_id):
                failures = attempt.failures
            else:  # The record of the gates' verdict is lost.
                failures = review(folder, gates_of(manifest), manifest, rows).failures
            if failures and not force:
                raise gates.refusal(folder, run_id, failures)
            latest = publish_run(spark, folder, manifest)
    warnings = [f"Warning: {warning}" for warning in manifest["warnings"]]
    print("\n".join([*warnings, publication(folder, run_id, latest)]))


def runs(output: str, json: bool) -> None:
    from graphpipe.cli.listing import as_json, as_text, list_runs

    check_is_output(folder := Location.parse(output))
    print((as_json if json else as_text)(list_runs(folder)))


def prune(output: str, keep: int | None, wait_days: float, run_id: str | None, force: bool) -> None:
    from graphpipe.publish.prune import prune as prune_runs
    from graphpipe.publish.prune import prune_run
    from graphpipe.spark.session import borrowed

    if (keep is not None and keep < 1) or not 0 <= wait_days <= timedelta.max.days:
        raise InputError("--keep must be at least 1, and --wait-days at least 0.")
    if force and run_id is None:
        raise InputError("--force goes with --run-id. With --keep, the latest run always stays.")
    folder = Location.parse(output)
    with _session(folder) as spark, borrowed(spark):
        check_is_output(folder)
        if keep is None:
            pruned = prune_run(spark, folder, run_id or "", force)
        else:
            pruned = prune_runs(spark, folder, keep, timedelta(days=wait_days))
        latest = latest_run_id(folder)
    done = (
        f"Removed {', '.join(pruned.run_ids)}." if pruned.run_ids else "There is nothing to remove."
    )
    now = f"LATEST is {latest}." if latest else "No run is published."
    print("\n".join([*left_alone(pruned.left), done, *[now] * force]))


def verify(output: str, run_id: str | None) -> None:
    from graphpipe.reading.verify import find_faults

    folder = Location.parse(output)
    manifest, faults = find_faults(folder, name := resolve_run_id(folder, run_id))
    if faults:
        closing = "Restore these files, or run the job again under a new --run-id."
        raise GraphpipeError("\n".join([f"Run {name} is damaged.", *faults, closing]))
    files = sum(map(len, manifest["files"].values()))
    print(f"Run {manifest['run_id']} is whole: {files:,} files in {manifest['parts']:,} parts.")


def setup(s3: bool) -> None:
    from graphpipe.spark.jars import install_jars, require_java

    require_java()
    print(f"The jars are in {install_jars(s3)}.")
