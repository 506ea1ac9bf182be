"""How to reach the stores, under Hadoop's names: as Spark was told, or else by the environment."""

import os
import re
from collections.abc import Mapping

S3_ENDPOINT, S3_REGION = "fs.s3a.endpoint", "fs.s3a.endpoint.region"
S3_KEY, S3_SECRET, S3_TOKEN = "fs.s3a.access.key", "fs.s3a.secret.key", "fs.s3a.session.token"
GCS_ENDPOINT = "fs.gs.storage.root.url"
AZURE_KEY, AZURE_SAS = "fs.azure.account.key", "fs.azure.sas.fixed.token"
AZURE_ENDPOINT = "fs.azure.abfs.endpoint"
"""An emulator's `host:port`. From the environment, the whole URL of the account's blobs."""

ANY_REGION = "us-east-1"
"""AWS redirects from there to a bucket's own region, and other stores take any."""

WANTED = (
    r"^(fs\.s3a\.(bucket\..+\.)?(endpoint|(access|secret)\.key|session\.token|path\.style|"
    r"connection\.ssl\.enabled|aws\.credentials|assumed\.role|(server-side-)?encryption)|"
    r"fs\.azure\.(account\.(key|auth\.type|oauth2)|sas\.fixed|abfs\.endpoint)|"
    r"fs\.gs\.(storage\.root|auth\.type)|"
    r"fs\.defaultFS|fs\.viewfs\.mounttable|hadoop\.security\.authentication|dfs\.(nameservices|"
    r"ha\.namenodes|namenode\.rpc-address|client\.(failover\.proxy|use\.datanode\.hostname)))"
)
"""Finds the settings that some store reads. It means the same to Python and to Java."""

_VARIABLES = {
    S3_ENDPOINT: ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    S3_REGION: ("AWS_REGION", "AWS_DEFAULT_REGION"),
    S3_KEY: ("AWS_ACCESS_KEY_ID",),
    S3_SECRET: ("AWS_SECRET_ACCESS_KEY",),
    S3_TOKEN: ("AWS_SESSION_TOKEN",),
    GCS_ENDPOINT: ("STORAGE_EMULATOR_HOST",),
    AZURE_KEY: ("AZURE_STORAGE_ACCOUNT_KEY",),
    AZURE_SAS: ("AZURE_STORAGE_SAS_TOKEN",),
    AZURE_ENDPOINT: ("AZURE_STORAGE_ENDPOINT",),
}
_REGION_IN_HOST = re.compile(
    r"(?:^|[./])s3[\w.-]*?[.-]([a-z]{2}(?:-[a-z]+)+-\d+)\.[a-z.]*amazonaws\."
)

_from_spark: dict[str, str] = {}


def adopt(settings: Mapping[str, str]) -> None:
    """Take what Spark was told. It holds for this process, so that a job's result can be opened."""
    global _from_spark
    _from_spark = dict(settings)


def adopted() -> dict[str, str]:
    return dict(_from_spark)


def current() -> dict[str, str]:
    found = {
        key: value
        for key, names in _VARIABLES.items()
        if (value := next(filter(None, map(os.environ.get, names)), None))
    }
    if S3_KEY in _from_spark:
        found.pop(S3_TOKEN, None)  # It belongs to the environment's key.
    return found | _from_spark


def s3_region(settings: Mapping[str, str]) -> str | None:
    """One of AWS's endpoints serves the region in its name, and no other."""
    if named := _REGION_IN_HOST.search(settings.get(S3_ENDPOINT, "")):
        return named[1]
    return settings.get(S3_REGION)
