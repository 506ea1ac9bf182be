"""A stand-in for each store, on loopback and with dummy keys. `scripts/emulators` installs them.

Each yields a `Place`, or skips the test if it is not installed.
"""

import base64
import contextlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks import seaweed
from benchmarks.seaweed import free_ports
from tests.processes import ROOT, SPARK, finished, java_home, started, wait_for

INSTALLED = ROOT / ".venv-stores"
_BY_KEYS = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
_ACCOUNT = "null.blob.core.windows.net"
"""Only a name: every client is given the emulator's endpoint. Hadoop asks that for the account
`null`, whatever the name."""
AZURE_KEY = base64.b64encode(b"the-test-key").decode()


class Place(NamedTuple):
    uri: str
    variables: dict[str, str]
    """Those that reach it without Spark."""
    hadoop: dict[str, str]
    """The settings that reach it from Spark."""
    jars: list[Path]


def _require(path):
    if not path or not Path(path).exists():
        pytest.skip("its emulator is not installed")
    return path


@contextlib.contextmanager
def disk(folder):
    yield Place(str(folder), {}, {}, [])


@contextlib.contextmanager
def s3(folder):
    _require(seaweed.WEED)
    with seaweed.serving(folder) as store:
        hadoop = {
            "fs.s3a.endpoint": store.variables["AWS_ENDPOINT_URL"],
            "fs.s3a.endpoint.region": "us-east-1",
            "fs.s3a.path.style.access": "true",
            "fs.s3a.access.key": seaweed.KEY,
            "fs.s3a.secret.key": seaweed.SECRET,
            "fs.s3a.aws.credentials.provider": _BY_KEYS,
        }
        yield Place("s3://lake", store.variables, hadoop, [])


@contextlib.contextmanager
def gcs(folder):
    (port,) = free_ports(1)
    (folder / "data/lake").mkdir(parents=True)
    url, command = f"http://127.0.0.1:{port}", [_require(INSTALLED / "fake-gcs-server")]
    command += ["-scheme=http", "-host=127.0.0.1", f"-port={port}", f"-external-url={url}"]
    command += [f"-public-host=127.0.0.1:{port}", "-backend=memory", f"-data={folder / 'data'}"]
    hadoop = {
        "fs.gs.storage.root.url": f"{url}/",
        "fs.gs.auth.type": "UNAUTHENTICATED",
        "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
        "fs.AbstractFileSystem.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFS",
        "fs.gs.auth.service.account.enable": "false",
        "fs.gs.auth.null.enable": "true",
        "fs.gs.max.requests.per.batch": "1",  # The emulator takes no batches,
        "fs.gs.operation.move.enable": "false",  # and no moves.
    }
    with started(folder / "log", command) as server:
        wait_for(folder / "log", "server started", server)
        jars = list(INSTALLED.glob("gcs/*.jar"))
        yield Place("gs://lake", {"STORAGE_EMULATOR_HOST": url}, hadoop, jars)


@contextlib.contextmanager
def azure(folder):
    """Azurite has blobs alone, and so no hierarchical namespace."""
    from azure.storage.blob import ContainerClient

    (port,) = free_ports(1)
    command = [_require(INSTALLED / "node_modules/.bin/azurite-blob"), "--inMemoryPersistence"]
    command += ["--blobHost=127.0.0.1", f"--blobPort={port}", "--silent", "--disableTelemetry"]
    url, accounts = f"http://127.0.0.1:{port}/null", f"null:{AZURE_KEY}"
    variables = {"AZURE_STORAGE_ENDPOINT": url, "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY}
    log = folder / "log"
    with started(log, [*command, "--skipApiVersionCheck"], AZURITE_ACCOUNTS=accounts) as server:
        wait_for(log, "successfully listens", server)
        key = {"account_name": "null", "account_key": AZURE_KEY}
        ContainerClient(url, "lake", key).create_container()
        hadoop = {
            "fs.azure.abfs.endpoint": f"127.0.0.1:{port}",
            f"fs.azure.account.key.{_ACCOUNT}": AZURE_KEY,
            "fs.azure.always.use.https": "false",
            "fs.azure.account.hns.enabled": "false",
            "fs.azure.io.retry.max.retries": "1",
        }
        yield Place(f"abfs://lake@{_ACCOUNT}", variables, hadoop, list(INSTALLED.glob("azure/*")))


@contextlib.contextmanager
def hdfs(folder):
    """This is HDFS itself, with one name node and one data node."""
    (port,) = free_ports(1)
    local = ["namenode.http-address", *(f"datanode.{n}address" for n in ("", "ipc.", "http."))]
    settings = {f"dfs.{name}": "127.0.0.1:0" for name in local} | {
        "fs.defaultFS": f"hdfs://127.0.0.1:{port}",
        "hadoop.tmp.dir": folder,
        "dfs.replication": 1,
        "dfs.datanode.hostname": "127.0.0.1",
    }
    entries = [
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items()
    ]
    (folder / "core-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
    shutil.copy(folder / "core-site.xml", folder / "hdfs-site.xml")
    logging = (ROOT / "graphpipe/spark/log4j2.properties").read_text()
    (folder / "log4j2.properties").write_text(logging.replace("level = error", "level = info"))
    path = os.pathsep.join(map(str, [folder, _require(INSTALLED / "hdfs") / "*", SPARK / "jars/*"]))
    java = [Path(java_home(), "bin/java") if java_home() else "java", "-Xmx512m", "-cp", path]
    name, data = (
        f"org.apache.hadoop.hdfs.server.{n.lower()}.{n}" for n in ("NameNode", "DataNode")
    )
    status, said = finished(folder / "format.log", [*java, name, "-format"])
    assert status == 0, said
    with (
        started(folder / "name.log", [*java, name]),
        started(folder / "log", [*java, data]) as node,
    ):
        wait_for(folder / "log", "Successfully sent block report", node)
        yield Place(settings["fs.defaultFS"], {}, {"dfs.replication": "1"}, [])


STORES = {store.__name__: store for store in (disk, s3, gcs, azure, hdfs)}
