"""An S3 store on loopback, for the tests and the benchmarks."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

KEY, SECRET = "the-test-key", "the-test-secret"
_INSTALLED = Path(__file__).parents[1] / ".venv-s3/bin"
WEED = shutil.which("weed", path=os.pathsep.join([str(_INSTALLED), os.environ["PATH"]]))


@dataclass(frozen=True)
class Store:
    variables: dict[str, str]
    """Those that reach it."""


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Store]:
    """Start SeaweedFS in a folder, with the bucket `lake`."""
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    names = [f"{s}.port{p}" for s in ("master", "volume", "filer", "s3") for p in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [WEED, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-volume.max=100", "-master.volumeSizeLimitMB=256"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        _make_bucket(endpoint, folder / "log")
        yield Store(variables)
    finally:
        server.kill()
        server.wait()


def _make_bucket(endpoint: str, log: Path) -> None:
    keys = {"access_key": KEY, "secret_key": SECRET, "region": "us-east-1"}
    store = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True, **keys)
    for _ in range(120):
        with contextlib.suppress(OSError):
            return store.create_dir("lake")
        time.sleep(0.5)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()}")
