"""A run from S3 to S3, against SeaweedFS on loopback."""

import base64

import numpy as np
import pyarrow as pa
import pytest
import torch
from deltalake import DeltaTable, write_deltalake

import graphpipe
from benchmarks.seaweed import KEY, SECRET
from graphpipe.cli import main
from graphpipe.lifecycle.apart import claim_tables
from graphpipe.reading.run import files_of
from graphpipe.storage import access
from graphpipe.storage.backends import s3
from graphpipe.storage.location import Location
from graphpipe.training import write_results
from tests.processes import GRAPHPIPE, ROOT, SPARK, finished, started, wait_for
from tests.proxy import FailingProxy
from tests.runs import checksums, delta, partition


@pytest.fixture(scope="module")
def variables(emulator):
    return emulator("s3").variables


@pytest.fixture(autouse=True)
def reaching_the_server(no_other_store, reach):
    reach("s3")


@pytest.fixture(scope="module")
def on_disk(spark, variables, tmp_path_factory):
    """Put a ring in the bucket, and give its run on a local disk."""
    folder = tmp_path_factory.mktemp("ring")
    ring = {"src": np.arange(100), "dst": (np.arange(100) + 1) % 100}
    options = variables | {"AWS_ALLOW_HTTP": "true"}
    write_deltalake("s3://lake/edges", pa.table(ring), storage_options=options)
    return partition(spark, folder / "out", edges=delta(folder / "edges", **ring), no_publish=True)


@pytest.mark.ci
@pytest.mark.classic("launch of Spark")
def test_a_run_made_on_a_store_that_fails_a_tenth_of_its_calls(
    variables, on_disk, tmp_path, capsys
):
    options = variables | {"AWS_ALLOW_HTTP": "true"}
    job = ["partition", "--edges=s3a://lake/edges", "--output=s3://lake/out", "--parts=2"]
    job += ["--work-dir=s3a://lake/work", "--run-id=r"]
    with FailingProxy(variables["AWS_ENDPOINT_URL"], share=0.1) as proxy:
        through = variables | {"AWS_ENDPOINT_URL": proxy.url}
        status, log = finished(tmp_path / "log", [*GRAPHPIPE, *job], **through)
    assert status == 0, log
    assert proxy.failed > 30

    run = graphpipe.open("s3a://lake/out", cache=tmp_path / "cache")
    assert checksums(run) == checksums(on_disk)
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
    out = Location.parse("s3://lake/out")
    stored = [b"".join((out / path).pieces()) for path in out.files()]
    assert not [text for text in [log.encode(), *stored] if b"the-test-" in text]

    file = Location.parse("s3://lake/out/shards/r/part-00000/edges/node__to__node/indices.npy")
    flipped = bytearray(b"".join(file.pieces()))
    flipped[-1] ^= 1
    with file.create() as stream:
        stream.write(flipped)
    with pytest.raises(graphpipe.GraphpipeError, match=r"indices\.npy has the wrong checksum"):
        graphpipe.open("s3://lake/out", cache=tmp_path / "other").part(0).csr()


@pytest.mark.ci
@pytest.mark.classic("launch of Spark")
def test_verify_takes_the_keys_that_spark_submit_has(emulator, on_disk, tmp_path):
    """One of them is in a keystore of Hadoop's."""
    hadoop, store = dict(emulator("s3").hadoop), f"jceks://file{tmp_path}/keys.jceks"
    shell = [
        SPARK / "bin/spark-class",
        "org.apache.hadoop.security.alias.CredentialShell",
        "create",
    ]
    shell += [key := "fs.s3a.secret.key", "-value", hadoop.pop(key), "-provider", store]
    assert finished(tmp_path / "log", shell)[0] == 0
    hadoop["hadoop.security.credential.provider.path"] = store
    source = files_of(on_disk).output
    for path in (source / "shards").files():
        with Location.parse(f"s3://lake/copy/shards/{path}").create() as stream:
            stream.writelines((source / "shards" / path).pieces())
    submit = [
        SPARK / "bin/spark-submit",
        *(f"--conf=spark.hadoop.{k}={v}" for k, v in hadoop.items()),
    ]
    submit += [ROOT / "jobs/verify.py", "s3://lake/copy", "--run-id", on_disk.run_id]
    unset = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
    status, said = finished(tmp_path / "log", submit, **unset)
    assert (status, "is whole" in said) == (0, True), said


def test_a_bucket_that_does_not_exist_is_bad_input():
    with pytest.raises(graphpipe.InputError, match=r"Cannot use s3://nothing/out: .*NoSuchBucket"):
        claim_tables(Location.parse("s3://nothing/out"))


@pytest.mark.ci
def test_a_short_outage_is_waited_out(variables, monkeypatch):
    file = Location.parse("s3://lake/patient")
    with FailingProxy(variables["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        for call in (lambda: file.write_text("text"), file.read_text, file.parent.names):
            proxy.fail_next(7)
            call()
        assert (file.read_text(), proxy.failed) == ("text", 21)


@pytest.mark.slow
@pytest.mark.classic("launch of Spark")
@pytest.mark.parametrize("moment", ["stage: started", "shards: started"])
def test_a_long_outage_exits_1_and_costs_no_work(variables, on_disk, tmp_path, moment):
    output, log = f"s3://lake/{moment[:4]}", tmp_path / "log"
    job = ["partition", "--edges=s3://lake/edges", f"--output={output}", "--parts=2", "--run-id=r"]
    impatient = ["retry.throttle.limit=1", "retry.limit=1", "attempts.maximum=1"]
    spark = " ".join(f"--conf spark.hadoop.fs.s3a.{setting}" for setting in impatient)
    with FailingProxy(variables["AWS_ENDPOINT_URL"]) as proxy:
        through = variables | {"AWS_ENDPOINT_URL": proxy.url}
        through["PYSPARK_SUBMIT_ARGS"] = f"{spark} pyspark-shell"
        with started(log, [*GRAPHPIPE, *job], **through) as process:
            wait_for(log, moment, process)
            proxy.fail_next(10**9)
            assert process.wait(600) == 1, log.read_text()
    assert "Error: Storage keeps failing" in log.read_text()
    assert Location.parse(f"{output}/_attempts/r.json").exists()
    status, said = finished(log, [*GRAPHPIPE, *job], **variables)
    assert status == 0, said
    assert ("partition: kept from earlier work" in said) == moment.startswith("shards")
    assert checksums(graphpipe.open(output)) == checksums(on_disk)


def test_a_large_file_goes_in_pieces(monkeypatch):
    monkeypatch.setattr(s3, "_ONE_REQUEST_BYTES", 1)
    file, data = Location.parse("s3://lake/large"), np.random.default_rng(0).bytes(20 * 2**20)
    with file.create() as stream:
        stream.write(data)
    assert b"".join(file.pieces()) == data
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-test-slip")
    with pytest.raises(PermissionError):
        file.write_text("text")


def test_what_a_customers_key_encrypts_needs_that_key():
    key, file = base64.b64encode(bytes(32)).decode(), Location.parse("s3://lake/secret")
    access.adopt({"fs.s3a.encryption.algorithm": "SSE-C", "fs.s3a.encryption.key": key})
    file.write_text("text")
    assert (file.read_text(), file.size()) == ("text", 4)
    access.adopt({})
    with pytest.raises(PermissionError):
        file.read_text()


def test_wrong_or_misplaced_keys_are_named_and_not_shown(monkeypatch, capsys):
    assert main(["runs", f"s3://{KEY}:{SECRET}@lake/out"]) == 2
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-test-slip")
    assert main(["runs", "s3://lake/out"]) == 1
    said = capsys.readouterr().err
    assert "Take the credentials out" in said
    assert "bucket 'lake'" in said
    assert "the-test-" not in said
