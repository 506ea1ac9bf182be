from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests import graphs
from tests.runs import delta, partition, read_delta
from tests.training.ranks import Ranks


@pytest.fixture(scope="package")
def ranks(tmp_path_factory):
    started = Ranks(tmp_path_factory.mktemp("ranks") / "store")
    yield started
    started.close()


@pytest.fixture(scope="package")
def plain(spark, tmp_path_factory):
    """A directed graph with split hubs, repeats and held-out edges. Edges are in global ids."""
    folder, (src, dst) = tmp_path_factory.mktemp("plain"), graphs.communities(400, 5000, 50)
    ids, fold = np.arange(400), np.where(np.arange(5000) % 5 == 0, "test", "train")
    edges = delta(folder / "edges", src=src, dst=dst, row=np.arange(5000), fold=fold)
    vertices = delta(folder / "vertices", id=ids, features=[[i, -i] for i in ids], label=ids % 7)
    settings = {"edge_features": "row", "edge_split": "fold", "parts": 4}
    settings |= {"features": "features", "label": "label", "split": "train=0.3,test=0.7"}
    run = partition(spark, folder / "out", edges=edges, vertices=vertices, **settings)
    to_global = run.global_ids(ids).numpy()
    assert any(len(run.part(part).csr().hub_rows) for part in range(4))
    return SimpleNamespace(
        output=folder / "out",
        run=run,
        src=to_global[src],
        dst=to_global[dst],
        train=fold == "train",
        ids=np.argsort(to_global),
    )


@pytest.fixture(scope="package")
def typed(spark, tmp_path_factory):
    """Users who rate movies of their own taste and, undirected, know each other."""
    folder, rng = tmp_path_factory.mktemp("typed"), np.random.default_rng(0)
    users = rng.integers(200, size=6000)
    movies = np.where(rng.random(6000) < 0.1, 0, users % 4 * 30 + rng.integers(30, size=6000))
    friends, split = graphs.communities(200, 1500, 50), {"train": 0.8, "test": 0.2}
    rates = {"table": delta(folder / "rates", src=users, dst=movies), "reverse": "rated_by"}
    knows = {"table": delta(folder / "knows", src=friends[0], dst=friends[1])}
    run = partition(
        spark,
        folder / "out",
        nodes={
            "user": {"table": delta(folder / "users", id=np.arange(200), features=np.arange(200.0))}
        },
        edges=[
            {"type": ["user", "rates", "movie"], "split": split, **rates},
            {"type": ["user", "knows", "user"], "split": split, **knows},
        ],
        undirected=True,
        parts=4,
    )
    return SimpleNamespace(output=folder / "out", run=run)


@pytest.fixture(scope="package")
def events(spark, tmp_path_factory):
    """Users who write to users and buy items, with split hubs, repeats and many equal times.

    `edges` has a frame by edge type, in global ids. An edge's feature `row` is its index there.
    """
    folder, rng = tmp_path_factory.mktemp("events"), np.random.default_rng(0)
    ends = {
        ("user", "writes", "user"): graphs.communities(200, 3000, 50),
        ("user", "buys", "item"): (rng.integers(200, size=1500), rng.zipf(1.5, 1500) % 30),
        ("item", "like", "item"): (np.arange(60) % 30, rng.integers(30, size=60)),
    }
    frames, sources = {}, []
    for kind, (src, dst) in ends.items():
        rows, weights = np.arange(len(src)), rng.integers(4, size=len(src)) / 2
        columns = {"src": src, "dst": dst, "row": rows, "w": weights, "y": rows % 5}
        columns |= {
            "at": rng.integers(-20, 40, len(src)) * 2**33,
            "fold": np.where(rows % 4, "train", "test"),
        }
        frames[kind] = pd.DataFrame(columns)
        own = {"type": kind, "table": delta(folder / kind[1], **columns), "features": "row,w"}
        sources.append(
            own | {"split": "fold", "label": "y"} | ({} if kind[1] == "like" else {"time": "at"})
        )
    sources[1]["reverse"] = "bought_by"
    users = delta(folder / "users", id=np.arange(200), features=rng.random(200))
    settings = {
        "nodes": {"user": {"table": users}},
        "parts": 4,
        "hub_degree": 60,
        "block_edges": 1500,
    }
    run = partition(spark, folder / "out", edges=sources, **settings)
    for (src, _, dst), frame in frames.items():
        frame["src"], frame["dst"] = run.global_ids(frame.src, src), run.global_ids(frame.dst, dst)
    turned = frames["user", "buys", "item"].rename(columns={"src": "dst", "dst": "src"})
    frames["item", "bought_by", "user"] = turned
    for kind in list(ends)[:2]:
        assert any(len(run.part(part).csr(kind).hub_rows) for part in range(4))
    return SimpleNamespace(output=folder / "out", run=run, edges=frames)


@pytest.fixture(scope="package")
def demo(spark, tmp_path_factory):
    from graphpipe.cli import main

    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", str(folder)]) == 0
    vertices = read_delta(folder / "vertices").to_pandas()
    return SimpleNamespace(output=folder / "output", vertices=vertices)
