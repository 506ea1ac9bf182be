"""What salting gains in a join by id, on a hub: python benchmarks/salting.py [EDGES] [TASKS]

A third of the edges point at one vertex. With a core for each task, the join takes as long as
its slowest task.
"""

import sys
import tempfile

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.spark.session import borrowed, start_session
from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread


def join_tasks(joined: DataFrame, name: str) -> list[tuple[float, int]]:
    """Run a join, and return the seconds and the rows of each task of its last stage."""
    context = joined.sparkSession.sparkContext
    context.setJobGroup(name, name)
    joined.write.format("noop").mode("overwrite").save()
    jvm, tracker = context._jsc.sc(), context.statusTracker()
    jvm.listenerBus().waitUntilEmpty()
    stage = max(tracker.getJobInfo(max(tracker.getJobIdsForGroup(name))).stageIds)
    tasks = jvm.statusStore().taskList(stage, 0, 10_000)
    metrics = [tasks.apply(n).taskMetrics().get() for n in range(tasks.size())]
    return [(m.executorRunTime() / 1000, m.shuffleReadMetrics().recordsRead()) for m in metrics]


def main(count: int = 20_000_000, tasks: int = 32) -> None:
    spark = start_session()
    with tempfile.TemporaryDirectory() as folder, borrowed(spark):
        spark.conf.set("spark.sql.shuffle.partitions", tasks)
        target = f"if(id % 3 = 0, 0, pmod(xxhash64(id), {count // 16})) AS dst"
        spark.range(count).selectExpr("id AS src", target).write.parquet(f"{folder}/edges")
        edges = with_spread(spark.read.parquet(f"{folder}/edges"))
        degrees = edges.groupBy(F.col("dst").alias("key")).agg(F.count("*").alias("degree"))
        degrees.withColumn("value", F.col("key") + 1).write.parquet(f"{folder}/vertices")
        vertices = spark.read.parquet(f"{folder}/vertices")
        print("| Join | Rows of the fullest task | Slowest task, s | All tasks, s |")
        for name, most in (("warm-up", count), ("plain", 0), ("salted", count)):
            joined = salted_join(edges, "dst", vertices, Salting(count, tasks), most)
            seconds, rows = zip(*join_tasks(joined, name), strict=True)
            print(f"| {name} | {max(rows):,} | {max(seconds):.2f} | {sum(seconds):.1f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
