"""What each command does. Spark is imported only by those that need it."""

from __future__ import annotations

import contextlib
import importlib
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from graphpipe.errors import DiskFullError, GraphpipeError, InputError
from graphpipe.format.layout import check_is_output, latest_run_id, tables_folder
from graphpipe.format.manifest import read_manifest, resolve_run_id
from graphpipe.format.names import checked_run_id
from graphpipe.importing.options import ImportOptions
from graphpipe.report.summary import left_alone, publication, statistics_summary, summary
from graphpipe.settings.config import load_settings, overlaid, validated
from graphpipe.settings.models import Places, Settings
from graphpipe.settings.plan import PlanOptions
from graphpipe.settings.schema import Schema
from graphpipe.storage.access import class_at
from graphpipe.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DEMO_PARTS = 8


@contextlib.contextmanager
def _session(*folders: object, inputs: Sequence[object] = ()) -> Iterator[SparkSession]:
    """Stop Spark before anything is printed, so that our lines come last.

    Python must reach the `folders`. For the `inputs`, Spark is enough.
    """
    written, read = ([Location.parse(str(p)) for p in places if p] for places in (folders, inputs))
    for folder in written:
        if folder.root:
            class_at(folder.root)
    from graphpipe.spark.session import active_session, start_session

    if (active := active_session()) is not None:
        yield active  # It belongs to whoever called `main`.
        return
    needs_s3 = any(place.kind == "s3" for place in [*written, *read])
    spark = start_session(needs_s3, lambda: importlib.import_module("graphpipe.pipeline.closing"))
    try:
        yield spark
    finally:
        spark.stop()


def _session_for(settings: Settings) -> contextlib.AbstractContextManager[SparkSession]:
    schema = Schema.of(settings)  # Refuse bad settings before Spark starts.
    edges = [] if schema.keeps_cut else schema.sources
    inputs = [source.table for source in (*edges, *schema.nodes.values())]
    inputs += [node.assignment for node in schema.nodes.values()]
    return _session(*_places(settings.output, settings.tables), settings.work_dir, inputs=inputs)


def _places(output: str, tables: str | None = None) -> list[object]:
    """Before Spark has said how to reach a store, only a disk is asked where its tables are."""
    folder = Location.parse(output)
    return [folder, tables or (None if folder.root else tables_folder(folder))]


@contextlib.contextmanager
def _writing_to(output: str) -> Iterator[SparkSession]:
    with _session(*_places(output)) as spark:
        from graphpipe.lifecycle.apart import claim_tables
        from graphpipe.spark.session import borrowed

        with borrowed(spark):
            claim_tables(Location.parse(output))
            yield spark


def _warn_of_catalog(spark: SparkSession, schema: str | None) -> None:
    from graphpipe.lifecycle.catalog import ends_with_spark

    if schema and ends_with_spark(spark, schema):
        print(
            f"Warning: {schema} is in a catalog that ends when this Spark does. Set "
            "spark.sql.catalogImplementation=hive, or name a schema in another catalog.",
            file=sys.stderr,
        )


def partition(config: str | None, **options: Any) -> None:
    settings = load_settings(options, config)
    with _session_for(settings) as spark:
        from graphpipe.commands.partition import run_job

        _warn_of_catalog(spark, settings.catalog_schema)
        outcome = run_job(spark, settings)
    print(summary(outcome))


def refresh(output: str, start: str, config: str | None, **options: Any) -> None:
    from graphpipe.commands.refresh import Request, run_refresh

    given = overlaid(options, config)
    request = Request(output, start, given)
    session: contextlib.AbstractContextManager[SparkSession]
    if Location.parse(output).root:  # Spark's settings may say how to reach the store.
        places = _places(output, given.get("tables"))
        session = _session(*places, given.get("work_dir"), inputs=[given.get("vertices")])
    else:
        session = _session_for(request.settings(request.base()))
    with session as spark:
        outcome = run_refresh(spark, request)
        _warn_of_catalog(spark, outcome.catalog_schema)
    print(summary(outcome))


def assign(config: str | None, **options: Any) -> None:
    settings = load_settings(options, config)
    alone = settings.model_copy(update={"tables": settings.output})  # It has no other tables.
    with _session_for(alone) as spark:
        from graphpipe.commands.assign import run_assign

        table, vertices, warnings = run_assign(spark, settings)
        if not table.folder:
            _warn_of_catalog(spark, settings.output.rpartition(".")[0] or "default")
    done = (
        f"{table} gives {vertices.sum():,} vertices their parts. Each of the {len(vertices):,} "
        f"parts owns {vertices.min():,} to {vertices.max():,}."
    )
    print("\n".join([*(f"Warning: {warning}" for warning in warnings), done]))


def export(output: str, folder: str, to: str, run_id: str | None) -> None:
    from graphpipe.commands.export import export_dgl

    print(export_dgl(Location.parse(output), run_id, Location.parse(folder)))


def stats(config: str | None, **options: Any) -> None:
    settings = load_settings(options, config, parts=1)
    with _session_for(settings) as spark:
        from graphpipe.commands.statistics import run_statistics

        found = run_statistics(spark, settings)
    print(statistics_summary(Location.parse(settings.output), *found))


def analyze(config: str | None, **options: Any) -> None:
    usual = ["pagerank", "components"]
    settings = load_settings(options, config, parts=1, analytics=usual)
    if not settings.analytics:
        raise InputError("There is nothing to do. Name some --analytics.")
    with _session_for(settings) as spark:
        from graphpipe.commands.analyze import run_analytics

        tables = run_analytics(spark, settings.model_copy(update={"parts": 1}))
    print("\n".join(f"Wrote {table}" for table in tables))


def plan(config: str | None, json: bool, **options: Any) -> None:
    planning = {name: options.pop(name) for name in PlanOptions.model_fields}
    chosen = validated(PlanOptions, overlaid(planning))
    with tempfile.TemporaryDirectory() as scratch:
        settings = load_settings(options | {"parts": max(chosen.parts)}, config, output=scratch)
        with _session_for(settings) as spark:
            from graphpipe.commands.plan import make_plan

            made = make_plan(spark, settings, chosen)
    print(made.as_json() if json else made.as_text())


def import_(**given: Any) -> None:
    from graphpipe.importing.importer import import_list

    options = validated(ImportOptions, overlaid(given))
    on_disk = not any(Location.parse(place).root for place in (options.file, options.table))
    spark_sql = sys.modules.get("pyspark.sql")
    has_spark = spark_sql and spark_sql.SparkSession.getActiveSession()
    if not on_disk and (has_spark or "PYSPARK_GATEWAY_PORT" in os.environ):
        from graphpipe.spark.session import borrowed

        with _session(options.file, options.table) as spark, borrowed(spark):
            pass  # This Spark is running anyway, and its settings may say how to reach a store.
    print(import_list(options))


def demo(folder: str) -> None:
    from graphpipe.commands.demo import write_demo_graph
    from graphpipe.commands.partition import run_job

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
    from graphpipe.format.lease import Lease
    from graphpipe.lifecycle import gates
    from graphpipe.lifecycle.attempts import Attempt
    from graphpipe.lifecycle.review import gates_of, review
    from graphpipe.lifecycle.runs import publish as publish_run
    from graphpipe.reading.published import published_runs

    folder = Location.parse(output)
    with _writing_to(output) as spark:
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
            _warn_of_catalog(spark, schema := manifest["settings"].get("catalog_schema"))
            latest = publish_run(spark, folder, manifest, schema)
    warnings = [f"Warning: {warning}" for warning in manifest["warnings"]]
    print("\n".join([*warnings, publication(folder, run_id, latest)]))


def runs(output: str, json: bool) -> None:
    from graphpipe.cli.listing import as_json, as_text, list_runs

    check_is_output(folder := Location.parse(output))
    print((as_json if json else as_text)(list_runs(folder)))


def prune(output: str, keep: int | None, wait_days: float, run_id: str | None, force: bool) -> None:
    from graphpipe.lifecycle import retention
    from graphpipe.lifecycle.prune import prune as prune_runs
    from graphpipe.lifecycle.prune import prune_run

    if (keep is not None and keep < 1) or not 0 <= wait_days <= timedelta.max.days:
        raise InputError("--keep must be at least 1, and --wait-days at least 0.")
    folder, wait = Location.parse(output), timedelta(days=wait_days)
    if retention.is_full(folder):  # Before Spark starts, since that may need the same disk.
        check_is_output(folder)
        if keep is not None:
            retention.make_room(folder, retention.unwanted(folder, keep, wait), force)
        elif run_id and (force or not retention.is_latest(folder, run_id)):
            retention.make_room(folder, {checked_run_id(run_id)}, force)
    try:
        with _writing_to(output) as spark:
            check_is_output(folder)
            if keep is None:
                pruned = prune_run(spark, folder, run_id or "", force)
            else:
                pruned = prune_runs(spark, folder, keep, wait, force)
            latest = latest_run_id(folder)
    except DiskFullError:
        raise DiskFullError(
            f"The disk of {folder}, or of spark.local.dir, is too full for prune to finish. Lower "
            "--keep or --wait-days, or free a few megabytes there, and run it again."
        ) from None
    done = (
        f"Removed {', '.join(pruned.run_ids)}." if pruned.run_ids else "There is nothing to remove."
    )
    read = [f"Kept {name}, which is open in {reader}." for name, reader in pruned.read.items()]
    now = f"LATEST is {latest}." if latest else "No run is published."
    print("\n".join([*left_alone(pruned.left), *read, done, *[now] * force]))


def verify(output: str, run_id: str | None) -> None:
    from graphpipe.reading.verify import find_faults

    folder = Location.parse(output)
    with contextlib.ExitStack() as stack:
        if "PYSPARK_GATEWAY_PORT" in os.environ:
            from graphpipe.spark.classic import submitted

            stack.enter_context(submitted())
        manifest, faults = find_faults(folder, name := resolve_run_id(folder, run_id))
    if faults:
        closing = "Restore these files, or run the job again under a new --run-id."
        raise GraphpipeError("\n".join([f"Run {name} is damaged.", *faults, closing]))
    files = sum(map(len, manifest["files"].values()))
    print(f"Run {manifest['run_id']} is whole: {files:,} files in {manifest['parts']:,} parts.")


def check(config: str | None, **options: Any) -> None:
    values = overlaid({k: v for k, v in options.items() if v}, config)
    given = validated(Places, {name: values.get(name) for name in Places.model_fields})
    folders = {f"--{k.replace('_', '-')}": Location.parse(v) for k, v in given if v}

    from graphpipe.commands.check import check_cluster, check_driver

    print(finding := check_driver(), flush=True)
    verdicts = {finding.verdict}
    with _session(inputs=list(folders.values())) as spark:
        for finding in check_cluster(spark, folders):
            print(finding, flush=True)
            verdicts.add(finding.verdict)
    if "FAILED" in verdicts:
        raise GraphpipeError("This cluster cannot run the job yet. Repair what has FAILED above.")
    print("This cluster can run the job.")


def setup(s3: bool) -> None:
    from graphpipe.spark.jars import install_jars, require_java

    if os.environ.get("SPARK_REMOTE"):
        print("SPARK_REMOTE is set, and a Spark Connect server has its own jars. None is added.")
        return
    require_java()
    print(f"The jars are in {install_jars(s3)}.")
