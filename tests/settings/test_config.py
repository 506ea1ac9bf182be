from datetime import UTC, datetime

import pytest

from graphpipe import InputError
from graphpipe.pipeline.identity import fingerprint
from graphpipe.settings.affects import Affects, affecting
from graphpipe.settings.config import load_settings
from graphpipe.settings.models import (
    PLAIN_EDGES,
    PLAIN_NODES,
    EdgeSource,
    NodeSource,
    RefreshSettings,
    Settings,
)
from graphpipe.settings.schema import Schema
from graphpipe.stages.inputs.delta import Pin
from graphpipe.stages.inputs.inputs import Inputs

BASE = {"edges": "lake/edges", "output": "out", "parts": 4}
CLEAN = "edges: lake/zürich\noutput: out\nparts: 4\nhub_degree: off\nrun_id: 007\n"


def from_text(tmp_path, data, **flags):
    (tmp_path / "c.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_settings(flags, tmp_path / "c.yaml")


def test_yaml_values_mean_what_was_typed_and_flags_win(tmp_path):
    settings = from_text(tmp_path, CLEAN + "as-of: 2026-03-01\nseed: 010\n", parts="8", seed=None)
    assert (settings.hub_degree, settings.run_id, settings.seed) == ("off", "007", 10)
    assert (settings.parts, settings.as_of) == (8, datetime(2026, 3, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\n# A\n{CLEAN}\n",
    ],
)
def test_a_file_as_editors_save_it_gives_the_same_settings(tmp_path, data):
    assert from_text(tmp_path, data) == from_text(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN + "parts: 5\n", "'parts' is set twice"),
        (CLEAN + "hub-degree: 5\n", "twice"),
        (CLEAN.encode("latin-1"), "Cannot read the settings"),
        ("My pipeline\n" + CLEAN, "line 2"),
        ("", "holds no settings"),
        (CLEAN + "Seed: 1\n", "Did you mean seed"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, data, words):
    with pytest.raises(InputError, match=words):
        from_text(tmp_path, data)


def typed(*triple, **more):
    return {"type": triple, "table": "lake/t", **more}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"partz": 3}, "no setting partz. Did you mean parts"),
        ({"parts": None}, "parts is missing"),
        ({"parts": 0}, "Bad parts 0"),
        ({"parts": 40_000}, "32767"),
        ({"imbalance": "nan"}, "Bad imbalance"),
        ({"hub_degree": "-1"}, "auto, off or a whole number"),
        ({"as_of": "yesterday"}, "Bad as_of"),
        ({"balance": "vertices,users"}, "Cannot balance 'users'"),
        ({"driver_edges": 3}, "Raise --driver-edges"),
        ({"edges_version": -1}, "Bad edges_version"),
        ({"split": "train=0.8,test=0.3"}, "more than 1"),
        ({"split": "train=most"}, "ratios such as"),
        ({"edge_features": "a,../b"}, "Bad edge_features"),
        ({"edge_features": "w,W"}, "letter case"),
        ({"assignment": "a/b", "method": "hash"}, "Leave out --method hash"),
        ({"assignment_where": "x"}, "has no assignment"),
        ({"id": "key"}, "no vertex table"),
        *[({"run_id": n}, "cannot name a run") for n in ("latest", "..", "a/b", "x'y", "a\n", "")],
        *[({"output": path}, "pattern") for path in ("out[1]", "out*", "{a,b}")],
        *[({"edges": [typed("a", n, "b")]}, "Bad edges.0.type") for n in ("..", "x__y", "`", "_x")],
        ({"nodes": {"a/b": {}}}, "Bad nodes.a/b"),
        ({"edges": [typed("a", "r", "b", source="x")]}, "no setting edges.0.source"),
        ({"edges": [typed("a", "r", "a", reverse="r")]}, "a__r__a is defined 2 times"),
        ({"edges": [typed("a", "r", "b")], "src": "x"}, "each entry of edges"),
        ({"edges": [typed("a", "r", "b")], "nodes": {"aa": {"table": "t"}}}, "node type 'aa'"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(InputError, match=words):
        Schema.of(load_settings(BASE | settings))


def test_credentials_in_a_uri_are_refused_without_being_shown():
    with pytest.raises(InputError, match="credentials") as caught:
        load_settings(BASE | {"output": "s3://key:hunter2@bucket/out"})
    assert "hunter2" not in str(caught.value)


def test_the_fingerprint_covers_just_what_shapes_the_output():
    def of(table_id="t", version=0, **changes):
        settings = load_settings(BASE | changes)
        inputs = Inputs({}, {"e": Pin("p", table_id, version)}, {}, {})
        return fingerprint(settings, Schema.of(settings), inputs)

    same = {
        "output": "o",
        "run_id": "r",
        "as_of": "2020-01-01",
        "no_publish": True,
        "work_dir": "w",
        "max_messages": 5,
    }
    assert of() == of(**same, edges="moved/edges", balance="edges,vertices")
    different = [of(), of(seed=1), of(parts=5), of(where="x"), of(version=1), of(table_id="u")]
    assert len(set(different)) == len(different)


def test_tabs_between_and_after_values_are_spaces(tmp_path):
    tabbed = CLEAN.replace(": ", ":\t").replace("\n", "\t\r\n")
    assert from_text(tmp_path, tabbed) == from_text(tmp_path, CLEAN)


def aliases(form):
    levels = [f"k{n + 1}: &k{n + 1} {form.format(', '.join([f'*k{n}'] * 9))}\n" for n in range(12)]
    return CLEAN + "k0: &k0 {a: b}\n" + "".join(levels)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (aliases("[{}]"), "at 'k.': with aliases written out"),
        (aliases("{{<<: [{}]}}"), "at 'k.': with aliases written out"),
        (CLEAN + "landmarks: &a [*a]\n", "at 'landmarks': with aliases written out"),
        (CLEAN + "balance: " + "[" * 50_000, "at 'balance': .*nest"),
        (CLEAN + "? [a, b]\n: c\n", "line 6.* a key must be a name"),
        (CLEAN + "seed: !!int x\n", "at 'seed'"),
        (CLEAN + "nodes:\n\tuser: {}\n", "line 7.* Indent with spaces"),
        (CLEAN + 'work_dir: "C:\\Users\\me"\n', "at 'work_dir'.* single quotes"),
        (CLEAN.encode("cp1252"), "at 'edges' is not UTF-8"),
        (CLEAN + "max_edge_change: [1]\n", "Bad max_edge_change"),
        (CLEAN + "vertices: v\nnodes: {node: [1]}\n", "Bad nodes.node"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_refusal_names_the_key(tmp_path, data, words):
    with pytest.raises(InputError, match=words):
        from_text(tmp_path, data)


@pytest.mark.parametrize("value", ["3", "[1]", "[[1]]", "{a: [1]}", "[{a: 1}]", "''", "!!set {a}"])
def test_a_value_of_any_shape_at_any_key_works_or_is_refused(tmp_path, value):
    plain = {"edges": "e", "output": "o", "parts": "2"}
    files = [plain | {key: value} for key in [*Settings.model_fields, *PLAIN_EDGES, *PLAIN_NODES]]
    files += [plain | {"nodes": f"{{node: {{{key}: {value}}}}}"} for key in NodeSource.model_fields]
    files += [
        plain | {"edges": f"[{{table: e, {key}: {value}}}]"} for key in EdgeSource.model_fields
    ]
    refused = 0
    for entries in files:
        try:
            Schema.of(from_text(tmp_path, "".join(f"{k}: {v}\n" for k, v in entries.items())))
        except InputError:
            refused += 1
    assert refused > len(files) // 4


def test_every_setting_says_what_it_affects():
    assert affecting(RefreshSettings, ~Affects(0)) == set(RefreshSettings.model_fields)
