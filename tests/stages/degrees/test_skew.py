import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpipe.stages.degrees.skew import Histogram
from tests.runs import partition, table


def histogram(degrees):
    return Histogram(*np.unique(degrees, return_counts=True))


def by_numpy(degrees):
    top = np.sort(degrees)[::-1][: int(np.ceil(len(degrees) / 100))]
    values, counts = np.unique(degrees, return_counts=True)
    difference = counts @ np.abs(values[:, None] - values) @ counts / len(degrees) ** 2
    quantiles = np.quantile(degrees, [0.5, 0.9, 0.99, 0.999])
    return {
        **dict(zip(["p50", "p90", "p99", "p999"], quantiles, strict=True)),
        "mean_degree": degrees.mean(),
        "max_degree": degrees.max(),
        "gini": difference / 2 / degrees.mean() if degrees.any() else 0,
        "top_1_percent_share": top.sum() / degrees.sum() if degrees.any() else 0,
    }


@given(st.lists(st.integers(0, 5) | st.integers(0, 10**6), min_size=1, max_size=250))
def test_statistics_equal_numpy(degrees):
    expected, ours = by_numpy(np.array(degrees)), histogram(degrees).statistics()
    assert {key: ours[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("exponent", [1.8, 2.1, 2.5, 3.0])
@pytest.mark.parametrize("body", [0, 200_000])
def test_the_exponent_of_a_power_law_is_recovered(exponent, body):
    rng = np.random.default_rng(1)
    tail = (
        np.round(5.5 * (1 + rng.pareto(exponent - 1, 10**5))) if body else rng.zipf(exponent, 10**5)
    )
    degrees = np.concatenate([tail.astype(np.int64), rng.integers(6, size=body)])
    assert histogram(degrees).power_law()[0] == pytest.approx(exponent, abs=0.1)


def test_a_regular_graph_has_no_exponent():
    assert histogram(np.full(1000, 4)).power_law() == (None, None)


def test_the_tables_equal_numpy_on_a_real_graph(spark, datasets, tmp_path):
    file = datasets / "wikispeedia/edges.parquet"
    partition(spark, tmp_path, edges=spark.read.parquet(str(file)), method="hash", no_publish=True)
    edges = pq.read_table(file).to_pandas()
    ids = np.union1d(edges.src, edges.dst)
    for side, end in (("in", "dst"), ("out", "src")):
        degrees = edges[end].value_counts().reindex(ids, fill_value=0)
        (row,) = table(tmp_path, "skew").query(f"side == {side!r}").to_dict("records")
        expected = by_numpy(degrees.to_numpy())
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-12)
        top = degrees.sort_values(ascending=False, kind="stable").head(20)
        assert [(hub["id"], hub["degree"]) for hub in row["top_hubs"]] == list(top.items())
        counts = table(tmp_path, "degree_histogram").query(f"side == {side!r}")
        assert dict(zip(counts.degree, counts.vertices, strict=True)) == dict(
            degrees.value_counts()
        )
