"""Features' transforms: fitted on the training split, kept for later runs, and read as floats."""

import numpy as np
import pytest
import torch

from graphpipe import InputError
from graphpipe.format.attributes import ArrayColumn, Attributes
from graphpipe.settings.config import load_settings
from graphpipe.settings.schema import Schema
from graphpipe.stages.features.fitting import Earlier, with_transforms
from graphpipe.training import FullGraph, NeighborLoader
from graphpipe.training.pyg import FeatureStore
from tests import graphs
from tests.runs import PLAIN, assert_whole, delta, partition, stored_edges

IDS = np.arange(200)
TRAIN = IDS < 120
TRANSFORMS = {
    "land": "category",
    "price": ["log1p", "standardize"],
    "vector": "int8",
    "half": "standardise+float16",
}


def vertices(shift):
    rng = np.random.default_rng(0)
    return {
        "id": IDS,
        "land": np.where(IDS == 150, "aa", np.array(["de", "ch", None])[IDS % 3]),
        "price": IDS**2 + shift,
        "vector": list(np.float32(rng.normal(size=(200, 3)) * np.where(TRAIN, 1, 3)[:, None])),
        "half": list(np.stack([1e9 + rng.normal(size=200), 0 * IDS + 7.0], axis=1)),
        "split": np.where(TRAIN, "train", "test"),
    }


def expected_inputs(columns, fitted_on):
    def standard(values, known):
        return (values - known[TRAIN].mean(0)) / np.where(
            known[TRAIN].std(0), known[TRAIN].std(0), 1
        )

    most = np.abs(np.stack(fitted_on["vector"])[TRAIN]).max()
    return np.column_stack(
        [
            [{"ch": 1, "de": 2}.get(land, 0) for land in columns["land"]],
            standard(np.log1p(columns["price"]), np.log1p(fitted_on["price"])),
            np.rint(np.stack(columns["vector"]).clip(-most, most) / most * 127) * most / 127,
            standard(np.stack(columns["half"]), np.stack(fitted_on["half"])),
        ]
    )


@pytest.mark.short
def test_transforms_are_fitted_on_training_rows_and_outlast_the_run(spark, tmp_path):
    src, dst = graphs.communities(200, 1000, 20)
    rows, first = np.arange(1000), vertices(0)
    edges = {"w": rows, "kind": rows % 2 == 0, "fold": np.where(rows < 500, "train", "val")}
    settings = {
        "edges": delta(tmp_path / "edges", src=src, dst=dst, **edges),
        "vertices": delta(tmp_path / "vertices", **first),
        "features": list(TRANSFORMS),
        "transforms": TRANSFORMS,
        "edge_features": "w,kind",
        "edge_split": "fold",
        "edge_transforms": "w=standardize,kind=category",
    }
    with pytest.warns(UserWarning, match="land of node has 1 rows .* 'aa'|vector of node reaches"):
        run = partition(spark, tmp_path / "out", **settings)
    assert_whole(tmp_path / "out", run)
    assert (run.manifest["format_version"], len(run.manifest["warnings"])) == (2, 2)
    stored = [run.part(0).feature(name).dtype for name in TRANSFORMS]
    assert stored == [torch.int32, torch.float32, torch.int8, torch.float16]
    inputs, order = FullGraph(run).features(), run.global_ids(IDS)
    np.testing.assert_allclose(inputs[order], expected_inputs(first, first), rtol=1e-3, atol=1e-5)
    batch = next(iter(NeighborLoader(run, [3], "train")))
    assert torch.equal(batch.x, inputs[batch.n_id])
    assert torch.equal(FeatureStore(run).get_tensor(None, "vector", order), inputs[order, 2:5])

    w, kind = (
        torch.cat([run.part(n).edge_feature(name) for n in (0, 1)]) for name in ("w", "kind")
    )
    row = np.rint(w.numpy() * rows[:500].std() + rows[:500].mean()).astype(int)
    assert [edge[:2] for edge in stored_edges(tmp_path / "out", run.run_id)] == [
        *zip(src[row], dst[row], strict=True)
    ]
    assert kind.tolist() == (2 - row % 2).tolist()

    delta(tmp_path / "vertices", "overwrite", **(second := vertices(1000)))
    settings |= {"where": "w >= 100", "max_schema_changes": 0}
    later = partition(spark, tmp_path / "out", previous="latest", **settings)
    inputs = FullGraph(later).features()[later.global_ids(IDS)]
    np.testing.assert_allclose(inputs, expected_inputs(second, first), rtol=1e-3, atol=1e-5)
    old, new = (own.manifest["edge_types"][PLAIN]["features"] for own in (run, later))
    assert old == new


def fitted(spark, values, steps, splits=None, tasks=1):
    names = splits or [None] * len(values)
    frame = spark.createDataFrame([*zip(values, names, strict=True)], "x double, split string")
    stored = Attributes({"x": ArrayColumn("x", "x", "float64")}, None, sorted(set(names) - {None}))
    found, _ = with_transforms(frame.repartition(tasks), stored, {"x": steps}, Earlier(), "node")
    return found.features["x"].transform


def test_a_fit_does_not_depend_on_the_order_of_the_rows(spark):
    values = [*np.random.default_rng(0).lognormal(0, 5, 500).tolist(), np.nan, np.inf]
    one = fitted(spark, values, ["standardize"])
    assert one == fitted(spark, values[::-1], ["standardize"], tasks=3)
    assert one.mean + one.std == pytest.approx([np.mean(values[:500]), np.std(values[:500])], 1e-9)
    assert fitted(spark, [1.0, 3.0, 9.0], ["standardize"], [None, None, "test"]).mean == [2]


@pytest.mark.parametrize(
    ("values", "steps", "splits", "words"),
    [
        ([1.0, -1.0], ["log1p"], None, "goes down to -1"),
        ([1.0, 7e4], ["float16"], None, "reaches 70000"),
        ([1.0, np.nan], ["int8"], None, "--non-finite fill"),
        ([1.0, 2.0], ["int8"], ["training", "test"], "fitted on the split 'train'"),
    ],
)
def test_values_that_a_transform_cannot_take(spark, values, steps, splits, words):
    with pytest.raises(InputError, match=words):
        fitted(spark, values, steps, splits)


@pytest.mark.parametrize(
    ("transforms", "words"),
    [
        ("a=int8+log1p", "in this order"),
        ("a=category+int8", "category alone"),
        ("a=log1p,a=int8", "each column once"),
        (["a"], "columns and steps"),
        ({"b": "int8"}, "b has a transform, but is not among the features"),
    ],
)
def test_bad_transforms_are_refused_before_spark_starts(transforms, words):
    given = {"edges": "e", "vertices": "v", "features": "a", "output": "o", "parts": 1}
    with pytest.raises(InputError, match=words):
        Schema.of(load_settings(given | {"transforms": transforms}))
