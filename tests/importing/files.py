"""Pack files, and read them as an import does."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa

from graphpipe.importing.importer import read_list
from graphpipe.importing.options import ImportOptions


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


PACKERS = {
    "": lambda name, data: data,
    ".gz": lambda name, data: gzip.compress(data, mtime=0),
    ".bz2": lambda name, data: bz2.compress(data),
    ".xz": lambda name, data: lzma.compress(data),
    ".zst": lambda name, data: pa.compress(data, "zstd", asbytes=True),
    ".zip": lambda name, data: zipped(
        {f"g/{name}": data, f"__MACOSX/._{name}": b"\0", "README": b"a"}
    ),
    ".tar.bz2": lambda name, data: bz2.compress(tarred({"./meta.g": b"a", f"./{name}": data})),
}


def read_text(path, **options):
    """Return the table, and what the user is told."""
    given = ImportOptions(file=str(path), table="unused", **options)
    rows = read_list(given, pa.schema([]))
    return pa.Table.from_batches(rows.batches(), rows.schema), "\n".join(rows.notes)
