"""Partition web-scale graphs on Spark, and read the result for GNN training.

The public names are those in `__all__`. Every other module may change between releases.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphpipe.errors import GateError, GraphpipeError, InputError, needing
from graphpipe.version import __version__ as __version__

if TYPE_CHECKING:
    from graphframes import GraphFrame
    from pyspark.sql import DataFrame, SparkSession

    from graphpipe.reading.part import Part
    from graphpipe.reading.run import Run

__all__ = [
    "GateError",
    "GraphpipeError",
    "InputError",
    "Part",
    "Run",
    "graphframe",
    "open",
    "partition",
    "read_table",
]


def __getattr__(name: str) -> type:
    """`Run` and `Part` need Arrow, which `graphpipe --help` should not wait for."""
    if name not in ("Run", "Part"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from graphpipe.reading import part, run

    return run.Run if name == "Run" else part.Part


def open(
    output: str | os.PathLike[str],
    run_id: str | None = None,
    *,
    cache: str | os.PathLike[str] | None = None,
    verify: bool = False,
) -> Run:
    """Open the latest published run in an output folder, or a complete run by its id.

    This needs neither Spark nor Java. From a URI, each file that is used is first downloaded
    into the local folder `cache`. `verify` first checks the checksum of every file in the parts
    that are on this machine.
    """
    from graphpipe.reading.run import Run

    return Run(output, run_id, cache, verify)


def partition(
    spark: SparkSession,
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Run the job on the caller's session, and open the result.

    `settings` are those of the YAML file, and win over `config`. Wherever they take a table,
    a DataFrame will do. `quiet` hides the progress and the summary.
    """
    import warnings

    with needing("cluster", "The job"):
        from graphpipe.commands.partition import run_job
    from graphpipe.report.summary import summary
    from graphpipe.settings.config import load_settings

    outcome = run_job(spark, load_settings(settings, config), quiet)
    if quiet:
        for warning in outcome.manifest["warnings"]:
            warnings.warn(warning, stacklevel=2)
    else:
        print(summary(outcome), file=sys.stderr)
    return open(str(outcome.output), outcome.manifest["run_id"])


def read_table(
    spark: SparkSession, output: str | os.PathLike[str], name: str, run_id: str | None = None
) -> DataFrame:
    """Return a published run's rows of a table, such as `parts`; by default the latest's."""
    with needing("cluster", "read_table"):
        from graphpipe.lifecycle.runs import run_rows
    from graphpipe.reading.published import published_id
    from graphpipe.spark.session import borrowed
    from graphpipe.storage.location import Location

    with borrowed(spark):
        folder = Location.parse(output)
        return run_rows(spark, folder, name, published_id(folder, run_id))


def graphframe(
    spark: SparkSession,
    output: str | os.PathLike[str],
    run_id: str | None = None,
    *,
    held_out: Iterable[str] | None = None,
) -> GraphFrame:
    """Return a published run, by default the latest, as a GraphFrame over int64 ids.

    Vertices have `id`, `user_id`, `node_type`, `part` and `is_hub`. Edges have `src`, `dst`,
    `edge_type` and `part`. Those that are `held_out` are left out: by default, the edges of all
    splits but `train`.
    """
    from graphpipe.spark.session import borrowed, engine_of
    from graphpipe.storage.location import Location

    with borrowed(spark), needing("cluster", "graphframe"):
        engine_of(spark).require_graphframes()
        from graphpipe.stages.analytics.published import published_graph

        return published_graph(spark, Location.parse(output), run_id, held_out)
