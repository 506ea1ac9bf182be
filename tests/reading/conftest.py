import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests import graphs
from tests.runs import delta, partition


@pytest.fixture(scope="package")
def made(spark, tmp_path_factory):
    """A published run with string ids, repeats, split hubs and an isolated vertex."""
    folder, (src, dst) = tmp_path_factory.mktemp("plain"), graphs.communities(400, 4000, 50)
    names = np.array([f"v{number}" for number in range(401)])
    edges = delta(folder / "edges", src=names[src], dst=names[dst])
    vertices = delta(folder / "vertices", id=names)
    run = partition(spark, folder / "out", edges=edges, vertices=vertices, parts=4, run_id="r")
    return SimpleNamespace(output=folder / "out", run=run, src=src, dst=dst, names=names)


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made.output, tmp_path / "copy")
