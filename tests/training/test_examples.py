import importlib
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from tests.runs import read_delta
from tests.training.ranks import own_copies


def example(rank, group, name, copies, options):
    sys.path.append(str(Path(__file__).parents[2] / "examples"))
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


def test_link_prediction_beats_popularity(ranks, typed, tmp_path):
    options = {"epochs": 20, "edge_type": "user__rates__movie"}
    model, popularity = ranks.run(
        example, "train_links", own_copies(typed.output, tmp_path), options
    )[0]
    assert model > popularity + 0.1
