import importlib
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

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


def test_recommendations_beat_popularity(ranks, typed, tmp_path):
    options = {"epochs": 15, "edge_type": "user__rates__movie", "embeddings": tmp_path / "rows"}
    model, popularity = ranks.run(
        example, "train_links", own_copies(typed.output, tmp_path), options
    )[0]
    assert model["recall@20"] > popularity["recall@20"] + 0.2
    assert model["mrr"] > popularity["mrr"]
    assert len(read_delta(tmp_path / "rows/user")) == 200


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
