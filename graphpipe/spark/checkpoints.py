"""Give GraphFrames the checkpoint folder that it needs, and clear up after it."""

import contextlib
from collections.abc import Iterator

from pyspark.sql import SparkSession

from graphpipe.format.ownership import clear_data
from graphpipe.spark.session import engine_of
from graphpipe.storage.location import Location

_CHECKPOINT_ROUNDS = "spark.graphx.pregel.checkpointInterval"


@contextlib.contextmanager
def checkpointing(spark: SparkSession, folder: Location) -> Iterator[None]:
    """Let GraphFrames cut its lineage in `folder`, and afterwards free what it left cached."""
    engine_of(spark).require_graphframes()
    context = spark.sparkContext._jsc.sc()
    cached, before = set(spark._jsc.getPersistentRDDs()), context.checkpointDir()
    rounds = context.conf().get(_CHECKPOINT_ROUNDS, "-1")
    try:
        context.setCheckpointDir(folder.spark)
        context.conf().set(_CHECKPOINT_ROUNDS, "25")
        yield
    finally:
        getattr(context, "checkpointDir_$eq")(before)
        context.conf().set(_CHECKPOINT_ROUNDS, rounds)
        for number, rdd in dict(spark._jsc.getPersistentRDDs()).items():
            if number not in cached:
                rdd.unpersist(False)
        clear_data(folder)
