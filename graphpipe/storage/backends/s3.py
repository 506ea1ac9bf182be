"""S3, and the stores that speak its protocol. Arrow's client cannot encrypt as Spark does."""

import base64
import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from graphpipe.storage.backends import s3a
from graphpipe.storage.backends.base import (
    FOLDER,
    Info,
    ObjectStore,
    folders_above,
    http_error,
    prefix_of,
)
from graphpipe.storage.retries import WAITS

_ONE_REQUEST_BYTES = 2**27
_CONNECTIONS = 32
_MAY_PASS = {"RequestTimeout", "ExpiredToken", "Throttling", "KMS.ThrottlingException"}


class S3(ObjectStore):
    kind = "s3"
    schemes: ClassVar = {"s3": "s3a", "s3a": "s3a"}
    imports = ("boto3",)
    jars = "org.apache.hadoop:hadoop-aws:{hadoop}"
    options = (
        r"fs\.s3a\.(bucket\..+\.)?(endpoint|(access|secret)\.key|session\.token|path\.style|"
        r"connection\.ssl\.enabled|aws\.credentials|assumed\.role|(server-side-)?encryption)"
    )
    variables: ClassVar = {
        s3a.ENDPOINT: ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        s3a.REGION: ("AWS_REGION", "AWS_DEFAULT_REGION"),
        s3a.KEY: ("AWS_ACCESS_KEY_ID",),
        s3a.SECRET: ("AWS_SECRET_ACCESS_KEY",),
        s3a.TOKEN: ("AWS_SESSION_TOKEN",),
    }

    def __init__(self, root: str, settings: Mapping[str, str]) -> None:
        self._bucket = root.partition("://")[2]
        self._s3a = s3a.S3a(settings, self._bucket)
        self._writing, self._reading = self._s3a.encryption()
        self.commits_as_spark = "SSEKMSEncryptionContext" not in self._writing
        self._lock, self._renewal = threading.Lock(), 0.0
        self._clients: dict[int, Any] = {}
        self._lacks_keys = False
        """None were found, which a public bucket allows. But the look-up may just have failed."""
        self._region: str | None = None

    def _client(self, attempts: int) -> Any:
        with self._lock:
            if time.monotonic() >= self._renewal:
                self._session, seconds = self._s3a.identity()
                self._clients, self._renewal = {}, time.monotonic() + seconds
            if attempts not in self._clients:
                self._clients[attempts] = self._new_client(attempts)
            return self._clients[attempts]

    def _finds_keys_now(self) -> bool:
        if not self._lacks_keys:
            return False
        self._renewal = 0
        self._client(1)
        return not self._lacks_keys

    def _new_client(self, attempts: int) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config

        given = self._s3a
        signed = not given.is_anonymous and self._session.get_credentials()
        self._lacks_keys = not (signed or given.is_anonymous)
        config = Config(
            signature_version=None if signed else UNSIGNED,
            # What we write has checksums of its own, so the signature need not cover it.
            s3={
                "addressing_style": "path" if given.by_path else "auto",
                "payload_signing_enabled": False,
            },
            retries={"mode": "standard", "total_max_attempts": attempts},
            max_pool_connections=_CONNECTIONS,
            # Stores other than AWS's often lack its newer checksums, and want MD5.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        region = given.region or s3a.ANY_REGION
        client = self._session.client("s3", region, endpoint_url=given.endpoint, config=config)
        client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        client.meta.events.register("before-sign.s3.PutObject", _send_at_once)
        return client

    @contextlib.contextmanager
    def _reaching(self, path: str, attempts: int = 1) -> Iterator[Any]:
        from boto3.exceptions import S3UploadFailedError
        from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

        place = f"{path or '/'} in the bucket {self._bucket!r}"
        try:
            yield self._client(attempts)
        except (ClientError, S3UploadFailedError) as failure:
            answered: Any = failure if isinstance(failure, ClientError) else failure.__context__
            error = answered.response
            code, status = error["Error"].get("Code"), error["ResponseMetadata"]["HTTPStatusCode"]
            status = 500 if code in _MAY_PASS else 400 if code == "NoSuchBucket" else status
            status = 500 if status in (401, 403) and self._finds_keys_now() else status
            raise http_error(status, f"S3 refused {place}: {failure}") from None
        except (ParamValidationError, ValueError) as error:
            raise PermissionError(f"Cannot ask S3 for {place}: {error}") from None
        except BotoCoreError as error:
            raise OSError(f"Cannot reach {place}: {error}") from None

    def head(self, path: str) -> Info:
        with self._reaching(path) as client:
            head = client.head_object(Bucket=self._bucket, Key=path[1:], **self._reading)
        return Info(False, head["ContentLength"], head["LastModified"].timestamp())

    def objects(
        self, prefix: str, recursive: bool = True, page: int | None = None
    ) -> Iterator[tuple[str, Info]]:
        options = {} if recursive else {"Delimiter": "/"}
        with self._reaching(f"/{prefix}") as client:
            for found in client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, PaginationConfig={"PageSize": page}, **options
            ):
                for item in found.get("Contents", []):
                    yield item["Key"], Info(False, item["Size"], item["LastModified"].timestamp())
                yield from ((item["Prefix"], FOLDER) for item in found.get("CommonPrefixes", []))

    def read(self, path: str, start: int | None = None, count: int = 0) -> bytes:
        options = {} if start is None else {"Range": f"bytes={start}-{start + count - 1}"}
        with self._reaching(path) as client:
            found = client.get_object(Bucket=self._bucket, Key=path[1:], **options, **self._reading)
            return bytes(found["Body"].read())

    def upload(self, source: str, path: str) -> None:
        if os.path.getsize(source) > _ONE_REQUEST_BYTES:
            with self._reaching(path, len(WAITS) + 1) as client:  # Each piece is retried alone.
                client.upload_file(source, self._bucket, path[1:], dict(self._writing))
            return
        with open(source, "rb") as data:
            self.put(path, [data.read()])

    def put(self, path: str, pieces: Sequence[bytes | memoryview]) -> None:
        if sum(map(len, pieces)) > _ONE_REQUEST_BYTES:
            return super().put(path, pieces)
        data = b"".join(pieces)
        with self._reaching(path) as client:
            client.put_object(Bucket=self._bucket, Key=path[1:], Body=data, **self._writing)

    def delete_file(self, path: str) -> None:
        with self._reaching(path) as client:
            client.delete_object(Bucket=self._bucket, Key=path[1:])

    def delete_folder(self, path: str) -> None:
        """Some stores keep a folder that has no marker until it is deleted by name."""
        prefix = prefix_of(path)
        held = {key.removeprefix(prefix) for key, _ in self.objects(prefix)}
        held |= {"", *(f"{folder}/" for folder in folders_above(held))}
        self.delete_files([f"/{prefix}{name}" for name in sorted(held, reverse=True)])

    def delete_files(self, paths: list[str]) -> None:
        keys = [{"Key": path[1:]} for path in paths]
        for start in range(0, len(keys), 1000):
            batch = {"Objects": keys[start : start + 1000], "Quiet": True}
            with self._reaching(paths[start]) as client:
                errors = client.delete_objects(Bucket=self._bucket, Delete=batch).get("Errors")
            if errors:
                status = 403 if errors[0]["Code"] == "AccessDenied" else 500
                raise http_error(
                    status, f"S3 did not delete {errors[0]['Key']}: {errors[0]['Code']}"
                )

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        with self._reaching(path):
            self._finds_keys_now()
            self._region = self._region or self._ask_region()
            options = self._s3a.deltalake_options(self._session, self._region)
            return f"s3://{self._bucket}{path}", options

    def _ask_region(self) -> str:
        """deltalake follows no redirect. Even a refusal names the bucket's region."""
        client = self._client(1)
        try:
            answer = client.head_bucket(Bucket=self._bucket)
        except client.exceptions.ClientError as error:
            if (answer := error.response)["ResponseMetadata"]["HTTPStatusCode"] in (429, 500, 503):
                raise
        named = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return str(named or self._s3a.region or s3a.ANY_REGION)


def _send_at_once(request: Any, **_: Any) -> None:
    """boto3 would ask for leave to send the body, which takes one more round trip."""
    del request.headers["Expect"]


def _add_md5(request: Any, **_: Any) -> None:
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()
