import os
from pathlib import Path

import hypothesis
import pytest

from tests.runs import QUICK_JVM

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a costly fixture in one worker."""
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(item.path.stem if folder == "job" else folder))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from graphpipe.spark.session import start_session

    warehouse = tmp_path_factory.mktemp("warehouse")
    arguments = f"--master local[2] --conf spark.sql.warehouse.dir={warehouse} pyspark-shell"
    before = dict(os.environ)
    os.environ["PYSPARK_SUBMIT_ARGS"] = arguments
    os.environ["JAVA_TOOL_OPTIONS"] = QUICK_JVM
    session = start_session()
    os.environ.clear()
    os.environ.update(before)
    session.conf.set("spark.sql.shuffle.partitions", 2)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def datasets():
    folder = Path(os.environ.get("GRAPHPIPE_DATASETS", "/nonexistent"))
    if not folder.is_dir():
        pytest.skip("GRAPHPIPE_DATASETS does not name a folder of real graphs")
    return folder
