"""What is balanced when the settings do not say."""

import numpy as np
import pytest

from tests.runs import delta, partition


def user_item_graph(folder):
    """Most users like the same few items, so the best cut leaves both types uneven."""
    rng = np.random.default_rng(0)
    users = np.arange(8000) % 800
    items = np.where(users < 550, rng.integers(50, size=8000), 50 + rng.integers(350, size=8000))
    return [
        {"type": ["user", "likes", "item"], "table": delta(folder / "likes", src=users, dst=items)},
        {"type": ["item", "has", "tag"], "table": delta(folder / "has", src=[0, 60], dst=[0, 1])},
    ]


def imbalance(run, name):
    sizes = np.diff(run.manifest["node_types"][name]["offsets"])
    return sizes.max() / sizes.mean()


def test_each_large_node_type_is_balanced(spark, tmp_path):
    edges = user_item_graph(tmp_path)
    run = partition(spark, tmp_path / "out", edges=edges)
    assert run.manifest["settings"]["balance"] == ["vertices", "edges", "item", "user"]
    assert max(imbalance(run, "user"), imbalance(run, "item")) <= 1.05
    run = partition(spark, tmp_path / "out", edges=edges, balance="vertices,edges")
    assert imbalance(run, "item") > 1.1


@pytest.mark.ci
def test_types_are_let_go_where_not_all_can_be_met(spark, tmp_path):
    """One item has half of all edges, so its part has room for no other."""
    src, dst = (
        np.r_[np.arange(600), np.arange(600)],
        np.r_[np.zeros(600, int), 1 + np.arange(600) % 200],
    )
    edges = [{"type": ["user", "likes", "item"], "table": delta(tmp_path / "e", src=src, dst=dst)}]
    run = partition(spark, tmp_path / "out", edges=edges, hub_degree="off", driver_edges=500)
    assert run.manifest["settings"]["balance"] == ["vertices", "edges"]
    assert max(run.manifest["metrics"][f"{own}_imbalance"] for own in ("vertex", "edge")) <= 1.05
    assert not run.manifest["warnings"]
