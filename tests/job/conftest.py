import pytest

from tests import graphs
from tests.runs import delta, partition


@pytest.fixture(scope="session")
def undisturbed(spark, tmp_path_factory):
    """Give settings that need Spark's rounds over two blocks, and their run in local mode."""
    folder = tmp_path_factory.mktemp("undisturbed")
    src, dst = graphs.communities(50_000, 450_000)
    edges = delta(folder / "edges", src=src, dst=dst)
    settings = {"edges": edges, "parts": 4, "driver_edges": 300_000, "run_id": "r"}
    run = partition(spark, folder / "out", no_publish=True, **settings)
    assert run.manifest["metrics"]["passes"] > 0
    return settings, run
