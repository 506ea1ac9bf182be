import contextlib
import hashlib
import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphpipe.cli import main
from tests.damage import damages, files_below
from tests.processes import ROOT, SPARK, finished

EDGES = "edges/node__to__node"


def test_a_whole_run_passes(made, capsys):
    assert main(["verify", str(made.output)]) == 0
    assert "is whole" in capsys.readouterr().out


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(file.read_bytes()[:-1]),
        lambda file: file.write_bytes((data := file.read_bytes())[:-1] + bytes([data[-1] ^ 1])),
    ],
    ids=["deleted", "cut short", "one bit flipped"],
)
def test_a_damaged_file_is_named(copy, capsys, damage):
    file = copy / "shards/r/part-00002" / EDGES / "indices.npy"
    damage(file)
    assert main(["verify", str(copy)]) == 1
    assert str(file) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (f"{EDGES}/indices.npy", lambda a: a[::-1], "indices.npy is out of order"),
        (f"{EDGES}/indptr.npy", lambda a: a[:-1], "indptr.npy does not fit"),
        (f"{EDGES}/out_degree.npy", lambda a: np.roll(a, 1), "out-degrees"),
        (f"{EDGES}/hub_pieces.npy", lambda a: a[1:], "hub_pieces"),
        ("nodes/node/hubs.npy", lambda a: a[:0], "non-hub is split"),
        ("nodes/node/mirrors.npy", lambda a: a + 1000, "out of range"),
    ],
)
def test_a_broken_invariant_is_found_even_with_right_checksums(copy, capsys, name, change, words):
    run = copy / "shards/r"
    part = max(run.glob("part-*"), key=lambda p: (p / EDGES / "hub_pieces.npy").stat().st_size)
    np.save(part / name, change(np.load(part / name)))
    manifest, data = json.loads((run / "manifest.json").read_text()), (part / name).read_bytes()
    manifest["files"][part.name][name] = {
        "size": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    (run / "manifest.json").write_text(json.dumps(manifest))
    assert main(["verify", str(copy)]) == 1
    assert words in capsys.readouterr().err


@settings(max_examples=150)
@given(st.integers(0, 10**6), damages)
def test_verify_names_any_damaged_file(made, tmp_path_factory, choice, damage):
    output = tmp_path_factory.mktemp("copy")
    run = shutil.copytree(made.output / "shards/r", output / "shards/r")
    files = [run / "manifest.json"] * 10 + files_below(run)
    damage(file := files[choice % len(files)])
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main(["verify", str(output), "--run-id", "r"])
    is_manifest = file.name == "manifest.json" and file.exists()
    harmless = is_manifest and status == 0 and json.loads(file.read_text()) == made.run.manifest
    assert harmless or (status != 0 and str(file) in said.getvalue())


@pytest.mark.ci
@pytest.mark.classic("launch of Spark")
def test_under_spark_submit_it_is_an_application(released, tmp_path):
    """YARN's cluster mode fails one that starts no SparkContext."""
    (events := tmp_path / "log-of-events").mkdir()
    logged = ["--conf=spark.eventLog.enabled=true", f"--conf=spark.eventLog.dir={events}"]
    submit = [SPARK / "bin/spark-submit", *logged, ROOT / "jobs/verify.py", released]
    status, said = finished(tmp_path / "log", submit)
    assert (status, "is whole" in said, len(list(events.iterdir()))) == (0, True, 1), said
