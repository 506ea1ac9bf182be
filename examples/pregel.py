"""Run your own Pregel program on a published run: spark-submit examples/pregel.py DIR

Each vertex learns the highest part among the vertices that reach it within two hops.
"""

import sys
import tempfile

from graphframes.lib import Pregel
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import graphpipe


def highest_part_nearby(graph):
    return (
        graph.pregel.setMaxIter(2)
        .withVertexColumn("highest", F.col("part"), F.greatest("highest", Pregel.msg()))
        .sendMsgToDst(Pregel.src("highest"))
        .aggMsgs(F.max(Pregel.msg()))
        .run()
        .select("user_id", "part", "highest")
    )


if __name__ == "__main__":
    settings = {
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": 8,
        "spark.log.level": "ERROR",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    with tempfile.TemporaryDirectory() as checkpoints:  # On a cluster, use shared storage.
        spark.sparkContext.setCheckpointDir(checkpoints)
        highest_part_nearby(graphpipe.graphframe(spark, sys.argv[1])).show(5)
