"""A small run is all overhead, so its Spark jobs are counted."""

import numpy as np
import pytest

from graphpipe.spark.engine import is_connect
from tests.runs import assert_stores, assert_whole, delta, partition, table


def counting_jobs(spark, output, **settings):
    if is_connect(spark):  # There the jobs cannot be counted, and the rest is still checked.
        return partition(spark, output, **settings), 0
    scheduler = spark._jsc.sc().dagScheduler()
    before = scheduler.numTotalJobs()
    run = partition(spark, output, **settings)
    return run, scheduler.numTotalJobs() - before


def test_four_edges_take_few_jobs(spark, tmp_path):
    edges = delta(tmp_path / "edges", src=[1, 2, 3, 4], dst=[2, 1, 4, 3])
    run, jobs = counting_jobs(spark, tmp_path / "out", edges=edges)
    assert_stores(tmp_path / "out", run, [1, 2, 3, 4], [2, 1, 4, 3])
    assert jobs <= 30


@pytest.mark.ci
def test_the_most_edge_types_are_worked_on_together(spark, tmp_path):
    rng, ends = np.random.default_rng(0), {}
    for number in range(64):
        ends[number] = rng.integers(50, size=(2, 20 * (number != 5)))
    kinds = np.repeat(list(ends), [pair.shape[1] for pair in ends.values()])
    src, dst = np.concatenate(list(ends.values()), axis=1)
    edges = delta(tmp_path / "edges", src=src, dst=dst, kind=kinds)
    types = [
        {"type": ["v", f"r{n}", "v"], "table": edges, "where": f"kind = {n}", "reverse": f"s{n}"}
        for n in ends
    ]
    run, jobs = counting_jobs(spark, tmp_path / "out", edges=types)
    for number in (0, 5, 63):
        assert_stores(tmp_path / "out", run, *ends[number], f"v__r{number}__v")
        assert_stores(tmp_path / "out", run, *ends[number][::-1], f"v__s{number}__v")
    assert_whole(tmp_path / "out", run)
    assert len(table(tmp_path / "out", "skew")) == 2 * 128
    assert jobs <= 30 + 2 * len(ends)  # Delta finds the files of each source by itself.
