"""Read a sparse Matrix Market file as a graph: an entry is an edge from its row to its column."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.importing.fields import Grammar
from graphpipe.importing.files import Source
from graphpipe.importing.layout import Layout
from graphpipe.importing.lines import Line, head, not_text, shown
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.scanning import read_text
from graphpipe.importing.text import Text

_SIZE = re.compile(r"%*\s*([0-9]+)\s+([0-9]+)\s+([0-9]+)\s*")
_BANNER = re.compile(
    r"%%?MatrixMarket\s+matrix\s+coordinate\s+(pattern|real|integer)\s+"
    r"(general|symmetric|skew-symmetric)\s*",
    re.I,
)


class Size(NamedTuple):
    rows: int
    columns: int
    entries: int


@dataclass(frozen=True)
class Matrix:
    layout: Layout
    sizes: list[Size]
    """What the file may mean. In a comment, the entries sometimes come first."""
    symmetry: str


def has_banner(source: Source, encoding: str) -> bool:
    top = [line for _, line in head(source, encoding)[:1]]
    return any(re.match("%%?MatrixMarket", line, re.I) for line in top)


def matrix_layout(source: Source, encoding: str) -> Matrix:
    lines = [(number, line) for number, line in head(source, encoding) if line.strip()]
    if lines and "\0" in lines[0][1]:
        raise not_text(source, lines[0][0], encoding)
    if not (banner := _BANNER.fullmatch(first := lines[0][1] if lines else "")):
        raise InputError(
            f"{source} starts with {shown(first)}. Give a Matrix Market file of the kind "
            "coordinate, with pattern, real or integer entries, or pass --format text."
        )
    skip, sizes = _sizes(source, lines)
    entries = [line for number, line in lines if number > skip and not line.startswith("%")]
    weighted = len(entries[0].split()) > 2 if entries else banner[1].lower() != "pattern"
    names = ["src", "dst", *["weight"] * weighted]
    notes = ["The source is an entry's row and the target its column, as in any matrix."]
    layout = Layout(source, Grammar(" "), names, [], skip, None, "%", True, notes)
    return Matrix(layout, sizes, banner[2].lower())


def _sizes(source: Source, lines: list[Line]) -> tuple[int, list[Size]]:
    """Also return the number of their line. Network Repository makes that a comment."""
    data = [(number, line) for number, line in lines if not line.startswith("%")]
    number, first = data[0] if data else (lines[-1][0] + 1, "")
    said = [(n, _SIZE.fullmatch(line)) for n, line in lines if n <= number]
    found = [(n, Size(*map(int, size.groups()))) for n, size in said if size]
    if not found:
        raise InputError(
            f"{source} has {shown(first)} in place of its rows, columns and entries. To read just "
            "its lines as edges, pass --format text --comment %."
        )
    if found[-1][0] == number and (len(found) == 1 or _bounds(found[-1][1], data[1:])):
        return number, [found[-1][1]]
    at, size = next(own for own in reversed(found) if own[0] != number)
    return at, [size, Size(size.columns, size.entries, size.rows)]


def _bounds(size: Size, entries: list[Line]) -> bool:
    ends = [re.match(r"\s*([0-9]+)\s+([0-9]+)", line) for _, line in entries]
    inside = all(int(own[1]) <= size.rows and int(own[2]) <= size.columns for own in ends if own)
    return inside and len(entries) <= size.entries


def read_matrix(
    spark: SparkSession, matrix: Matrix, options: ImportOptions
) -> tuple[DataFrame, list[str]]:
    id_type, file = "string" if options.ids == "string" else "long", matrix.layout.source
    if options.vertices and len(matrix.sizes) == 1:
        return _everyone(spark, matrix.sizes[0], id_type)
    text = Text(matrix.layout, options.model_copy(update={"ids": "integer"}))
    edges, types = read_text(spark, [file], text)
    src, dst, count, notes = F.col("src"), F.col("dst"), types.rows, types.notes
    size = next((own for own in matrix.sizes if own.entries == count), matrix.sizes[0])
    inside = src.between(1, size.rows) & dst.between(1, size.columns)
    sides = F.count_if(src < dst), F.count_if(src > dst)
    ((outside, *triangles),) = edges.select(F.count_if(~inside), *sides).collect()
    if count != size.entries or outside:
        raise InputError(
            f"{file} declares {size.entries:,} entries in {size.rows:,} rows and "
            f"{size.columns:,} columns, but has {count:,}, of which {outside:,} lie outside."
        )
    if options.vertices:
        return _everyone(spark, size, id_type)
    if dict(edges.dtypes).get("weight") == "string":
        raise InputError(f"{file} has an entry whose value is no number.")
    if matrix.symmetry != "general":
        if all(triangles):
            raise InputError(f"{file} is {matrix.symmetry}, but has entries in both triangles.")
        mirrored = {"src": dst, "dst": src}
        if matrix.symmetry == "skew-symmetric" and "weight" in edges.columns:
            mirrored["weight"] = -F.col("weight")
        edges = edges.unionByName(edges.where(src != dst).withColumns(mirrored))
        notes.append(f"The matrix is {matrix.symmetry}: its {count:,} pairs are stored both ways.")
    if size.rows != size.columns:
        notes.append("The matrix is not square: give src and dst separate node types.")
    return edges.withColumns({"src": src.cast(id_type), "dst": dst.cast(id_type)}), notes


def _everyone(spark: SparkSession, size: Size, id_type: str) -> tuple[DataFrame, list[str]]:
    ids = spark.range(1, max(size.rows, size.columns) + 1).select(F.col("id").cast(id_type))
    return ids, ["The ids are the numbers of the matrix's rows and columns."]
