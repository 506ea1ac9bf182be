"""Azure's blobs, with or without a hierarchical namespace.

Arrow's client would not do: it empties a blob before it writes it, and takes few credentials.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

from graphpipe.errors import InputError
from graphpipe.storage.backends.base import FOLDER, Info, ObjectStore, http_error, prefix_of

_KEY, _SAS = "fs.azure.account.key", "fs.azure.sas.fixed.token"
_ENDPOINT = "fs.azure.abfs.endpoint"
"""An emulator's `host:port`. From the environment, the whole URL of the account's blobs."""
_OAUTH = "fs.azure.account.oauth2.client"
_SIGNATURE = re.compile(r"sig=[^&\s]*")
_DELETES = 16
"""At a time."""


class Azure(ObjectStore):
    kind = "azure"
    schemes: ClassVar = {scheme: scheme for scheme in ("abfs", "abfss", "wasb", "wasbs")}
    imports = ("azure.identity", "azure.storage.blob")
    jars = "org.apache.hadoop:hadoop-azure:{hadoop}"
    options = r"fs\.azure\.(account\.(key|auth\.type|oauth2)|sas\.fixed|abfs\.endpoint)"
    variables: ClassVar = {
        _KEY: ("AZURE_STORAGE_ACCOUNT_KEY",),
        _SAS: ("AZURE_STORAGE_SAS_TOKEN",),
        _ENDPOINT: ("AZURE_STORAGE_ENDPOINT",),
    }

    def __init__(self, root: str, settings: Mapping[str, str]) -> None:
        from azure.storage.blob import ContainerClient

        self._container, _, host = root.partition("://")[2].partition("@")
        if "." not in host:
            raise InputError(
                f"{root} names no account. Write abfss://container@account.dfs.core.windows.net."
            )
        self._root, self._account = root, host.partition(".")[0]
        self._url = settings.get(_ENDPOINT) or f"https://{host.replace('.dfs.', '.blob.')}"
        if "://" not in self._url:
            self._url = f"http{'s' * root.startswith('abfss')}://{self._url}/{self._account}"
        credential, self._secrets = self._credential(host, settings)
        self._blobs = ContainerClient(
            self._url, self._container, credential, retry_total=2, initial_backoff=0,
            increment_base=1, random_jitter_range=1,
        )  # fmt: skip

    def _credential(self, host: str, settings: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
        """Return it for Azure's client, and for deltalake. An account's own setting wins."""
        from azure.identity import ClientSecretCredential, DefaultAzureCredential

        def setting(key: str) -> str:
            return settings.get(f"{key}.{host}") or settings.get(key, "")

        kind, client = setting("fs.azure.account.auth.type"), setting(f"{_OAUTH}.id")
        tenant = re.fullmatch(r"https://([^/]+)/([^/]+)/oauth2/.*", setting(f"{_OAUTH}.endpoint"))
        if kind == "OAuth" and tenant and (secret := setting(f"{_OAUTH}.secret")):
            options = {"tenant_id": tenant[2], "client_id": client, "client_secret": secret}
            return ClientSecretCredential(tenant[2], client, secret, authority=tenant[1]), options
        if kind in ("", "SharedKey") and (key := setting(_KEY)):
            return {"account_name": self._account, "account_key": key}, {"account_key": key}
        if kind != "OAuth" and (token := setting(_SAS).lstrip("?")):
            return token, {"sas_token": token}
        chosen = {"managed_identity_client_id": client} if client else {}
        return DefaultAzureCredential(**chosen), {"client_id": client} if client else {}

    @contextlib.contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        from azure.core.exceptions import AzureError, ClientAuthenticationError

        try:
            yield
        except AzureError as error:
            text = f"{self._root}{path}: {_SIGNATURE.sub('', str(error).splitlines()[0])}"
            no_container = getattr(error, "error_code", None) == "ContainerNotFound"
            if no_container or isinstance(error, ClientAuthenticationError):
                raise PermissionError(text) from None
            raise http_error(getattr(error, "status_code", None), text) from None

    def head(self, path: str) -> Info:
        with self._reaching(path):
            return _info(self._blobs.get_blob_client(path[1:]).get_blob_properties())

    def objects(
        self, prefix: str, recursive: bool = True, page: int | None = None
    ) -> Iterator[tuple[str, Info]]:
        walk = self._blobs.list_blobs if recursive else self._blobs.walk_blobs
        with self._reaching(f"/{prefix}"):
            for blob in walk(prefix, ["metadata"], results_per_page=page):
                yield blob.name, _info(blob)

    def read(self, path: str, start: int | None = None, count: int = 0) -> bytes:
        with self._reaching(path):
            return self._blobs.download_blob(path[1:], start, count or None).readall()

    def upload(self, source: str, path: str) -> None:
        with self._reaching(path), open(source, "rb") as data:
            self._blobs.upload_blob(path[1:], data, overwrite=True)

    def delete_file(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._reaching(path):
            self._blobs.delete_blob(path[1:])

    def delete_folder(self, path: str) -> None:
        """A folder may be a blob too, which can go only once it is empty."""
        found = {f"/{key}": info.is_folder for key, info in self.objects(prefix_of(path))}
        folders = {path, *filter(found.get, found)}
        with ThreadPoolExecutor(_DELETES) as pool:
            list(pool.map(self.delete_file, found.keys() - folders))
        for folder in sorted(folders, reverse=True):
            self.delete_file(folder)

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        options = self._secrets | {"account_name": self._account, "endpoint": self._url}
        options = {f"azure_storage_{name}": value for name, value in options.items()}
        plain = {"allow_http": "true"} if self._url.startswith("http:") else {}
        return f"az://{self._container}{path}", options | plain


def _info(blob: Any) -> Info:
    if blob.name.endswith("/") or (blob.metadata or {}).get("hdi_isfolder") == "true":
        return FOLDER
    return Info(False, blob.size, blob.last_modified.timestamp())
