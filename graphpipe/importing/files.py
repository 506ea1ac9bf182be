"""Find the files that an import means, in folders, patterns and archives, and open them."""

import contextlib
import fnmatch
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from graphpipe.errors import InputError, StorageError
from graphpipe.format.layout import has_commit
from graphpipe.storage.location import Location

_CODECS = {"gz": "gzip", "tgz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "xz": "xz"}
_BROKEN = (
    *(OSError, EOFError, pa.ArrowException, zlib.error, lzma.LZMAError),
    *(zipfile.BadZipFile, tarfile.TarError, RuntimeError),  # The last is for a zip's password.
)
_HIDDEN = re.compile(r"(^|/)(\.[^/]|_[^/=]*(/|$))")
_PAPERS = re.compile(
    r"(^|/)(readme|licen[cs]e|meta)(\.(?!.*(csv|tsv|parquet|mtx))[^/]*)?$|\.(md|html?|pdf)$", re.I
)
"""KONECT puts `README.name` and `meta.name` beside a list."""
_BUFFER = 2**18
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _taken_apart(name: str) -> tuple[str, str | None]:
    """Return a name's suffix, and the compression around it."""
    stem, _, suffix = name.lower().rpartition(".")
    if suffix not in _CODECS:
        return suffix, None
    return "tar" if suffix == "tgz" else stem.rpartition(".")[2], _CODECS[suffix]


def _inflated(stream: Any, name: str) -> Any:
    if (codec := _taken_apart(name)[1]) is None:
        return stream
    return lzma.LZMAFile(stream) if codec == "xz" else pa.CompressedInputStream(stream, codec)


@dataclass(frozen=True)
class ListFile:
    """A file, or a member of an archive."""

    file: Location
    member: str | None = None
    keys: dict[str, str] = field(default_factory=dict)
    """The columns that the folders above it give, as in `day=3/`."""

    def __str__(self) -> str:
        return f"{self.member} in {self.file}" if self.member else str(self.file)

    @property
    def name(self) -> str:
        return self.member or self.file.name

    @property
    def suffix(self) -> str:
        return _taken_apart(self.name)[0]

    @property
    def is_packed(self) -> bool:
        return bool(self.member or _taken_apart(self.file.name)[1])

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield its bytes as a stream. A fault that shows while they are read is the user's."""
        try:
            with self.file.stream() as packed:
                stream = _inflated(packed, self.file.name)
                yield _inflated(self._unpacked(stream), self.member) if self.member else stream
        except StorageError:
            raise
        except UnicodeError as error:
            raise InputError(f"Cannot read {self}: {error}. Check --encoding.") from None
        except _BROKEN as error:
            raise InputError(f"Cannot read {self}: {error}") from None

    def _unpacked(self, stream: Any) -> Any:
        if _taken_apart(self.file.name)[0] == "zip":
            return zipfile.ZipFile(stream).open(self.member or "")
        archive = tarfile.TarFile.open(fileobj=stream, mode="r|", bufsize=_BUFFER)
        member = archive.extractfile(next(entry for entry in archive if entry.name == self.member))
        return pa.PythonFile(member, "r")

    def members(self) -> dict[str, int]:
        with self.opened() as stream:
            if self.suffix == "zip":
                return {
                    entry.filename: entry.file_size for entry in zipfile.ZipFile(stream).infolist()
                }
            archive = tarfile.TarFile.open(fileobj=stream, mode="r|", bufsize=_BUFFER)
            return {entry.name: entry.size for entry in archive if entry.isfile()}


def find_files(file: Location, member: str | None) -> list[ListFile]:
    """Leave out empty files, and those that Spark hides or that only describe the data."""
    if file.size() is not None:
        found = [ListFile(file)]
    else:
        places = _matching(file)
        found = [listed for place in places for listed in _within(place)]
        if not places:
            raise InputError(f"{file} does not exist.")
        if not found:
            raise InputError(f"{file} holds no file with data.")
    if member and not any(listed.suffix in ("zip", "tar") for listed in found):
        raise InputError(f"{file} is no .zip or .tar archive. Leave out --member.")
    keys = dict.fromkeys((key for listed in found for key in listed.keys), "")
    return [replace(entry, keys=keys | entry.keys) for s in found for entry in _lists_of(s, member)]


def _is_data(path: str, size: int) -> bool:
    return size > 0 and not (_HIDDEN.search(path.removeprefix("./")) or _PAPERS.search(path))


def _matching(pattern: Location) -> list[Location]:
    if not re.search(r"[*?\[]", pattern.path) or pattern.exists():
        return [pattern] * pattern.exists()
    return [
        folder / name
        for folder in _matching(Location.parse(str(pattern.parent)))  # A bucket has no `/`.
        for name in fnmatch.filter(folder.names(), pattern.name)
        if not _HIDDEN.search(name)
    ]


def _within(place: Location) -> Iterator[ListFile]:
    if (size := place.size()) is not None:
        yield from [ListFile(place)] * _is_data(place.name, size)
        return
    files = place.files()
    if has_commit(place) or any("/_delta_log/" in path for path in files):
        raise InputError(f"{place} is or holds a Delta table. Give that to the job as it is.")
    for path, size in sorted(files.items()):
        if _is_data(path, size):
            pairs = re.findall(r"([^/=]+)=([^/]*)/", path)
            keys = {unquote(k): unquote(v).replace(_HIVE_NULL, "") for k, v in pairs}
            yield ListFile(place / path, keys=keys)


def _lists_of(listed: ListFile, wanted: str | None) -> list[ListFile]:
    if listed.suffix not in ("zip", "tar"):
        return [listed]
    sizes = listed.members()
    chosen = lists = sorted(name for name, size in sizes.items() if _is_data(name, size))
    if wanted:
        matches = [*fnmatch.filter(lists, wanted), *fnmatch.filter(lists, f"*/{wanted}")]
        chosen = [wanted] if sizes.get(wanted) else sorted(set(matches))
    if not chosen or (len(chosen) > 1 and not wanted):
        names = ", ".join(lists[:20]) + ", ..." * (len(lists) > 20) or "no list"
        raise InputError(f"{listed} holds {names}. Choose with --member: a name, or a pattern.")
    return [replace(listed, member=name) for name in chosen]
