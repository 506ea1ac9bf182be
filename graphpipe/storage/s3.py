"""How to reach S3, in one form for Arrow, Hadoop and deltalake: AWS's environment variables."""

import functools
import os

from pyarrow import fs

from graphpipe.storage.retries import retried

SCHEMES = ("s3", "s3a")
ENDPOINT, REGION = "AWS_ENDPOINT_URL", "AWS_REGION"
KEY, SECRET, TOKEN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
HADOOP_KEYS = {
    ENDPOINT: "fs.s3a.endpoint",
    REGION: "fs.s3a.endpoint.region",
    KEY: "fs.s3a.access.key",
    SECRET: "fs.s3a.secret.key",
    TOKEN: "fs.s3a.session.token",
}

from_spark: dict[str, str] = {}
"""What this process's Spark session was told. It wins over the environment."""


def variables() -> dict[str, str]:
    given = {name: os.environ.get(name) for name in HADOOP_KEYS}
    given[ENDPOINT] = os.environ.get(f"{ENDPOINT}_S3") or given[ENDPOINT]
    given[REGION] = given[REGION] or os.environ.get("AWS_DEFAULT_REGION")
    if KEY in from_spark:
        given[TOKEN] = None  # It belongs to the environment's key.
    found = {name: value for name, value in (given | from_spark).items() if value}
    return {REGION: "us-east-1"} | found if ENDPOINT in found else found


def deltalake_options() -> dict[str, str]:
    options = variables()
    return options | {"AWS_ALLOW_HTTP": str(options.get(ENDPOINT, "").startswith("http:")).lower()}


def filesystem(bucket: str) -> fs.S3FileSystem:
    return _connect(bucket, **variables())


@functools.cache
def _connect(bucket: str, **given: str) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        access_key=given.get(KEY),
        secret_key=given.get(SECRET),
        session_token=given.get(TOKEN),
        endpoint_override=given.get(ENDPOINT),
        region=given.get(REGION) or retried(fs.resolve_s3_region, bucket),
        allow_delayed_open=True,  # A small file then takes one request.
    )
