"""What each command does. Spark is imported only by those that need it."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graphpipe.config import load_settings
from graphpipe.errors import GraphpipeError
from graphpipe.schema import Schema
from graphpipe.shards.layout import read_manifest
from graphpipe.storage import Location
from graphpipe.summary import publication, summary

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DEMO_PARTS = 8


@contextlib.contextmanager
def _session() -> Iterator[SparkSession]:
    """Stop Spark before anything is printed, so that our lines come last."""
    from pyspark.sql import SparkSession

    from graphpipe.spark.session import start_session

    if (active := SparkSession.getActiveSession()) is not None:
        yield active  # It belongs to whoever called `main`.
        return
    with start_session() as spark:
        yield spark


def partition(config: str | None, **options: Any) -> None:
    settings = load_settings(options, config)
    Schema.of(settings)  # Refuse bad settings before Spark starts.
    with _session() as spark:
        from graphpipe.pipeline import run_job

        outcome = run_job(spark, settings)
    print(summary(outcome))


def demo(folder: str) -> None:
    from graphpipe.demo import write_demo_graph
    from graphpipe.pipeline import run_job

    root = Location.parse(folder)
    options = {name: str(root / name) for name in ("edges", "vertices", "output")}
    settings = load_settings(options | {"parts": _DEMO_PARTS})
    with _session() as spark:
        write_demo_graph(spark, root)
        outcome = run_job(spark, settings)
    flags = [word for name, path in options.items() for word in (f"--{name}", path)]
    print(summary(outcome))
    print(f"The same by hand: graphpipe partition {shlex.join(flags)} --parts {_DEMO_PARTS}")


def publish(output: str, run_id: str) -> None:
    from graphpipe.publish import runs
    from graphpipe.spark.session import borrowed

    folder = Location.parse(output)
    manifest = read_manifest(folder, run_id)
    with _session() as spark, borrowed(spark):
        latest = runs.publish(spark, folder, manifest)
    print(publication(folder, manifest["run_id"], latest))


def verify(output: str, run_id: str | None) -> None:
    from graphpipe.shards.verify import find_faults

    folder = Location.parse(output)
    manifest = read_manifest(folder, run_id)
    if faults := find_faults(folder, manifest):
        closing = "Restore these files, or run the job again under a new --run-id."
        raise GraphpipeError("\n".join([f"Run {manifest['run_id']} is damaged.", *faults, closing]))
    files = sum(map(len, manifest["files"].values()))
    print(f"Run {manifest['run_id']} is whole: {files:,} files in {manifest['parts']:,} parts.")


def setup() -> None:
    from graphpipe.spark.jars import install_jars, require_java

    require_java()
    print(f"Delta Lake and GraphFrames are in {install_jars()}.")
