"""Tell URIs from paths, and keep credentials out of them: they reach manifests and logs."""

import re
from urllib.parse import unquote

from graphpipe.errors import InputError

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?(.*)", re.S)
_WITH_BUCKET = {"s3", "s3a", "s3n", "gs", "gcs", "abfs", "abfss", "wasb", "wasbs"}
_STORES = {*_WITH_BUCKET, "file", "dbfs", "hdfs", "viewfs"}
_SECRET = re.compile(r"://[^/@]*:[^@]*@|://[^?]*\?.*(key|secret|token|sig)\w*=", re.I)


def without_credentials(text: str) -> str:
    if _SECRET.search(text):
        raise InputError(
            "Take the credentials out of the URI. Give them in Spark's settings, or in the store's "
            "own variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return text


def split_uri(text: str) -> tuple[str, str]:
    """Return `scheme://authority`, or nothing for a local path, and the path."""
    if not (match := _URI.fullmatch(without_credentials(text))):
        return "", text
    scheme, authority, path = match[1].lower(), match[2], match[3]
    relative = authority is None and not path.startswith("/")
    if relative and scheme not in _STORES:
        return "", text  # A name with a colon in it, such as `cut:32`.
    if scheme == "file" and authority in (None, "", "localhost"):
        return "", unquote(path)
    if scheme == "dbfs" and not authority and path.startswith("/Volumes/"):
        return "", path
    if scheme == "file":
        raise InputError(f"{text} names the host {authority!r}. Write file:///path, or a path.")
    if relative or (scheme in _WITH_BUCKET and not authority):
        raise InputError(
            f"{text} is not a whole URI. Write {scheme}://{path.lstrip('/')}, or for a local "
            f"folder of that name ./{text}"
        )
    return f"{scheme}://{authority or ''}", path
