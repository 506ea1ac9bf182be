"""Our S3 client takes the identity, region and encryption that Spark's settings give."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from botocore.credentials import Credentials, InstanceMetadataProvider

from graphpipe import InputError
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.storage import access
from graphpipe.storage.backends import s3a
from graphpipe.storage.backends.s3a import S3a
from graphpipe.storage.delta_tables import log_of
from graphpipe.storage.location import Location
from tests.runs import settings

ROLE = """<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>role-{}</AccessKeyId>
<SecretAccessKey>s</SecretAccessKey><SessionToken>role-token</SessionToken>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


class Recorder(BaseHTTPRequestHandler):
    """Takes any object, and grants any role."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.headers, parse_qs(body.decode())))
        data = ROLE.format(len(self.server.requests)).encode() * (self.command == "POST")
        self.send_response_only(200)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = answer


@pytest.fixture
def written():
    """Give a function that writes a file under some settings, and returns the requests so far."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def write(given):
            usual = {"endpoint": url, "assumed.role.sts.endpoint": url}
            usual |= {"access.key": "spark-key", "secret.key": "s"}
            access.adopt({f"fs.s3a.{key}": value for key, value in (usual | given).items()})
            Location.parse("s3://my.lake/a").write_text("")
            return server.requests

        yield write
        server.shutdown()


@pytest.mark.parametrize(
    ("endpoint", "region"),
    [
        ("s3.eu-west-1.amazonaws.com", "eu-west-1"),
        ("https://s3-ap-southeast-2.amazonaws.com", "ap-southeast-2"),
        ("s3-fips.dualstack.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("bucket.vpce-0a1b-x9.s3.ca-central-1.vpce.amazonaws.com", "ca-central-1"),
        ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("s3.amazonaws.com", None),
        ("minio.example:9000", None),
    ],
)
def test_the_region_comes_from_an_aws_endpoint(endpoint, region):
    assert S3a({"fs.s3a.endpoint": endpoint}, "lake").region == region


def test_a_buckets_own_keys_and_region_win(written, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-key")
    given = {"bucket.my.lake.access.key": "own-key", "bucket.my.lake.endpoint.region": "eu-north-1"}
    ((headers, _),) = written(given | {"endpoint.region": "us-west-2", "bucket.b.access.key": "b"})
    assert "Credential=own-key/" in headers["Authorization"]
    assert "/eu-north-1/s3/" in headers["Authorization"]
    assert "X-Amz-Security-Token" not in headers


def test_a_role_is_assumed_and_later_assumed_again(written, monkeypatch):
    monkeypatch.setattr(s3a, "_ROLE_SECONDS", 0)
    given = {
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider",
        "assumed.role.arn": (arn := "arn:aws:iam::000000000000:role/graphs"),
    }
    written(given)
    (asking, form), (first, _), _, (second, _) = written(given)
    assert ("Credential=spark-key/" in asking["Authorization"], form["RoleArn"]) == (True, [arn])
    assert "Credential=role-1/" in first["Authorization"]
    assert "Credential=role-3/" in second["Authorization"]
    assert first["X-Amz-Security-Token"] == "role-token"


def test_keys_that_sparks_provider_would_not_use_are_not_used(written, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "k")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    provider = "org.apache.hadoop.fs.s3a.auth.IAMInstanceCredentialsProvider"
    assert "Authorization" not in written({"aws.credentials.provider": provider})[0][0]


@pytest.mark.parametrize(
    "names",
    [
        ("encryption.algorithm", "encryption.key"),
        ("server-side-encryption-algorithm", "server-side-encryption.key"),
    ],
)
def test_writes_are_encrypted_with_sparks_kms_key(written, names):
    ((headers, _),) = written(dict(zip(names, ["SSE-KMS", "alias/graphs"], strict=True)))
    assert headers["x-amz-server-side-encryption"] == "aws:kms"
    assert headers["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/graphs"


def test_a_customers_key_goes_with_reads_too(written):
    key = base64.b64encode(bytes(32)).decode()
    requests = written({"encryption.algorithm": "SSE-C", "encryption.key": key})
    Location.parse("s3://my.lake/a").read_text()
    assert [h["x-amz-server-side-encryption-customer-key"] for h, _ in requests] == [key, key]


def test_encryption_that_we_cannot_match_is_refused(written):
    with pytest.raises(InputError, match="CSE-KMS"):
        written({"encryption.algorithm": "CSE-KMS"})


@pytest.mark.short
def test_a_sessions_settings_are_taken_up(spark):
    given = {"fs.s3a.bucket.b.encryption.key": "k", "fs.azure.account.key.a.dfs.example": "k"}
    with settings(spark, given | {"fs.s3a.threads.max": "9"}), borrowed(spark):
        assert access.current().items() >= given.items()
        assert "fs.s3a.threads.max" not in engine_of(spark).store_settings()


class Bucket(Recorder):
    """Is in Stockholm, and refuses what is not signed."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response_only(200 if "Authorization" in self.headers else 403)
        self.send_header("x-amz-bucket-region", "eu-north-1")
        self.send_header("Content-Length", 0)
        self.end_headers()

    do_HEAD = do_PUT = answer


@pytest.fixture
def bucket():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        access.adopt({s3a.ENDPOINT: f"http://127.0.0.1:{server.server_port}"})
        yield Location.parse("s3://lake/table")
        server.shutdown()


@pytest.mark.parametrize("region", ["", "us-west-2"])
def test_deltalake_is_told_the_buckets_own_region(bucket, monkeypatch, region):
    monkeypatch.setenv("AWS_REGION", region) if region else None
    with log_of(bucket) as (_, options):
        assert options["aws_region"] == "eu-north-1"


def test_a_failed_look_up_of_credentials_is_made_again(bucket, monkeypatch):
    found = [None]
    monkeypatch.setattr(InstanceMetadataProvider, "load", lambda _: found[-1])
    with pytest.raises(PermissionError, match="S3 refused"):
        bucket.write_text("")
    found.append(Credentials("k", "s"))
    bucket.write_text("")
    with log_of(bucket) as (_, options):
        assert options["aws_access_key_id"] == "k"
