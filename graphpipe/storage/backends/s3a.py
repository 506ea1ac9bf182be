"""Read the identity, region and encryption out of the settings of S3A, Spark's S3 client."""

import base64
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from graphpipe.errors import InputError

ENDPOINT, REGION = "fs.s3a.endpoint", "fs.s3a.endpoint.region"
KEY, SECRET, TOKEN = "fs.s3a.access.key", "fs.s3a.secret.key", "fs.s3a.session.token"
ANY_REGION = "us-east-1"
"""AWS redirects from there to a bucket's own region, and other stores take any."""

_REGION_IN_HOST = re.compile(
    r"(?:^|[./])s3[\w.-]*?[.-]([a-z]{2}(?:-[a-z]+)+-\d+)\.[a-z.]*amazonaws\."
)
_PREFIX = "fs.s3a."
_ROLE_SECONDS = 600
"""After this a role is assumed again. Its keys last an hour."""
_SERVER_SIDE = {"AES256": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}
_OLDER_NAMES = {
    "server-side-encryption-algorithm": "encryption.algorithm",
    "server-side-encryption.key": "encryption.key",
}


def region(settings: Mapping[str, str]) -> str | None:
    """One of AWS's endpoints serves the region in its name, and no other."""
    named = _REGION_IN_HOST.search(settings.get(ENDPOINT, ""))
    return named[1] if named else settings.get(REGION)


def overridden(weaker: Mapping[str, str], stronger: Mapping[str, str]) -> dict[str, str]:
    """A session's token is left out once the key that it belongs to is replaced."""
    return {k: v for k, v in weaker.items() if not (k == TOKEN and KEY in stronger)} | {**stronger}


class S3a:
    def __init__(self, settings: Mapping[str, str], bucket: str) -> None:
        """A bucket's own settings win."""
        merged: dict[str, str] = {}
        for prefix in (_PREFIX, f"{_PREFIX}bucket.{bucket}."):
            given = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
            given = {new: given[old] for old, new in _OLDER_NAMES.items() if old in given} | given
            merged = overridden(merged, {_PREFIX + k: v for k, v in given.items()})
        self._given = {k.removeprefix(_PREFIX): v for k, v in merged.items()}
        self._providers = self._given.get("aws.credentials.provider", "")
        self.is_anonymous = bool(re.fullmatch(r"[\w.]*AnonymousAWS\w*", self._providers))
        self.by_path = self._given.get("path.style.access") == "true"
        self.region = region(merged)
        endpoint = self._url("endpoint")
        self.endpoint = None if endpoint == "https://s3.amazonaws.com" else endpoint

    def _url(self, key: str) -> str | None:
        if (endpoint := self._given.get(key)) is None or "://" in endpoint:
            return endpoint
        plain = self._given.get("connection.ssl.enabled") == "false"
        return f"{'http' if plain else 'https'}://{endpoint}"

    def _session(self, providers: str) -> Any:
        """Use keys unless the `providers` rule that out. With none, AWS's usual chain applies."""
        import boto3
        import botocore.session

        if not providers or re.search("Simple|Temporary|Environment|Default", providers):
            keys = [self._given.get(key) for key in ("access.key", "secret.key", "session.token")]
            return boto3.Session(*keys) if all(keys[:2]) else boto3.Session()
        core = botocore.session.get_session()
        core.get_component("credential_provider").remove("env")
        return boto3.Session(botocore_session=core)

    def identity(self) -> tuple[Any, float]:
        """Also return the seconds after which to ask again."""
        import boto3

        given = self._given
        if "AssumedRoleCredentialProvider" not in self._providers:
            return self._session(self._providers), math.inf
        sts = self._session(given.get("assumed.role.credentials.provider", "")).client(
            "sts",
            given.get("assumed.role.sts.endpoint.region") or self.region or ANY_REGION,
            endpoint_url=self._url("assumed.role.sts.endpoint"),
        )
        request = {
            "RoleArn": given.get("assumed.role.arn"),
            "RoleSessionName": given.get("assumed.role.session.name", "graphpipe"),
            "ExternalId": given.get("assumed.role.external.id"),
            "Policy": given.get("assumed.role.policy"),
        }
        role = sts.assume_role(**{k: v for k, v in request.items() if v})["Credentials"]
        keys = role["AccessKeyId"], role["SecretAccessKey"], role["SessionToken"]
        return boto3.Session(*keys), _ROLE_SECONDS

    def encryption(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return boto3's arguments for a write, and those for a read."""
        given = self._given
        algorithm, key = given.get("encryption.algorithm"), given.get("encryption.key")
        if not algorithm:
            return {}, {}
        if algorithm == "SSE-C" and key:
            both = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": base64.b64decode(key)}
            return both, both
        if algorithm not in _SERVER_SIDE:
            raise InputError(
                f"Spark encrypts S3 objects with {algorithm}, and graphpipe can do only AES256, "
                "SSE-KMS, DSSE-KMS, and SSE-C with its key. Choose one of those in "
                "fs.s3a.encryption.algorithm."
            )
        writing = {"ServerSideEncryption": _SERVER_SIDE[algorithm]}
        if key and "KMS" in algorithm:
            writing["SSEKMSKeyId"] = key
        if (context := given.get("encryption.context")) and "KMS" in algorithm:
            pairs = dict(re.findall(r"\s*([^=,]+?)\s*=\s*([^,]*[^,\s])", context))
            writing["SSEKMSEncryptionContext"] = base64.b64encode(
                json.dumps(pairs).encode()
            ).decode()
        return writing, {}

    def deltalake_options(self, session: Any, region: str) -> dict[str, str]:
        (writing, reading), endpoint = self.encryption(), self.endpoint or ""
        options = {
            "endpoint_url": endpoint,
            "region": region,
            "allow_http": str(endpoint.startswith("http:")).lower(),
            "server_side_encryption": "sse-c" if reading else writing.get("ServerSideEncryption"),
            "sse_kms_key_id": writing.get("SSEKMSKeyId"),
            "sse_customer_key_base64": self._given["encryption.key"] if reading else None,
        }
        if self.is_anonymous or not (found := session.get_credentials()):
            options["skip_signature"] = "true"
        else:
            names = "access_key_id", "secret_access_key", "session_token"
            options |= zip(names, found.get_frozen_credentials(), strict=False)
        return {f"aws_{name}": value for name, value in options.items() if value}
