"""Read a sparse Matrix Market file as a graph: an entry is an edge from its row to its column."""

import re
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.importing.layout import Grammar, Layout, head, shown
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.text import Lines, read_rows
from graphpipe.storage.location import Location

_BANNER = re.compile(
    r"%%?MatrixMarket\s+matrix\s+coordinate\s+(pattern|real|integer)\s+"
    r"(general|symmetric|skew-symmetric)\s*",
    re.I,
)


@dataclass(frozen=True)
class Matrix:
    layout: Layout
    rows: int
    columns: int
    entries: int
    symmetry: str


def matrix_layout(file: Location) -> Matrix:
    lines = [(number, line) for number, line in head(file) if line.strip()]
    if not (banner := _BANNER.fullmatch(first := lines[0][1] if lines else "")):
        raise InputError(
            f"{file} starts with {shown(first)}. Give a Matrix Market file of the kind "
            "coordinate, with pattern, real or integer entries."
        )
    number, size = next(((n, line) for n, line in lines if not line.startswith("%")), (0, ""))
    if not re.fullmatch(r"\s*[0-9]+\s+[0-9]+\s+[0-9]+\s*", size):
        raise InputError(f"{file} has {shown(size)} in place of its rows, columns and entries.")
    names = ["src", "dst", *["weight"] * (banner[1].lower() != "pattern")]
    rows, columns, entries = map(int, size.split())
    layout = Layout(Grammar(" "), names, number, None, "%", True)
    return Matrix(layout, rows, columns, entries, banner[2].lower())


def read_matrix(
    lines: Lines, matrix: Matrix, options: ImportOptions
) -> tuple[DataFrame, list[str]]:
    id_type = "string" if options.ids == "string" else "long"
    if options.vertices:
        everyone = lines.frame.sparkSession.range(1, max(matrix.rows, matrix.columns) + 1)
        return everyone.select(F.col("id").cast(id_type)), []
    edges, notes = read_rows(lines, matrix.layout, options.model_copy(update={"ids": "integer"}))
    src, dst = F.col("src"), F.col("dst")
    inside = src.between(1, matrix.rows) & dst.between(1, matrix.columns)
    sides = F.count_if(src < dst), F.count_if(src > dst)
    (counts,) = edges.select(F.count("*"), F.count_if(~inside), *sides).collect()
    count, outside, *triangles = counts
    if count != matrix.entries or outside:
        raise InputError(
            f"{lines.file} declares {matrix.entries:,} entries in {matrix.rows:,} rows and "
            f"{matrix.columns:,} columns, but has {count:,}, of which {outside:,} lie outside."
        )
    if dict(edges.dtypes).get("weight") == "string":
        raise InputError(f"{lines.file} has an entry whose value is no number.")
    if matrix.symmetry != "general":
        if all(triangles):
            raise InputError(
                f"{lines.file} is {matrix.symmetry}, but has entries in both triangles."
            )
        mirrored = {"src": dst, "dst": src}
        if matrix.symmetry == "skew-symmetric" and "weight" in edges.columns:
            mirrored["weight"] = -F.col("weight")
        edges = edges.unionByName(edges.where(src != dst).withColumns(mirrored))
        notes.append(f"The matrix is {matrix.symmetry}: its {count:,} pairs are stored both ways.")
    if matrix.rows != matrix.columns:
        notes.append("The matrix is not square: give src and dst separate node types.")
    return edges.withColumns({"src": src.cast(id_type), "dst": dst.cast(id_type)}), notes
