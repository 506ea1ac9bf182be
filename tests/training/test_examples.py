import importlib
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import yaml

from graphpipe.training import FullGraph
from tests.runs import delta, partition, read_delta
from tests.training.ranks import own_copies

ROOT = Path(__file__).parents[2]


def example(rank, group, name, copies, options):
    sys.path.append(str(ROOT / "examples"))
    arguments = Namespace(output=copies[rank], seeds=1, **options)
    return importlib.import_module(name).main(arguments, torch.device("cpu"))


@pytest.mark.parametrize(
    ("name", "epochs"),
    [
        pytest.param("train_gcn", 100, marks=pytest.mark.ci),
        pytest.param("train_sage", 8, marks=pytest.mark.slow),
    ],
)
def test_the_demo_graph_trains_and_its_predictions_join(ranks, demo, tmp_path, name, epochs):
    options = {"epochs": epochs, "predictions": tmp_path / "predictions", "sampler": "labor"}
    accuracy = ranks.run(example, name, own_copies(demo.output, tmp_path), options)[0]
    written = read_delta(tmp_path / "predictions").to_pandas()
    joined = demo.vertices.merge(written, on="id", validate="1:1")
    assert len(joined) == len(written) == len(demo.vertices)
    test = joined[joined.split == "test"]
    assert (test.prediction == test.label).mean() == pytest.approx(accuracy, abs=0.01)
    assert accuracy > 0.7


def test_recommendations_beat_popularity_and_start_warm(ranks, typed, tmp_path):
    options = {"run_id": None, "edge_type": None, "width": 16, "epochs": 200, "recall": 1}
    options |= {"embeddings": tmp_path / "rows", "table": tmp_path / "best", "held_out": ["test"]}
    copies = own_copies(typed.output, tmp_path)
    first, (epochs, found) = (ranks.run(example, "train_links", copies, options)[0] for _ in "12")
    assert epochs < first[0]
    model, popularity = found["all"]
    assert model > popularity + 0.2
    src, dst = FullGraph(typed.run).edges("user__rates__movie", split="test").unique(dim=1)
    ends = {"src": typed.run.user_ids(src, "user"), "dst": typed.run.user_ids(dst, "movie")}
    test = pa.table(ends).to_pandas().merge(read_delta(tmp_path / "best").to_pandas(), "left")
    assert test["rank"].notna().groupby(test.src).mean().mean() == pytest.approx(model, abs=1e-3)


def test_a_tasks_label_is_predicted_from_its_past(spark, ranks, tmp_path):
    """A customer's last order before the day tells the label, and later ones would mislead."""
    rng, (day, who) = np.random.default_rng(0), np.divmod(np.arange(2000), 50)
    sizes, days = rng.integers(2, size=2000), (100 * day).astype("M8[D]")
    orders = delta(tmp_path / "orders", id=np.arange(2000), at=days, by=who, size=sizes)
    order = {"table": orders, "time": "at", "features": "size", "foreign_keys": {"by": "customer"}}
    partition(spark, tmp_path / "out", nodes={"order": order}, parts=2, method="hash")
    splits = np.array(["train"] * 3 + ["val", "test"])[who % 5]
    task = delta(tmp_path / "task", id=who, time=days + 1, label=sizes, split=splits)
    options = {"task": task, "node_type": "customer", "id": "id", "time": "time", "epochs": 4}
    options |= {"predictions": tmp_path / "predictions"}
    assert ranks.run(example, "predict", own_copies(tmp_path / "out", tmp_path), options)[0] > 0.8
    assert len(read_delta(tmp_path / "predictions")) == 400


@pytest.mark.ci
def test_the_next_answer_is_predicted_better_than_by_popularity(spark, ranks, tmp_path):
    """Those who were answered lately are answered again."""
    rng, hours = np.random.default_rng(0), np.arange(6000)
    src, dst = rng.integers(300, size=6000), (hours // 10 + rng.integers(3, size=6000)) % 300
    times, kinds = (hours * 3600 * 10**6).astype("M8[us]"), np.where(hours % 2, "answer", "comment")
    table = delta(tmp_path / "events", src=src, dst=dst, time=times, kind=kinds)
    settings = yaml.safe_load((ROOT / "conf/mathoverflow.yaml").read_text())
    edges = [own | {"table": table} for own in settings["edges"]]
    partition(spark, tmp_path / "out", edges=edges, parts=4, method="hash")
    options = {"epochs": 10, "edge_type": "user__answers__user"}
    copies = own_copies(tmp_path / "out", tmp_path)
    model, popularity = ranks.run(example, "train_temporal", copies, options)[0]
    assert model["mrr"] > popularity["mrr"] + 0.3
