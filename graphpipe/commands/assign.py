"""The assign job: each vertex's part in one Delta table, for other engines."""

import contextlib
import tempfile
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.metrics import imbalance
from graphpipe.lifecycle.target import Target
from graphpipe.partitioner.methods import find_owners
from graphpipe.partitioner.owners import Owners
from graphpipe.pipeline.opening import open_scratch
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.pipeline.stages import STATISTICS, degrees, goal_of, ids
from graphpipe.settings.models import Settings
from graphpipe.spark.failures import explained
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.spark.work import Frame, union
from graphpipe.stages.shards.vertices import with_parts

_COLUMNS = [{"id", "part"}, {"id", "part", "node_type"}]


class Assigned(NamedTuple):
    table: Target
    vertices: np.ndarray
    """By part."""
    warnings: list[str]


def partition(job: Pipeline) -> Owners:
    return find_owners(job.runner, job[ids].graph, goal_of(job), job.settings.method)


_STAGES = *STATISTICS, ids, partition


def run_assign(spark: SparkSession, settings: Settings) -> Assigned:
    """`settings.output` is the table."""
    if settings.previous:
        raise InputError("assign has no runs to start from. Leave out `previous`.")
    progress, table = (
        Progress(["open", *_STAGES, "table"], engine_of(spark)),
        Target(spark, settings.output),
    )
    with borrowed(spark), contextlib.ExitStack() as stack:
        if (held := table.columns()) is not None and set(held) not in _COLUMNS:
            raise InputError(
                f"{table} has the columns {', '.join(held)}, and assign replaces only a table of "
                "id and part. Choose another --output."
            )
        home = stack.enter_context(
            table.scratch(settings.work_dir) or tempfile.TemporaryDirectory()
        )
        job = open_scratch(spark, stack, _for_the_cut(settings, str(home)), progress, owned=True)
        with explained(job.work.folder):
            job.run(_STAGES)
            counted, goal = job[degrees], goal_of(job)
            with progress.stage("table"):
                frames, counts = with_parts(
                    job.runner, counted, job[ids].graph, job[partition], goal.parts
                )
                table.replace(_rows(job, frames))
    warnings = list(counted.staged.warnings)
    if dropped := sum(frame.rows for frame in counted.staged.dropped):
        warnings.append(f"{dropped:,} edges were dropped.")
    if "vertices" in job.schema.balance and counts.max() > goal.limits[0]:
        warnings.append(
            f"The fullest part has {imbalance(counts):.3f} times the mean of vertices, above "
            f"{1 + goal.imbalance:g}."
        )
    return Assigned(table, counts, warnings)


def _for_the_cut(settings: Settings, folder: str) -> Settings:
    """Leave out what has no say in the owners, so that it is not even read."""
    nodes = {
        name: node.model_copy(
            update={"features": None if node.table is None else [], "transforms": {}}
        )
        for name, node in settings.nodes.items()
    }
    unused: dict[str, object] = {"analytics": [], "landmarks": [], "work_dir": None}
    return settings.model_copy(update={"output": folder, "nodes": nodes, **unused})


def _rows(job: Pipeline, frames: dict[str, Frame]) -> DataFrame:
    """Where some node types have strings for ids, all do."""
    id_type = "string" if "string" in job.inputs.id_types.values() else "long"
    is_typed = [edge.name for edge in job.schema.edge_types] != ["node__to__node"] or len(
        frames
    ) > 1
    return union(
        [
            job.work.read(frame).select(
                F.col("id").cast(id_type), "part", *[F.lit(name).alias("node_type")] * is_typed
            )
            for name, frame in frames.items()
        ]
    )
