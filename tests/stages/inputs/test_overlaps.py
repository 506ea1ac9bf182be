"""The same edges under two types."""

import numpy as np
import pytest

from graphpipe import InputError
from graphpipe.training import FullGraph, LinkLoader
from tests.runs import delta, partition

RATES, RATED = ("user", "rates", "movie"), ("movie", "rated", "user")
RATIOS = {"split": {"train": 0.7, "test": 0.3}}
USERS, MOVIES = np.divmod(np.arange(200), 10)


def both_ways(folder, forward, back):
    table = delta(folder / "e", src=USERS, dst=MOVIES, at=USERS)
    turned = {"type": RATED, "table": table, "src": "dst", "dst": "src"}
    return [{"type": RATES, "table": table} | forward, turned | back]


@pytest.mark.parametrize("is_copied", [False, True])
def test_both_directions_share_their_split(spark, tmp_path, is_copied):
    copy = {"table": delta(tmp_path / "copy", src=USERS, dst=MOVIES)} if is_copied else {}
    edges = both_ways(tmp_path, RATIOS, RATIOS | copy)
    graph = FullGraph(run := partition(spark, tmp_path / "out", edges=edges, method="hash"))
    forward, back = graph.edges(RATES).T.tolist(), graph.edges(RATED).flip(0).T.tolist()
    assert sorted(forward) == sorted(back)
    assert 110 < len(forward) < 170
    if not is_copied:
        (batch,) = LinkLoader(run, [-1], "train", edge_type=RATES)
        assert not batch.edge_index_dict[RATED].numel()  # The seeds are hidden there too.


@pytest.mark.parametrize(
    ("forward", "back"),
    [
        (RATIOS, {}),
        (RATIOS, {"split": {"train": 0.9, "test": 0.1}}),
        (RATIOS, {"where": "at > 3"}),
        ({"time": "at", "time_split": "train,10,test"}, {}),
    ],
)
def test_the_same_rows_under_unlike_splits_are_refused(spark, tmp_path, forward, back):
    with pytest.raises(InputError, match=r"same rows and are not split alike.*`reverse`"):
        partition(spark, tmp_path / "out", edges=both_ways(tmp_path, forward, back))
