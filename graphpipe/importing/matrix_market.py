"""Read a sparse Matrix Market file as a graph: an entry is an edge from its row to its column."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.errors import InputError
from graphpipe.importing.columns import Naming
from graphpipe.importing.files import ListFile
from graphpipe.importing.layout import Layout
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.records import Dialect, decoded
from graphpipe.importing.table import Rows
from graphpipe.importing.text import Text

_TOP = re.compile(
    r"%%?MatrixMarket\s+matrix\s+coordinate\s+(?:pattern|real|integer)\s+"
    r"(general|symmetric|skew-symmetric)\s*?\n((?:%.*\n|[ \t]*\n)*)(.*)\n?\s*(.*)",
    re.I,
)
_SIZE = re.compile(r"^%*[ \t]*(\d+)[ \t]+(\d+)[ \t]+(\d+)[ \t]*$", re.M)
_IDS = 2**20


def read_matrix(files: list[ListFile], options: ImportOptions) -> Rows:
    file, kind = files[0], pa.string() if options.ids == "string" else pa.int64()
    if len(files) > 1:
        raise InputError(f"{options.file} has {len(files):,} matrices. Import one at a time.")
    top = _TOP.match(next(decoded(file, options.encoding), "").lstrip())
    if not top or not _SIZE.search(top[2] + top[3]):
        raise InputError(
            f"{file} is no Matrix Market file of the kind coordinate, with its size and pattern, "
            "real or integer entries. To read its lines as edges, pass --format text --comment %."
        )
    symmetry, skip = top[1].lower(), top.string.count("\n", 0, top.start(3))
    # Network Repository makes the size a comment, in which the entries sometimes come first.
    said = [tuple(map(int, size)) for size in _SIZE.findall(top[2])[-1:]]
    readings = [(skip, top[3], size) for s in said for size in (s, (*s[1:], s[0]))]
    if line := _SIZE.match(top[3]):
        readings.insert(0, (skip + 1, top[4], tuple(map(int, line.groups()))))
    faults = []
    for skip, entry, size in readings:
        try:
            edges = _entries(file, skip, len(entry.split()) == 3, size, symmetry, options)
            break
        except InputError as error:
            faults.append(error)
    else:
        raise faults[0]
    if options.vertices:
        stop = max(size[:2]) + 1
        ranges = (np.arange(at, min(at + _IDS, stop)) for at in range(1, stop, _IDS))
        every = (pa.record_batch([pa.array(ids).cast(kind)], ["id"]) for ids in ranges)
        return Rows(pa.schema({"id": kind}), lambda: every, ["The ids are the rows and columns."])

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in edges.batches():
            src, dst, weights = batch[0].cast(kind), batch[1].cast(kind), batch.columns[2:]
            yield pa.record_batch([src, dst, *weights], batch.schema.names)
            if symmetry != "general":
                weights = weights if symmetry == "symmetric" else list(map(pc.negate, weights))
                mirrored = pa.record_batch([dst, src, *weights], batch.schema.names)
                yield mirrored.filter(pc.not_equal(src, dst))

    if symmetry != "general":
        edges.notes.append(f"The matrix is {symmetry}: its pairs are stored both ways.")
    if size[0] != size[1]:
        edges.notes.append("The matrix is not square: give src and dst separate node types.")
    return Rows(
        pa.schema([("src", kind), ("dst", kind), *list(edges.schema)[2:]]), batches, edges.notes
    )


def _entries(
    file: ListFile,
    skip: int,
    weighted: bool,
    size: tuple[int, ...],
    symmetry: str,
    options: ImportOptions,
) -> Rows:
    note = "The source is an entry's row and the target its column, as in any matrix."
    naming = Naming(["src", "dst", *["weight"] * weighted], [], [note])
    layout = Layout(file, Dialect(" ", "%", options.encoding), naming, skip, None)
    strict = options.model_copy(update={"ids": "integer", "comment": "%"})
    edges, counts = Text([layout], strict).read(pa.schema([])), np.zeros(4, int)
    if weighted and edges.schema.types[2] not in (pa.int64(), pa.float64()):
        raise InputError(f"{file} has an entry whose value is no number.")
    for batch in edges.batches():
        src, dst = batch[0].to_numpy(), batch[1].to_numpy()
        outside = (np.minimum(src, dst) < 1) | (src > size[0]) | (dst > size[1])
        counts += [len(src), outside.sum(), (src < dst).sum(), (src > dst).sum()]
    if counts[0] != size[2] or counts[1]:
        raise InputError(
            f"{file} declares {size[2]:,} entries in {size[0]:,} rows and {size[1]:,} columns, "
            f"but has {counts[0]:,}, of which {counts[1]:,} lie outside."
        )
    if symmetry != "general" and counts[2:].all():
        raise InputError(f"{file} is {symmetry}, but has entries in both triangles.")
    return edges
