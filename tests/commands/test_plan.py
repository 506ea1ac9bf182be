import json
import re

import numpy as np
import pytest

from graphpipe import InputError
from graphpipe.cli import main
from graphpipe.report.costs import Candidate, Plan
from graphpipe.report.epochs import Epoch, sampled_rows
from graphpipe.report.estimate import Job
from graphpipe.settings.config import validated
from graphpipe.settings.plan import PlanOptions
from graphpipe.stages.degrees.skew import Histogram
from tests import graphs
from tests.processes import flags
from tests.runs import delta, partition, table


def test_the_figures_equal_those_of_real_runs(spark, tmp_path, capsys):
    src, dst = graphs.communities(600, 6000)
    edges = delta(tmp_path / "edges", src=src, dst=dst)
    assert (
        main(["plan", "--edges", edges, "--parts", "2,3", "--seed", "5", "--cores", "8", "--json"])
        == 0
    )
    rows = (printed := json.loads(capsys.readouterr().out))["candidates"]
    cost = Job(6000, 600, 0, 8, 4_000_000, 5_000_000).estimate()._asdict()
    assert printed["job"] == cost | {"cores": 8, "extrapolated": True}
    planned = {(row.pop("parts"), row.pop("method"), row.pop("hubs")): row for row in rows}
    assert len(planned) == 8
    for parts, method, hubs in [(2, "hash", False), (3, "label-propagation", True)]:
        settings = {"parts": parts, "method": method, "hub_degree": "auto" if hubs else "off"}
        run = partition(spark, tmp_path / "out", edges=edges, seed=5, no_publish=True, **settings)
        largest = table(tmp_path / "out", "parts", run.run_id)["bytes"].max()
        real = run.manifest["metrics"] | {"largest_shard_bytes": largest}
        epoch = planned[parts, method, hubs].pop("epoch")
        assert epoch["full"] == pytest.approx(4 * real["max_part_messages"] * 1024 / 1.25e9)
        assert planned[parts, method, hubs].items() <= real.items()
        page = (tmp_path / "out/shards" / run.run_id / "report.html").read_text()
        assert all(f"<td>{seconds:.2g} s</td>" in page for seconds in epoch.values())
        assert "too dense" not in page
    assert printed["too_dense_at_parts"] == []


def test_a_dense_graph_is_called_so(spark, tmp_path, capsys):
    src, dst = np.random.default_rng(0).integers(100, size=(2, 6000))
    edges = delta(tmp_path / "edges", src=src, dst=dst)
    assert main(["plan", "--edges", edges, "--parts", "4"]) == 0
    verdict = "too dense for a cut to help sampled or full-graph training"
    assert verdict in capsys.readouterr().out
    run = partition(spark, tmp_path / "out", edges=edges, parts=4, cut_for="sampling")
    assert run.manifest["convergence"]["messages"] == []
    assert verdict in (tmp_path / "out/shards" / run.run_id / "report.html").read_text()


def test_sampled_traffic_is_near_what_loaders_fetch(spark, tmp_path, capsys):
    from graphpipe.training import NeighborLoader

    (src, dst), ids = graphs.communities(2000, 20_000), np.arange(2000)
    edges, vertices = (
        delta(tmp_path / "e", src=src, dst=dst),
        delta(tmp_path / "v", id=ids, features=ids),
    )
    given = {"edges": edges, "vertices": vertices, "split": "train=0.5", "parts": 2}
    assert main(["plan", *flags(given), "--fanouts=4,4", "--batch-size=50", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["candidates"]
    (ours,) = (row for row in rows if row["hubs"] and row["method"] != "hash")
    run, far = partition(spark, tmp_path / "out", **given), 0
    for part in map(run.part, range(2)):
        loader = NeighborLoader(run, [4, 4], part.global_ids()[part.split("train")], batch_size=50)
        far += np.mean(
            [sum((run.owners(b.n_id) != part.number).sum() for b in loader) for _ in range(5)]
        )
    assert ours["sampled_rows"] == pytest.approx(far, rel=0.1)
    assert ours["sampled_bytes"] == pytest.approx(8 * ours["sampled_rows"], abs=8)
    assert all(row["sampled_rows"] > 2 * far for row in rows if row["method"] == "hash")
    assert ours["epoch"]["sampled"] == pytest.approx(8 * ours["sampled_rows"] / 2 / 1.25e9)

    own = run.part(0).global_ids()[run.part(0).split("train")]
    far = sum(
        (run.owners(b.n_id) != 0).sum() for b in NeighborLoader(run, [10, 10], own, batch_size=50)
    )
    lengths = Histogram(*np.unique(np.bincount(dst, minlength=2000), return_counts=True))
    guess = sampled_rows([lengths], 2 * len(own), run.manifest["metrics"]["cut_edges"], 2, 50)
    assert 0.5 < guess / 2 / far < 2


def plan(**options):
    costs = 1_100_000_000, 10**8, 1, 1
    candidates = [
        Candidate(parts, "label-propagation", True, *costs, 32 * 10**9 // parts, Epoch(1, 1))
        for parts in (2, 4, 8)
    ]
    return Plan(
        validated(PlanOptions, options), Job(2 * 10**9, 10**8, 0, 2, 4 * 10**6, 10**6), candidates
    )


@pytest.mark.parametrize("bandwidth", ["200GB/s", "200 GB", "1600Gb/s", "1.6Tbps"])
def test_network_time_under_both_models(bandwidth):
    made = plan(message_bytes="64", steps="30", bandwidth=bandwidth, window="10s")
    assert made.network(made.candidates[0]) == {
        "per_cut_edge": {"seconds": pytest.approx(10.56), "fits": False},
        "per_mirror": {"seconds": pytest.approx(0.96), "fits": True},
    }
    assert "10.56 s, too slow" in made.as_text()


def test_the_fewest_parts_that_fit_are_recommended():
    assert "Recommended: --parts 4" in plan(trainer_memory="8GB").as_text()
    assert "None of these" in plan(trainer_memory="1GiB").as_text()


def test_the_cost_of_the_job_is_printed_and_marked_if_extrapolated():
    text = plan().as_text()
    assert re.search(r"On 2 cores the job should take about [\d.]+ (min|h), [\d.]+ GB of", text)
    assert "extrapolated from runs of up to 100,000,000 edges" in text


@pytest.mark.parametrize("options", [{"window": "1m"}, {"parts": "2,x"}, {"trainer_memory": "big"}])
def test_bad_options(options):
    with pytest.raises(InputError, match="Bad "):
        plan(**options)
