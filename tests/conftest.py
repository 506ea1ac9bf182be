import contextlib
import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests import graphs
from tests.platforms import PLATFORM
from tests.runs import QUICK_JVM, delta, partition, unpack_release

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")


FIRST = [
    "test_airflow",
    "store_jobs",
    "storage",
    "partitioner",
    "training",
    "test_cluster",
    "test_tutorial",
]
"""The longest groups. One worker compiles the kernels while the other installs Airflow."""


def group(item):
    """Tests that share a costly fixture stay in one worker."""
    if "undisturbed" in item.fixturenames:
        return "test_cluster"
    if item.path.stem == "test_jobs":
        return "store_jobs"
    folder = item.path.parent.name
    return folder if folder in ("partitioner", "reading", "storage", "training") else item.path.stem


def pytest_configure(config):
    """Under Connect the workers share one server, and neither they nor their jobs have Java."""
    if PLATFORM != "connect":
        os.environ.pop("SPARK_REMOTE", None)
    elif not hasattr(config, "workerinput"):
        from tests.platforms.connect import serving

        config.add_cleanup((stack := contextlib.ExitStack()).close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["SPARK_REMOTE"] = stack.enter_context(serving(folder))
        os.environ["SERVER_JAVA_HOME"] = os.environ.get("JAVA_HOME", "")
        os.environ["JAVA_HOME"] = str(folder / "no-java")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*FIRST, group(item)].index(group(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
        if (mark := item.get_closest_marker("classic")) and PLATFORM == "connect":
            item.add_marker(pytest.mark.skip(reason=f"Connect has no {mark.args[0]}"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from graphpipe.spark.session import start_session

    warehouse = tmp_path_factory.mktemp("warehouse")
    arguments = f"--master local[2] --conf spark.sql.warehouse.dir={warehouse} pyspark-shell"
    before = dict(os.environ)
    os.environ["PYSPARK_SUBMIT_ARGS"] = arguments
    os.environ["JAVA_TOOL_OPTIONS"] = QUICK_JVM
    session = start_session()
    if PLATFORM != "connect":  # There pyspark goes by a variable that it has just set.
        os.environ.clear()
        os.environ.update(before)
    session.conf.set("spark.sql.shuffle.partitions", 2)
    # Compiling a query takes longer than running it. Jobs in their own processes still compile.
    session.conf.set("spark.sql.codegen.wholeStage", False)
    session.conf.set("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def datasets():
    folder = Path(os.environ.get("GRAPHPIPE_DATASETS", "/nonexistent"))
    if not folder.is_dir():
        pytest.skip("GRAPHPIPE_DATASETS does not name a folder of real graphs")
    return folder


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Give the output that 0.1.0 wrote, with its `lake` in the working directory."""
    monkeypatch.chdir(tmp_path)
    return unpack_release("0.1.0", tmp_path)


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


@pytest.fixture
def on_executors(monkeypatch):
    """Send even a small graph's steps to Spark's tasks."""
    monkeypatch.setattr("graphpipe.pipeline.running.SMALL_GRAPH", 0)
