"""Record a release for `test_promises.py`: an output that it wrote, and its public surface.

With that release installed, in an empty folder: python record.py DESTINATION
"""

import argparse
import contextlib
import inspect
import json
import sys
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake

import graphpipe

_DAY, _MOMENT = np.timedelta64(1, "D"), pa.timestamp("us", "UTC")
SETTINGS = {
    "edges": "lake/edges",
    "vertices": "lake/vertices",
    "output": "output",
    "parts": 3,
    "edge_features": "weight",
    "edge_split": "train=0.9,test=0.1",
    "edge_table": True,
}
EVENTS = {
    "nodes": {
        "user": {
            "table": "lake/vertices",
            "transforms": "features=int8",
            "split": "train=0.5,test=0.5",
        }
    },
    "edges": [
        {
            "type": ["user", "rates", "movie"],
            "table": "lake/ratings",
            "time": "at",
            "time_split": "train,80%,test",
            "reverse": "rated_by",
        },
        {"type": ["user", "tags", "movie"], "table": "lake/tags", "time": "at"},
    ],
    "output": "events",
    "parts": 3,
    "seed": 5,
}
"""From 0.2.0 on: types, times and a scaled feature."""


def write_inputs():
    """Three groups of 20 vertices, each with a class of its own, and the hub 0."""
    rng, ids = np.random.default_rng(0), np.arange(60)
    src = np.concatenate([rng.integers(60, size=300), ids])
    dst = np.concatenate([src[:300] // 20 * 20 + rng.integers(20, size=300), 0 * ids])
    write_deltalake("lake/edges", pa.table({"src": src, "dst": dst, "weight": src + dst / 100}))
    vertices = {
        "id": ids,
        "features": list(np.eye(3)[ids // 20] + rng.random((60, 3))),
        "label": np.array(["dog", "owl", "yak"])[ids // 20],
        "split": np.where(ids % 2, "train", "test"),
    }
    write_deltalake("lake/vertices", pa.table(vertices))
    for name, count in {"ratings": 300, "tags": 100}.items():
        days = np.datetime64("2025-01-01", "us") + rng.permutation(count) * 300 // count * _DAY
        ends = {"src": rng.integers(60, size=count), "dst": rng.zipf(1.5, count) % 30}
        write_deltalake(f"lake/{name}", pa.table(ends | {"at": pa.array(days, _MOMENT)}))


def write_output():
    """Leave the published run `first`, and `crashed`, which died before its tables.

    `events` has the run `cut` and its refresh `renewed`, and `embedding` its users' saved rows.
    """
    from graphpipe.cli import main
    from graphpipe.spark.session import start_session
    from graphpipe.training import Embedding

    spark = start_session()
    graphpipe.partition(spark, run_id="first", as_of="2026-01-01", **SETTINGS)
    crash = mock.patch("pyspark.sql.DataFrameWriter.save", side_effect=ZeroDivisionError)
    with crash, contextlib.suppress(ZeroDivisionError):
        graphpipe.partition(spark, run_id="crashed", as_of="2026-01-02", **SETTINGS)
    run = graphpipe.partition(spark, run_id="cut", as_of="2026-01-01", **EVENTS)
    main(["refresh", "events", "--from=cut", "--run-id=renewed", "--as-of=2026-01-02"])
    users = Embedding(run, 2, "user")
    users.weight.data[:] = users.weight.new(run.user_ids(range(60), "user").to_pylist())[:, None]
    users.save("embedding")


def arguments(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def names():
    """Return the arguments of every public function, class and method, or None for a value."""
    from graphpipe import cli, training
    from graphpipe.reading.part import Part
    from graphpipe.reading.run import Run
    from graphpipe.training import pyg

    public = {"graphpipe.cli.main": cli.main, "Run": Run, "Part": Part}
    for module in (graphpipe, training, pyg):
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    found = {}
    for name, value in public.items():
        made_by_users = name not in ("Run", "Part") and not name.endswith("Error")
        found[name] = arguments(value) if made_by_users else None
        for base in getattr(value, "__mro__", ()):
            if base.__module__.startswith("graphpipe"):
                for key in [*vars(base), *vars(base).get("__annotations__", ())]:
                    if not key.startswith("_") or key in ("__len__", "__iter__"):
                        member = getattr(value, key, None)
                        is_method = inspect.isfunction(member)
                        found[f"{name}.{key}"] = arguments(member) if is_method else None
    for loader in (training.NeighborLoader, training.LinkLoader):  # They pass their options on.
        options = [a for base in loader.__mro__[:-2] for a in arguments(base.__init__)]
        found[f"{loader.__name__} options"] = [a for a in options if a[1] == "KEYWORD_ONLY"]
    return found


def flags():
    """Return each command's flags and positional arguments, and whether they are required."""
    from graphpipe.cli import main

    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = InterruptedError
        with contextlib.suppress(InterruptedError):
            main([])
    (commands,) = (action.choices for action in parse.call_args[0][0]._actions if action.choices)
    return {
        name: {flag: a.required for a in parser._actions for flag in a.option_strings or [a.dest]}
        for name, parser in commands.items()
    }


def settings():
    """Return the keys of the YAML file, with their defaults."""
    from graphpipe.settings import models

    return {
        f"{model.__name__}.{name}": repr(field.default)
        for model in (models.Settings, models.NodeSource, models.EdgeSource)
        for name, field in model.model_fields.items()
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    write_inputs()
    write_output()
    stem = Path(sys.argv[1], graphpipe.__version__)
    with tarfile.open(f"{stem}.tar.xz", "w:xz") as archive:
        for folder in ("lake", "output", "events", "embedding"):
            archive.add(folder, filter=anonymous)
    surface = {"names": names(), "flags": flags(), "settings": settings()}
    lines = [
        f'"{kind}": {{\n'
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        for kind, entries in surface.items()
    ]
    Path(f"{stem}.json").write_text("{" + "\n},\n".join(lines) + "\n}}\n")
