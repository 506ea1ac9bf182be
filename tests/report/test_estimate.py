import dataclasses

import pytest

from benchmarks import costs
from graphpipe.blocks.shuffle.files import PREFIXES
from graphpipe.report.estimate import WEIGHTS, Estimate, Job


@pytest.mark.parametrize("cost", Estimate._fields)
def test_the_weights_are_those_that_fit_the_recorded_runs(cost):
    assert WEIGHTS[cost] == pytest.approx(costs.fit(costs.read_runs(), cost)[0], rel=0.01)


def test_cores_save_time_only_while_there_are_blocks_for_them():
    job = Job(10**8, 10**7, 0, 2, 4_000_000, 5_000_000)
    seconds = [dataclasses.replace(job, cores=n).estimate().seconds for n in (2, 16, 100, 1000)]
    assert seconds[0] > seconds[1] > seconds[2] == seconds[3]


def test_ten_billion_edges_stay_within_the_rates_of_an_s3_prefix():
    job = Job(10**10, 10**10 // 16, 0, 64, 4_000_000, 5_000_000)
    found = job.estimate()
    assert found.store_requests / found.seconds / PREFIXES < job.prefix_rate < 3500
