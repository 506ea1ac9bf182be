"""A run from S3 to S3, against SeaweedFS on loopback."""

import contextlib
import json
import os
import shutil
import socket
import time

import numpy as np
import pyarrow as pa
import pytest
import torch
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs

import graphpipe
from graphpipe.cli import main
from graphpipe.storage import Location
from graphpipe.training import write_results
from tests.processes import GRAPHPIPE, ROOT, finished, started

KEY, SECRET = "the-test-key", "the-test-secret"
WEED = shutil.which("weed", path=os.pathsep.join([str(ROOT / ".venv-s3/bin"), os.environ["PATH"]]))
pytestmark = pytest.mark.skipif(not WEED, reason="SeaweedFS's weed is not installed")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """Start a server with the bucket `lake`, and give the variables that reach it."""
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    names = [f"{s}.port{p}" for s in ("master", "volume", "filer", "s3") for p in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [WEED, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-volume.max=100", "-master.volumeSizeLimitMB=256"]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with started(folder / "log", [*command, *(f"-{name}={port}" for name, port in ports.items())]):
        keys = {"access_key": KEY, "secret_key": SECRET, "region": "us-east-1"}
        store = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True, **keys)
        for _ in range(120):
            with contextlib.suppress(OSError):
                store.create_dir("lake")
                break
            time.sleep(0.5)
        else:
            pytest.fail((folder / "log").read_text())
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@pytest.fixture(autouse=True)
def reaching_the_server(variables, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_a_trainer_opens_one_part_of_a_run_made_on_s3(variables, tmp_path, capsys):
    options = variables | {"AWS_ALLOW_HTTP": "true"}
    ring = pa.table({"src": np.arange(100), "dst": (np.arange(100) + 1) % 100})
    write_deltalake("s3://lake/edges", ring, storage_options=options)
    job = ["partition", "--edges=s3a://lake/edges", "--output=s3://lake/out", "--parts=2"]
    job += ["--work-dir=s3a://lake/work", "--run-id=r"]
    status, log = finished(tmp_path / "log", [*GRAPHPIPE, *job], **variables)
    assert status == 0, log

    run = graphpipe.open("s3a://lake/out", cache=tmp_path / "cache")
    part = run.part(1)
    indptr, indices, _ = part.csr()
    sources = run.user_ids(part.global_ids()[: part.num_owned()]).to_pylist()
    assert sources == part.ids().to_pylist()
    assert indptr.diff().tolist() == [1] * len(indices)
    cached = {file.name for file in (tmp_path / "cache").iterdir()}
    assert cached <= {file["sha256"] for file in run.manifest["files"]["part-00001"].values()}
    write_results(run, "s3://lake/scores", torch.arange(3), {"score": torch.ones(3)})
    assert DeltaTable("s3://lake/scores", storage_options=options).version() == 0

    assert main(["verify", "s3://lake/out"]) == main(["runs", "s3://lake/out"]) == 0
    assert "latest" in capsys.readouterr().out
    assert not Location.parse("s3://lake/work").files()
    stored = [b"".join(file.pieces()) for file in Location.parse("s3://lake/out").files()]
    assert not [text for text in [log.encode(), *stored] if b"the-test-" in text]

    file = Location.parse("s3://lake/out/shards/r/part-00000/edges/node__to__node/indices.npy")
    flipped = bytearray(b"".join(file.pieces()))
    flipped[-1] ^= 1
    with file.create() as stream:
        stream.write(flipped)
    with pytest.raises(graphpipe.GraphpipeError, match=r"indices\.npy has the wrong checksum"):
        graphpipe.open("s3://lake/out", cache=tmp_path / "other").part(0).csr()


def test_a_failed_write_leaves_no_object():
    def fail():
        with file.create() as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    file = Location.parse("s3://lake/half")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert not file.exists()


def test_wrong_or_misplaced_keys_are_named_and_not_shown(monkeypatch, capsys):
    assert main(["runs", f"s3://{KEY}:{SECRET}@lake/out"]) == 2
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-test-slip")
    assert main(["runs", "s3://lake/out"]) == 1
    said = capsys.readouterr().err
    assert "Take the credentials out" in said
    assert "bucket 'lake'" in said
    assert "the-test-" not in said
