import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread

EDGES, TASKS = 64_000, 32


@pytest.fixture
def plain_shuffles(spark):
    settings = {
        "spark.sql.shuffle.partitions": TASKS,
        "spark.sql.autoBroadcastJoinThreshold": -1,
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.adaptive.skewJoin.enabled": "false",
    }
    before = {key: spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    yield
    for key, value in before.items():
        spark.conf.set(key, value)


def records_read_by_join_tasks(spark, frame, name):
    """Run a frame, and return Spark's count of shuffled rows for each task of its last stage."""
    context = spark.sparkContext
    context.setJobGroup(name, name)
    frame.write.format("noop").mode("overwrite").save()
    context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    tracker = context.statusTracker()
    stage = max(tracker.getJobInfo(max(tracker.getJobIdsForGroup(name))).stageIds)
    tasks = context._jsc.sc().statusStore().taskList(stage, 0, 1000)
    metrics = [tasks.apply(i).taskMetrics().get() for i in range(tasks.size())]
    return [m.shuffleReadMetrics().recordsRead() for m in metrics]


@pytest.mark.classic("view of the JVM's tasks")
@pytest.mark.usefixtures("plain_shuffles")
@pytest.mark.parametrize("src", ["id", "7L"], ids=["distinct edges", "one edge repeated"])
def test_a_key_with_half_the_edges_overloads_no_task(spark, tmp_path, src):
    hot = "id % 2 = 0"
    rows = spark.range(EDGES).selectExpr(
        f"if({hot}, {src}, id) src", f"if({hot}, 0, id % 4000) dst"
    )
    rows.write.parquet(str(tmp_path / "edges"))
    edges = with_spread(spark.read.parquet(str(tmp_path / "edges")))
    degrees = rows.groupBy(F.col("dst").alias("key")).agg(F.count("*").alias("degree"))
    degrees.withColumn("value", F.col("key") * 3 + 1).write.parquet(str(tmp_path / "vertices"))
    vertices = spark.read.parquet(str(tmp_path / "vertices"))

    salted = salted_join(edges, "dst", vertices, Salting(EDGES, TASKS), max_degree=EDGES // 2)
    unsalted = salted_join(edges, "dst", vertices, Salting(EDGES, TASKS), max_degree=0)
    even = records_read_by_join_tasks(spark, salted, f"salted {src}")
    skewed = records_read_by_join_tasks(spark, unsalted, f"unsalted {src}")
    assert len(even) == len(skewed) == TASKS
    assert max(even) <= 2 * sum(even) / TASKS
    assert max(skewed) > 2 * sum(skewed) / TASKS
    assert sum(even) - sum(skewed) == 255  # The hot vertex alone is copied.
    assert_df_equality(salted, unsalted, ignore_row_order=True)
    assert salted.where("dst = 1").count() == EDGES // 2


def test_each_hot_key_gets_as_many_salts_as_it_needs(spark):
    degrees = spark.createDataFrame([(10,), (25_000,), (50_000,), (500_000,)], "degree long")
    salts = degrees.select(Salting(1_000_000, 10).salts(F.col("degree")))
    assert [row[0] for row in salts.collect()] == [1, 1, 8, 80]
