"""Write a part's files in pieces, recording each one's size and checksum."""

import contextlib
import hashlib
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.format.arrays import TypePaths
from graphpipe.format.attributes import Attributes
from graphpipe.format.manifest import FileRecords
from graphpipe.storage.location import Location

_ROW_GROUP = 500_000


class _Summed(io.RawIOBase):
    def __init__(self, stream: pa.NativeFile) -> None:
        self.stream, self.digest, self.size = stream, hashlib.sha256(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        written = int(self.stream.write(data))
        self.size += written
        return written


class PartWriter:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.records: FileRecords = {}

    @contextlib.contextmanager
    def _create(self, name: str) -> Iterator[_Summed]:
        with (self._folder / name).create() as stream:
            summed = _Summed(stream)
            yield summed
        self.records[name] = {"size": summed.size, "sha256": summed.digest.hexdigest()}

    @contextlib.contextmanager
    def array(
        self,
        name: str,
        dtype: npt.DTypeLike = np.int64,
        length: int | None = None,
        row_shape: tuple[int, ...] = (),
    ) -> Iterator[Callable[[np.ndarray], None]]:
        """Yield a function that appends rows to a `.npy` file.

        The header holds the length, so without one the rows wait in a local scratch file.
        """
        rows = 0

        def append(piece: np.ndarray) -> None:
            nonlocal rows
            rows += len(piece)
            sink.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)

        def write_header(count: int) -> None:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *row_shape)})

        with self._create(name) as file:
            sink: Any = file
            if length is None:
                with tempfile.TemporaryFile() as sink:
                    yield append
                    write_header(rows)
                    sink.seek(0)
                    shutil.copyfileobj(sink, file)
            else:
                write_header(int(length))
                yield append
                if rows != length:
                    raise RuntimeError(f"{self._folder / name} got {rows} rows, not {length}")

    @contextlib.contextmanager
    def attributes(
        self, paths: TypePaths, attributes: Attributes, length: int
    ) -> Iterator[Callable[[dict[str, np.ndarray], int], None]]:
        """Yield a function that takes the attribute columns of some rows, and how many."""
        first = 0

        def append(columns: dict[str, np.ndarray], count: int) -> None:
            nonlocal first
            if count:
                for column, write in arrays.items():
                    write(columns[column])
                codes = attributes.split_codes(columns) if splits else None
                for code, write in enumerate(splits):
                    write(first + np.flatnonzero(codes == code))
                first += count

        with contextlib.ExitStack() as stack:
            enter = stack.enter_context
            arrays = {
                v.column: enter(self.array(v.path(paths), v.dtype, length, v.shape))
                for v in attributes.values
            }
            splits = [enter(self.array(paths.split(n))) for n in attributes.splits]
            yield append

    @contextlib.contextmanager
    def ids(self, name: str, kind: pa.DataType) -> Iterator[Callable[[pa.Array], None]]:
        """Yield a function that appends ids. The bytes do not depend on how they are batched."""
        waiting = pa.chunked_array([], kind)

        def flush(count: int) -> None:
            nonlocal waiting
            writer.write_table(pa.table({"id": waiting[:count].combine_chunks()}))
            waiting = waiting[count:]

        def append(piece: pa.Array) -> None:
            nonlocal waiting
            waiting = pa.chunked_array([*waiting.chunks, piece.cast(kind)], kind)
            while len(waiting) > _ROW_GROUP:
                flush(_ROW_GROUP)

        schema = pa.schema({"id": kind})
        with (
            self._create(name) as file,
            pq.ParquetWriter(file, schema, use_dictionary=False) as writer,
        ):
            yield append
            flush(len(waiting))
