"""Google Cloud Storage, with Google's application default credentials."""

import contextlib
import json
import shutil
from collections.abc import Mapping
from datetime import timedelta
from typing import ClassVar

from pyarrow import fs

from graphpipe.storage.backends.arrow import ArrowStore
from graphpipe.storage.backends.base import FOLDER, PIECE_BYTES, Info, RemoteStore

_ENDPOINT = "fs.gs.storage.root.url"
_PATIENCE = timedelta(seconds=5)
"""Of each call. Google's client would go on for 15 minutes."""


class Gcs(ArrowStore, RemoteStore):
    kind = "gcs"
    schemes: ClassVar = {"gs": "gs", "gcs": "gs"}
    options = r"fs\.gs\.(storage\.root|auth\.type)"
    variables: ClassVar = {_ENDPOINT: ("STORAGE_EMULATOR_HOST",)}

    @classmethod
    def spark_client(cls, hadoop: str) -> str:
        return "the shaded jar of Google's gcs-connector to spark.jars"

    def __init__(self, root: str, settings: Mapping[str, str]) -> None:
        self._endpoint = settings.get(_ENDPOINT, "").rstrip("/")
        scheme, _, host = self._endpoint.rpartition("://")
        self._anonymous = scheme == "http" or settings.get("fs.gs.auth.type") == "UNAUTHENTICATED"
        filesystem = fs.GcsFileSystem(
            anonymous=self._anonymous,
            scheme=scheme or None,
            endpoint_override=host or None,
            retry_time_limit=_PATIENCE,
        )
        super().__init__(filesystem, root.partition("://")[2])

    def listing(self, path: str, recursive: bool) -> dict[str, Info]:
        """Arrow leaves out a folder that has no marker object, so those come from their files."""
        found = super().listing(path, recursive=True)
        if recursive:
            return found
        return {name.split("/")[0]: FOLDER if "/" in name else info for name, info in found.items()}

    def upload(self, source: str, path: str) -> None:
        """Arrow commits what it has of an upload that is cut short, so that goes to a draft."""
        with self.draft_of(path) as draft, open(source, "rb") as data:
            with self._filesystem.open_output_stream(self._bucket + draft, None) as stream:
                shutil.copyfileobj(data, stream, PIECE_BYTES)
            self._filesystem.copy_file(self._bucket + draft, self._bucket + path)
        with contextlib.suppress(OSError):
            self.delete_file(draft)

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        options = (
            {"google_base_url": self._endpoint, "allow_http": "true"} if self._endpoint else {}
        )
        if self._anonymous:  # Only such a key keeps a write from asking the machine for a token.
            key = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
            options["google_service_account_key"] = json.dumps(key | {"disable_oauth": True})
        return f"gs://{self._bucket}{path}", options
