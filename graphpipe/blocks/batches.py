"""A work file of Arrow record batches, each of which is read and checked on its own.

    batch 0 | batch 1 | ... | entry 1 | entry 0

A batch is a whole Arrow stream. Its entry has its start, its end and its checksum. Entries count
from the file's end, so reading one batch takes the same time however many there are.
"""

import io
import struct
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import xxhash

from graphpipe.errors import DamageError
from graphpipe.storage.location import Location

SUFFIX = ".arrow"
_ENTRY = struct.Struct("<3Q")


def damaged(file: Location, fault: str) -> DamageError:
    return DamageError(
        f"{file} {fault} while the job ran. Run the same command again, which rebuilds it."
    )


def _digest(file: Location, number: int) -> xxhash.xxh3_64:
    """The names are summed too, so that no batch passes for another."""
    return xxhash.xxh3_64(f"{file.parent.name}/{file.name}/{number}".encode())


class _Summed(io.RawIOBase):
    def __init__(self, stream: pa.NativeFile, digest: xxhash.xxh3_64) -> None:
        self._stream, self.digest = stream, digest

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        return int(self._stream.write(data))


def write_batches(file: Location, batches: Iterable[pa.RecordBatch]) -> None:
    entries = []
    with file.create(durable=False) as stream:
        for number, batch in enumerate(batches):
            start, sink = stream.tell(), _Summed(stream, _digest(file, number))
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            entries.append(_ENTRY.pack(start, stream.tell(), sink.digest.intdigest()))
        stream.write(b"".join(reversed(entries)))


def read_batch(file: Location, number: int) -> pa.RecordBatch:
    try:
        with file.open() as stream:
            found = _checked(stream, file, number)
    except FileNotFoundError:
        raise damaged(file, "was deleted") from None
    if found is None:
        raise damaged(file, "was changed or cut short")
    return pa.ipc.open_stream(found[0]).read_next_batch()


def is_whole(file: Location) -> bool:
    with file.open() as stream:
        number = 0
        while found := _checked(stream, file, number):
            number += 1
            if found[1] + number * _ENTRY.size == stream.size():
                return True
    return False


def _checked(stream: pa.NativeFile, file: Location, number: int) -> tuple[pa.Buffer, int] | None:
    """Return a batch's bytes and where they end, or None if they are not what was written."""
    if (place := stream.size() - (number + 1) * _ENTRY.size) < 0:
        return None
    start, end, checksum = _ENTRY.unpack(stream.read_at(_ENTRY.size, place))
    if not start < end <= place:
        return None
    stream.seek(start)
    data, digest = stream.read_buffer(end - start), _digest(file, number)
    digest.update(data)
    return (data, end) if digest.intdigest() == checksum else None
