"""Times and labels of edges, from the table to the shards."""

import datetime
import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.stages.inputs.times import _at_shares, count_in_frames, time_column
from graphpipe.training import LinkLoader, NeighborLoader
from tests import graphs
from tests.runs import (
    PLAIN,
    assert_whole,
    checksums,
    command,
    delta,
    partition,
    settings,
    stored_edges,
)


def rows_of(output, run, name=PLAIN):
    """Return `(src, dst, time, label, split)` for each stored edge, read with NumPy alone."""
    columns, entry = [], run.manifest["edge_types"][name]
    for part in sorted((output / "shards" / run.run_id).glob("part-*")):
        folder = part / "edges" / name
        times, order, indptr = (
            np.load(folder / f"{own}.npy") for own in ("time", "time_order", "indptr")
        )
        for start, stop in itertools.pairwise(indptr):
            assert sorted(order[start:stop]) == list(range(start, stop))
            assert times[order[start:stop]].tolist() == sorted(times[start:stop])
        splits = np.full(len(times), None)
        for split in entry["splits"]:
            splits[np.load(folder / f"splits/{split}.npy")] = split
        labels = np.load(folder / "label.npy") if "label" in entry else times * 0
        columns += zip(times.tolist(), labels.tolist(), splits, strict=True)
    ends = stored_edges(output, run.run_id, name)
    return sorted((*pair[:2], *own) for pair, own in zip(ends, columns, strict=True))


@pytest.mark.short
def test_times_labels_and_a_split_by_time_go_with_their_edges(spark, tmp_path, capsys):
    (src, dst), rng = graphs.communities(100, 2000, 25), np.random.default_rng(0)
    times, kinds = rng.integers(-50, 50, 2000) * 2**50, rng.choice(["fraud", "fine", None], 2000)
    table = delta(tmp_path / "edges", src=src, dst=dst, at=times, kind=kinds.tolist())
    usual = {"edges": table, "parts": 3, "block_edges": 300, "hub_degree": 40, "method": "hash"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in usual.items()]
    flags += ["--time=at", "--edge-label=kind", "--time-split=train,70%,val,85%,test"]
    command(capsys, "partition", "--output", tmp_path / "out", *flags)
    run, cuts = graphpipe.open(tmp_path / "out"), np.sort(times)[[1400, 1700]]
    splits = np.array(["train", "val", "test"])[np.searchsorted(cuts, times, side="right")]
    labels = [{"fine": 0, "fraud": 1, None: -1}[kind] for kind in kinds]
    assert rows_of(tmp_path / "out", run) == sorted(
        zip(src, dst, times, labels, splits, strict=True)
    )
    entry = run.manifest["edge_types"][PLAIN]
    assert entry["time"] == {"unit": None, "starts": {"val": cuts[0], "test": cuts[1]}}
    assert (entry["label"]["classes"], run.manifest["format_version"]) == (["fine", "fraud"], 1)
    assert_whole(tmp_path / "out", run)
    for part, files in checksums(partition(spark, tmp_path / "bare", **usual)).items():
        assert files.items() <= checksums(run)[part].items()


def test_moments_are_microseconds_in_utc_whatever_sparks_zone(spark, tmp_path):
    micros = np.array([-86_400_000_001, 1_710_037_800_123_456, 1_717_200_000_000_000])
    moments, days = micros.astype("M8[us]"), micros.astype("M8[us]").astype("M8[D]")
    columns = {"zoned": pa.array(moments, pa.timestamp("us", "UTC")), "local": moments, "day": days}
    table = delta(tmp_path / "edges", src=[1, 2, 3], dst=[4, 4, 4], price=[0.5, 1, 2], **columns)
    usual = {
        "table": table,
        "label": "price",
        "time_split": ["old", datetime.date(2024, 6, 1), "train"],
    }
    edges = [{"type": ["a", name, "b"], "time": name, **usual} for name in columns]
    edges[0] |= {"reverse": "back", "features": "price", "transforms": "price=standardize"}
    with settings(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        run = partition(spark, tmp_path / "out", edges=edges, method="hash")
    for name, times in [
        ("zoned", micros),
        ("local", micros),
        ("day", days.astype("M8[us]").astype(int)),
    ]:
        expected = zip([1, 2, 3], [4] * 3, times, [0.5, 1, 2], ["old", "old", "train"], strict=True)
        assert rows_of(tmp_path / "out", run, f"a__{name}__b") == list(expected)
    assert [row[2] for row in rows_of(tmp_path / "out", run, "b__back__a")] == micros.tolist()
    moment = datetime.datetime.fromisoformat("2024-06-01T01:00+01:00")
    seeds, options = torch.zeros(2, dtype=int), {"node_type": "b", "temporal": "last"}
    forms = [
        [moment, moment.date()],
        pd.Series([moment] * 2),
        pd.Series([moment] * 2).dt.tz_convert("UTC"),
    ]
    for form in (moment, micros[2], *forms):
        (batch,) = NeighborLoader(run, [-1], seeds, seed_time=form, **options)
        assert batch.seed_time.tolist() == [micros[2]] * 2
        assert sorted(batch.edge_time_dict["a", "local", "b"][:2].tolist()) == micros[:2].tolist()
    with pytest.raises(InputError, match="missing values"):
        NeighborLoader(run, [-1], seeds, seed_time=[moment, pd.NaT], **options)
    (batch,) = LinkLoader(run, [], "train", edge_type="a__day__b", negatives=0)
    assert batch.y.tolist() == [2]
    with pytest.raises(InputError, match="finite and at least 0"):
        NeighborLoader(run, [1], node_type="b", weight="price")


def test_all_types_share_one_timeline(spark, tmp_path):
    seconds = 1_700_000_000 + np.arange(40)
    moments = pa.array(seconds * 10**6, pa.timestamp("us", "UTC"))

    def job(**types):
        edges = []
        for name, (times, more) in types.items():
            table = delta(
                tmp_path / name,
                "overwrite",
                src=np.arange(len(times)),
                dst=np.zeros(len(times), int),
                at=times,
            )
            edges.append({"type": ["user", name, "movie"], "table": table, "time": "at", **more})
        return partition(spark, tmp_path / "out", edges=edges, method="hash")

    with pytest.raises(InputError, match=r"rates__movie are moments, and .* integers.*time_unit"):
        job(rates=(moments, {}), seconds=(seconds, {}))
    with pytest.raises(InputError, match=r"millis__movie starts at .*time_unit"):
        job(millis=(seconds * 1000, {}), seconds=(seconds, {}))
    shares = {"time_split": "train,50%,test"}
    run = job(
        rates=(moments[:30], shares),
        nanos=(seconds[10:] * 10**9, shares | {"time_unit": "ns"}),
        seconds=(seconds, {"time_unit": "s"}),
    )
    cut = {"unit": "us", "starts": {"test": seconds[20] * 10**6}}
    found = [own["time"] for own in run.manifest["edge_types"].values()]
    assert found == [cut, cut, cut | {"starts": {}}]
    assert [int(own.sum()) for own in run.degree_tensor.values()] == [10, 20, 20]
    for number in (seconds[0], seconds[0] * 10**3, seconds[0] * 10**9):
        with pytest.raises(InputError, match="far outside this run's times"):
            NeighborLoader(run, [1], node_type="movie", temporal="last", seed_time=number)


def test_undirected_keeps_each_pair_and_time_once(spark, tmp_path):
    table = delta(tmp_path / "edges", src=[1, 2, 1, 3, 3], dst=[2, 1, 2, 3, 3], at=[5, 5, 6, 7, 7])
    run = partition(spark, tmp_path / "out", edges=table, time="at", undirected=True, method="hash")
    expected = [(1, 2, 5), (1, 2, 6), (2, 1, 5), (2, 1, 6), (3, 3, 7)]
    assert [row[:3] for row in rows_of(tmp_path / "out", run)] == expected
    seeds = run.global_ids([1, 2]).view(2, 1)
    (batch,) = LinkLoader(run, [], seeds, negatives=5, negatives_by="degree", exclude=True)
    assert 2 not in run.user_ids(batch.n_id[batch.edge_label_index[1, 1:]]).to_pylist()
    assert run.manifest["edge_types"][PLAIN]["time"] == {"unit": None, "starts": {}}


def test_shares_are_exact_over_all_of_int64(spark):
    times = [-(2**63), -1, 0, 0, 0, 5, 2**40, 2**40 + 1, 2**63 - 2, 2**63 - 1]
    shares = [Fraction(tenth, 10) for tenth in range(10)]
    frames = {"e": spark.createDataFrame([[own] for own in times], "time long")}
    found = _at_shares(lambda by: count_in_frames(frames, ["e"], by), times, shares)
    assert [found[share] for share in shares] == times


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": "gap"}, r"gap of .* is null in 1 rows"),
        ({"time": "text"}, "text of .* has the time .* Write times as"),
        ({"time": "at", "time_split": "train,2024-01-01,test"}, "or integers"),
        ({"time": "at", "time_split": "train,80%,val,70%,test"}, "each later than"),
        ({"time": "at", "time_split": "train,0.8,test"}, "no time or share"),
        ({"time_unit": "s"}, "Name its column in --time"),
        ({"time": "far", "time_unit": "s"}, "beyond the year 9999"),
        ({"time_split": "train,80%,test"}, "Name its column in --time"),
        ({"edge_label": "at", "undirected": True}, "one label"),
    ],
)
def test_bad_times_and_labels_are_refused(spark, tmp_path, options, words):
    columns = {"at": [1, 2], "gap": [1, None], "text": ["1", "2"], "far": [1, 2**60]}
    table = delta(tmp_path / "e", src=[1, 2], dst=[2, 1], **columns)
    with pytest.raises(InputError, match=words):
        partition(spark, tmp_path / "out", edges=table, **options)


@pytest.mark.short
@pytest.mark.parametrize(
    ("kind", "value", "unit", "moment"),
    [
        ("double", 1289241911.72836, None, "2010-11-08T18:45:11.728360Z"),
        ("double", 1289241911728.0, "ms", "2010-11-08T18:45:11.728Z"),
        ("decimal(20,3)", "1.5", None, "1970-01-01T00:00:01.5Z"),
        ("bigint", 253402300799999, "ms", "9999-12-31T23:59:59.999Z"),
        ("string", "2024-03-01", None, "2024-03-01T00:00Z"),
        ("string", "2024-03-01 10:00", None, "2024-03-01T10:00Z"),
        ("string", "2024-03-01T10:00:05.1234567+0530", None, "2024-03-01T04:30:05.123456Z"),
        ("string", "2024-03-01T10:00-08", None, "2024-03-01T18:00Z"),
    ],
)
def test_floats_and_text_are_moments_in_any_zone(spark, kind, value, unit, moment):
    frame, zone = spark.sql(f"SELECT CAST('{value}' AS {kind}) t"), "spark.sql.session.timeZone"
    before = spark.conf.get(zone)
    spark.conf.set(zone, "Asia/Tokyo")
    try:
        found = frame.select(time_column(frame, "t", "edges", unit)).collect()[0][0].moment
    finally:
        spark.conf.set(zone, before)
    assert found == np.datetime64(moment[:-1], "us").astype(np.int64)
