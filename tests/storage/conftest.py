import contextlib
import os
import uuid

import pytest

from graphpipe.storage import access
from graphpipe.storage.location import Location
from tests.storage.emulators import STORES


@pytest.fixture(scope="package")
def emulator(tmp_path_factory):
    """Give a function that starts a store by its name, once."""
    running = {}
    with contextlib.ExitStack() as stack:

        def start(name):
            if name not in running:
                running[name] = stack.enter_context(STORES[name](tmp_path_factory.mktemp(name)))
            return running[name]

        yield start


@pytest.fixture(autouse=True)
def no_other_store(monkeypatch, tmp_path):
    """Let no client take this machine's keys, or look for any."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "HADOOP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
        monkeypatch.setenv(name, "127.0.0.1:1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    access.adopt({})
    yield
    access.adopt({})


@pytest.fixture
def reach(emulator, monkeypatch):
    """Give a function that returns a new folder in a store."""

    def folder(name):
        for variable, value in emulator(name).variables.items():
            monkeypatch.setenv(variable, value)
        return Location.parse(emulator(name).uri) / uuid.uuid4().hex

    return folder
