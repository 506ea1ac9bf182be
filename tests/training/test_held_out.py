"""Changing held-out edges changes nothing that training reads, under the user's ids."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

from graphpipe import InputError
from graphpipe.reading.visibility import EARLIEST, LATEST, Visibility
from graphpipe.training import FullGraph, LinkLoader, NeighborLoader, infer
from graphpipe.training.pyg import GraphStore, to_data
from tests.runs import delta, partition
from tests.training.stored import links

COUNT, ROWS = 12, 70
SPLITS = {
    "none": {},
    "column": {"split": "fold"},
    "ratios": {"split": {"train": 0.5, "val": 0.2, "test": 0.2}},
    "cut": {"time": "at", "time_split": "train,600,val,800,test"},
    "shares": {"time": "at", "time_split": "train,50%,test"},
}


def random_types(seed):
    """Each way to split is in four graphs of five, and every seventh has no cut in time."""
    rng, types = np.random.default_rng(seed), []
    ways = [way for number, way in enumerate(SPLITS) if number != seed % 5] + ["none"]
    for number, way in enumerate([*SPLITS][:3] if seed % 7 == 6 else ways):
        src, dst = rng.choice(["a", "b"], 2).tolist() if number else "ab"
        own = {"type": (src, f"r{number}", dst), "features": "w", **SPLITS[way]}
        own |= {"time": "at"} if rng.random() < 0.6 or number == 4 else {}
        own |= {"reverse": f"back{number}"} if rng.random() < 0.4 else {}
        own |= {"transforms": "w=standardize"} if number == 4 else {}
        pairs = rng.permutation([(u, v) for u in range(COUNT) for v in range(COUNT) if u < v])
        rows = pd.DataFrame(pairs[rng.integers(50, size=ROWS)], columns=["src", "dst"])
        rows["at"], rows["w"] = rng.choice(1000, ROWS, replace=False), rows.src * 20.0 + rows.dst
        rows["fold"] = np.array(["train", "test", "train", ""])[rows.w.astype(int) % 4]
        types.append((own, rows))
    return types


def built(spark, folder, types, seed):
    vertices = {"table": delta(folder / "v", id=np.arange(COUNT), features=np.arange(COUNT) + 1.0)}
    edges = [
        own | {"table": delta(folder / own["type"][1], **rows.to_dict("list"))}
        for own, rows in types
    ]
    options = {"undirected": bool(seed % 2), "parts": 3, "hub_degree": 8, "method": "hash"}
    return partition(
        spark, folder / "out", nodes=dict.fromkeys("ab", vertices), edges=edges, **options
    )


def named(run, kind, index, ids=None):
    """Turn rows of sources and of targets, perhaps within a batch, into pairs of the user's ids."""
    ends = [ids[name][own] if ids else own for name, own in zip(kind[::2], index, strict=True)]
    ends = [run.user_ids(own, name).to_pylist() for name, own in zip(kind[::2], ends, strict=True)]
    return list(zip(*ends, strict=True))


def held_out(run, types):
    """Mark each type's rows, by the documented rule and with none of the code that applies it."""
    shared = [rows["at"] for own, rows in types if "%" in own.get("time_split", "")]
    cuts = [600] * any("600" in own.get("time_split", "") for own, _ in types)
    cuts += [np.sort(times := pd.concat(shared))[len(times) // 2]] if shared else []
    for own, rows in types:
        mask = rows["at"] >= (min(cuts) if cuts and "time" in own else 1000)
        if own.get("split") == "fold":
            mask |= rows.fold == "test"
        elif "split" in own:
            drawn = [e for name in ("val", "test") for e in links(run, own["type"], name)]
            pairs = named(run, own["type"], torch.tensor(drawn).T)
            mask |= pd.MultiIndex.from_frame(rows[["src", "dst"]]).isin(pairs)
        yield mask


def changed(types, masks, seed):
    """Rewire what is held out. Where the ids decide the split, drop some and repeat the others."""
    rng = np.random.default_rng(seed)
    for (own, rows), mask in zip(types, masks, strict=True):
        held = rows[mask].copy()
        if isinstance(own.get("split"), dict):
            held = pd.concat([held[::2]] * 3)
        else:
            # Under --undirected a pair has one split, and the graph has no loop so far.
            held["src"] = held["dst"] = rng.integers(COUNT, size=len(held))
            held["fold"] = "test"
        held["w"] = 1e6
        yield own, pd.concat([rows[~mask], held])


def everything_read(run):
    graph, found = FullGraph(run), {}
    order = {name: run.global_ids(range(COUNT), name) for name in "ab"}
    _, inferred = infer(run, [summed])
    found["infer"] = {name: inferred[name][order[name]].tolist() for name in "ab"}
    rows, columns, _ = GraphStore(run).coo()
    parts = [to_data(run, part) for part in range(3)]
    for kind in run.edge_types:
        edges = named(run, kind, graph.edges(kind))
        found[kind, "edges"] = Counter(edges)
        found[kind, "w"] = Counter(
            zip(edges, graph.edge_features(kind)[:, 0].tolist(), strict=True)
        )
        assert Counter(named(run, kind, (rows[kind], columns[kind]))) == Counter(edges)
        in_parts = [named(run, kind, own[kind].edge_index, own.n_id_dict) for own in parts]
        assert Counter(pair for own in in_parts for pair in own) == Counter(edges)
        (batch,) = NeighborLoader(run, {kind: [-1]}, node_type=kind[2])
        drawn = named(run, kind, batch.edge_index_dict[kind], batch.n_id_dict)
        assert Counter(drawn) == Counter(edges)
        for end, side in enumerate(("out", "in")):
            counts = np.bincount([pair[end] for pair in edges], minlength=COUNT).tolist()
            for degrees in (run.degrees(side=side)[kind], graph.degrees(kind, side=side)):
                assert degrees[order[kind[2 * end]]].tolist() == counts
        entry = run.manifest["edge_types"]["__".join(kind)]
        for seeds in [None, *{"train"} & {*entry["splits"]}]:
            for options in [
                {},
                {"negatives_by": "degree"},
                *[{"temporal": "last"}] * ("time" in entry),
            ]:
                loader = LinkLoader(run, [-1], seeds, edge_type=kind, negatives=0, **options)
                found[kind, seeds, str(options)] = of_links(run, kind, loader)
            (batch,) = LinkLoader(run, [], seeds, edge_type=kind, negatives=250)
            pairs = named(run, kind, batch.edge_label_index, batch.n_id_dict)
            sources = {source for source, _ in pairs[: batch.batch_size]}
            strangers = {(u, v) for u in sources for v in range(COUNT)} - set(edges)
            assert set(pairs[batch.batch_size :]) == strangers
            assert seeds or Counter(pairs[: batch.batch_size]) == Counter(edges)
    return found


def summed(batch):
    h = {name: own.clone() for name, own in batch.x_dict.items()}
    for (src, _, dst), (sources, targets) in batch.edge_index_dict.items():
        h[dst].index_add_(0, targets, batch.x_dict[src][sources])
    return h


def of_links(run, kind, loader):
    (batch,) = loader
    found = Counter(named(run, kind, batch.edge_label_index, batch.n_id_dict))
    for other, index in batch.edge_index_dict.items():
        pairs = named(run, other, index, batch.n_id_dict)
        if batch.seed_time is not None:
            times = batch.seed_time[batch.batch_dict[other[2]][index[1]]].tolist()
            pairs = zip(pairs, times, strict=True)
        found.update((other, pair) for pair in pairs)
    return found


@pytest.mark.parametrize(
    "seed",
    [
        0,
        *(
            pytest.param(n, marks=pytest.mark.ci if n in (1, 3) else pytest.mark.slow)
            for n in range(1, 14)
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:No edge of")
def test_held_out_edges_change_nothing_that_training_reads(spark, tmp_path, seed):
    run = built(spark, tmp_path / "one", types := random_types(seed), seed)
    masks, read = list(held_out(run, types)), everything_read(run)
    assert sum(mask.any() for mask in masks) >= 2
    for (own, rows), mask in zip(types, masks, strict=True):
        src, _, dst = kind = own["type"]
        visible = rows[~mask]
        if is_twinned := seed % 2 and src == dst:
            visible = visible.drop_duplicates(["src", "dst", *["at"] * ("time" in own)])
        pairs = list(zip(visible.src, visible.dst, strict=True))
        pairs += [pair[::-1] for pair in pairs] * is_twinned
        assert read[kind, "edges"] == Counter(pairs)
        if "reverse" in own:
            assert read[(dst, own["reverse"], src), "edges"] == Counter(p[::-1] for p in pairs)
    other = built(spark, tmp_path / "other", list(changed(types, masks, seed)), seed)
    assert other.manifest["files"] != run.manifest["files"]
    assert everything_read(other) == read


def entry(*splits, **starts):
    return {"splits": sorted(splits), "time": {"unit": None, "starts": starts}}


@pytest.mark.parametrize(
    ("held", "of_ratings", "of_tags"),
    [
        (None, ["val", "test"], [(10, LATEST)]),
        (["test"], ["test"], [(20, LATEST)]),
        (["val"], ["val"], [(10, 19)]),
        (["train"], ["train"], [(EARLIEST, 9)]),
        ([], [], []),
    ],
)
def test_a_type_with_no_split_follows_the_timeline(held, of_ratings, of_tags):
    edges = {"ratings": entry("train", "val", "test", val=10, test=20), "tags": entry()}
    visibility = Visibility.of(edges, held)
    assert visibility.hidden("ratings") == (of_ratings, [])
    assert visibility.hidden("tags") == ([], of_tags)


def test_of_two_cuts_the_first_holds_for_both():
    edges = {"a": entry("train", "test", test=10), "b": entry("train", "test", test=20)}
    assert Visibility.of(edges).hidden("b") == (["test"], [(10, LATEST)])


@pytest.mark.parametrize("names", [["training"], ["Train", "test"], ["0", "1"]])
def test_splits_that_do_not_say_which_is_for_training_are_refused(names):
    edges = {"a": {"splits": names}, "b": {"splits": ["train"]}}
    with pytest.raises(InputError, match=r"No split of a is named 'train'.*held_out="):
        Visibility.of(edges)
    assert Visibility.of(edges, names[1:]).hidden("a").splits == names[1:]


def test_an_older_run_with_times_in_two_units_has_no_timeline():
    edges = {"a": entry("train", "test", test=10), "b": entry()}
    edges["a"]["time"]["unit"] = "us"
    with pytest.raises(InputError, match="time_unit for b"):
        Visibility.of(edges)
