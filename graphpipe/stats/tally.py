"""Count ids as packed arrays, which is several times faster than grouping Spark's rows.

A *chunk* is a row group of a staged Parquet file. It mails each of its distinct ids once, with
a count, to the *bucket* that the id hashes to, so a hub's bucket is no busier than another.
Both sides remember what they sent, and can later pass a value per vertex back the same way.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphpipe.attributes import SPLIT, TRAIN
from graphpipe.blocks import parquet
from graphpipe.blocks.arrays import group, offsets_of, sum_by
from graphpipe.blocks.compiled import hashed, kernel, mix
from graphpipe.blocks.datasets import FileDataset
from graphpipe.blocks.runners import Runner
from graphpipe.errors import GraphpipeError
from graphpipe.limits import MAX_BLOCK_ROWS, require_at_most
from graphpipe.ownership import clear_data
from graphpipe.storage import Location

SLOT = "slot"
"""A vertex's bucket, above its position there."""
SLOT_BITS = 32
NOT_LOOPS, TRAINING = "not loops", "training"
_ID_BYTES = 8

Chunk = tuple[Location, int]
"""A file, and one of its row groups."""


@dataclass(frozen=True)
class End:
    """A column of ids whose occurrences make one count of every vertex."""

    frame: Location
    rows: int
    column: str
    counted: str | None = None
    """Which rows count: `NOT_LOOPS`, `TRAINING`, or by default all."""

    def counts(self, file: pq.ParquetFile, row_group: int) -> np.ndarray | slice:
        if self.counted is None:
            return slice(None)
        names = ["src", "dst"] if self.counted == NOT_LOOPS else [SPLIT]
        columns = file.read_row_group(row_group, names, use_threads=False).columns
        marks = pc.not_equal(*columns) if self.counted == NOT_LOOPS else pc.equal(*columns, TRAIN)
        return np.asarray(marks.fill_null(False))


@dataclass(frozen=True)
class Tally:
    """The way from one node type's vertices back to the rows that named them."""

    ends: dict[str, End]
    chunks: list[tuple[str, Chunk]]
    """Each with the name of its end. Ends in one frame have the same chunks, in one order."""
    asked: FileDataset
    """Per chunk: the `home` bucket of each distinct id, and each row's `code` among those."""
    heard: FileDataset
    """Per bucket: the position, or `code`, of each id in its mail, and the letters' `bounds`."""

    @property
    def buckets(self) -> int:
        return self.heard.writers

    def chunks_of(self, end: str) -> list[int]:
        return [number for number, (name, _) in enumerate(self.chunks) if name == end]

    def answer(self, bucket: int, values: np.ndarray, answers: FileDataset) -> None:
        """Send a value of each of a bucket's vertices to the chunks that named it."""
        heard = self.heard.load(bucket)
        answers.send_grouped(bucket, heard["bounds"], value=values.take(heard["code"]))

    def values(self, chunk: int, answers: FileDataset) -> np.ndarray:
        """Return the answer for each of a chunk's rows."""
        asked = self.asked.load(chunk)
        return answers.replies(chunk, asked["home"])["value"].take(asked["code"])


def tally(
    runner: Runner, ends: dict[str, End], bucket_ids: int, out: Location, scratch: Location
) -> Tally:
    """Write Parquet files to `out` with each distinct `id`, its `slot`, and a count per end."""
    files = [
        (name, end.frame / file)
        for name, end in ends.items()
        for file in end.frame.names()
        if file.endswith(".parquet")
    ]
    found = runner.run(_inspect, len(files), files, ends)
    chunks = [
        (name, (file, row_group))
        for (name, file), (row_groups, _, _) in zip(files, found, strict=True)
        for row_group in range(len(row_groups))
    ]
    for name, end in ends.items():
        if sum(sum(f[0]) for (n, _), f in zip(files, found, strict=True) if n == name) != end.rows:
            raise GraphpipeError(f"{end.frame} has lost a file. Delete it, and run the job again.")
    buckets = 1 + sum(size for _, size, _ in found) // (bucket_ids * _ID_BYTES)
    buckets += buckets % 2 * (buckets > 1)
    for folder in (out, scratch):
        clear_data(folder)
    mail, asked = (FileDataset(scratch / n, range(len(chunks))) for n in ("mail", "asked"))
    result = Tally(ends, chunks, asked, FileDataset(scratch / "heard", range(buckets)))
    runner.run(_send, len(chunks), result, mail)
    runner.run(_count, buckets, result, mail, found[0][2], out)
    mail.drop()
    return result


def _inspect(
    number: int, files: list[tuple[str, Location]], ends: dict[str, End]
) -> tuple[list[int], int, pa.DataType]:
    """Return the rows of each of a file's row groups, and the bytes and type of its ids."""
    name, location = files[number]
    with parquet.opened(location) as file:
        column = [path[0] for path in file.reader.column_paths].index(ends[name].column)
    groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
    size = sum(
        max(g.column(column).total_uncompressed_size, g.num_rows * _ID_BYTES) for g in groups
    )
    is_text = pa.types.is_string(file.schema_arrow.field(ends[name].column).type)
    return [g.num_rows for g in groups], size, pa.large_string() if is_text else pa.int64()


def _factorize(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct ids in their order of appearance, and where each id stands there."""
    require_at_most(len(ids), MAX_BLOCK_ROWS, "rows in one block")
    encoded = ids.combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _send(chunk: int, job: Tally, mail: FileDataset) -> None:
    name, (location, row_group) = job.chunks[chunk]
    end = job.ends[name]
    with parquet.opened(location) as file:
        ids = file.read_row_group(row_group, [end.column], use_threads=False)[0]
        counted = end.counts(file, row_group)
    ids, codes = _factorize(ids if ids.type == pa.int64() else ids.cast(pa.large_string()))
    counts = np.bincount(codes[counted], minlength=len(ids)).astype(np.int32)
    home = _hashes(ids) % job.buckets
    order, bounds = group(home, job.buckets)
    job.asked.save(chunk, home=home.astype(np.min_scalar_type(job.buckets)), code=codes)
    mail.send_batch(chunk, bounds, pa.record_batch({"id": ids.take(order), "count": counts[order]}))


def _count(bucket: int, job: Tally, mail: FileDataset, id_type: pa.DataType, out: Location) -> None:
    letters = [mail.batch(chunk, bucket) for chunk in range(mail.writers)]
    ids, codes = _factorize(pa.chunked_array([letter["id"] for letter in letters], id_type))
    bounds = offsets_of([len(letter) for letter in letters])
    counts = pa.chunked_array([letter["count"] for letter in letters], pa.int32()).to_numpy()
    columns = {"id": ids, SLOT: np.arange(len(ids)) | bucket << SLOT_BITS}
    for name in job.ends:
        own = job.chunks_of(name)
        rows = slice(bounds[own[0]], bounds[own[-1] + 1]) if own else slice(0)
        columns[name] = sum_by(codes[rows], counts[rows], len(ids))
    job.heard.save(bucket, code=codes, bounds=bounds)
    parquet.write(out / f"{bucket}.parquet", pa.table(columns))


def _hashes(ids: pa.Array) -> np.ndarray:
    if ids.type == pa.int64():
        return hashed(ids.to_numpy(), 0)
    _, offsets, text = ids.buffers()
    return _hash_texts(
        np.frombuffer(offsets, np.int64, len(ids) + 1), np.frombuffer(text, np.uint8)
    )


@kernel
def _hash_texts(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    result = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(result)):
        state = 0
        for byte in text[offsets[i] : offsets[i + 1]]:
            state = (state ^ byte) * 0x100000001B3 + 1
        result[i] = mix(state, 0)
    return result
