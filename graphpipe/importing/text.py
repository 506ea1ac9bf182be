"""Read a text file through Spark, check every line, and type the columns."""

import functools
import operator
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.importing.columns import id_columns
from graphpipe.importing.layout import DIGITS, Layout, not_text, shown
from graphpipe.importing.options import ImportOptions
from graphpipe.spark import versions
from graphpipe.storage.location import Location

_NUMBER = r"(?i)^[-+]?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)$"
_SPREADSHEET_ERROR = r"^\s*#(N/A|[A-Z/0]+[!?])"
_EXACT_DIGITS = 15
_KINDS = ("long", "double", "string")
_STRAY_SHARE = 0.25
"""Where under this share of lines have words for ids, those are taken for broken lines."""


def _is_integer(text: Column) -> Column:
    """Only if it comes back as written: `007` and `+7` are not."""
    return F.coalesce(versions.long_or_null(text).cast("string") == text, F.lit(False))


def _is_number(text: Column) -> Column:
    """Not if it is a whole number that a double would round."""
    return text.rlike(_NUMBER) & ~text.rlike(rf"^[-+]?[0-9]{{{_EXACT_DIGITS + 1},}}$")


def _any(marks: list[Column]) -> Column:
    return functools.reduce(operator.or_, marks, F.lit(False))


@dataclass(frozen=True)
class Lines:
    file: Location
    frame: DataFrame
    """`line`, and its `place`, which orders the lines."""

    @classmethod
    def read(cls, spark: SparkSession, file: Location) -> "Lines":
        place = F.struct(F.col("_metadata.file_block_start"), F.monotonically_increasing_id())
        frame = spark.read.text(file.spark_pattern)
        return cls(file, frame.select(F.col("value").alias("line"), place.alias("place")))

    def first(self, rows: DataFrame) -> tuple[int, str]:
        """Return the number and the text of the first of some lines."""
        text = versions.valid_utf8(F.col("line"))
        (start, index), line = rows.select("place", text).orderBy("place").head()  # type: ignore[misc]
        block, within = F.col("place.file_block_start"), F.col("place.col2")
        before = (block < start) | ((block == start) & (within <= index))
        return self.frame.where(before).count(), line

    def error(self, rows: DataFrame, fault: str) -> InputError:
        number, line = self.first(rows)
        return InputError(f"Line {number:,} of {self.file}, {shown(line)}, {fault}")


@dataclass(frozen=True)
class _Rows:
    """A file's lines as fields, with the marks that the checks are made of."""

    lines: Lines
    layout: Layout
    frame: DataFrame

    def cells(self, of_ids: bool) -> dict[str, Column]:
        ids = id_columns(names := self.layout.names)
        return {name: F.get("fields", n) for n, name in enumerate(names) if (name in ids) == of_ids}

    def marks(self) -> dict[str, Column]:
        """Of whole lines."""
        ids, line = self.cells(of_ids=True).values(), F.col("line")
        data, fits = (
            ~F.col("comment"),
            F.col("whole") & (F.size("fields") == len(self.layout.names)),
        )
        header = F.array(*(F.lit(name.lower()) for name in self.layout.header or []))
        like_data = ~data & fits & F.lit(not self.layout.comment_is_sure)
        return {
            "rows": data,
            "binary": data & ~versions.is_utf8(line),
            "quotes": data & ~F.col("whole"),
            "width": data & ~fits,
            "empty": data & _any([cell == "" for cell in ids]),
            "header": data & (F.transform("fields", lambda f: F.lower(f)) == header),
            "inexact": data & _any([~_is_integer(cell) for cell in ids]),
            "words": data & _any([~cell.rlike(f"^{DIGITS}$") for cell in ids]),
            "no number": data & _any([~cell.rlike(f"^{DIGITS}$|{_NUMBER}") for cell in ids]),
            "formula": like_data & line.rlike(_SPREADSHEET_ERROR),
            "unsure": like_data & ~line.rlike(r"^\s*#+(\s|$)"),
        }


def read_rows(lines: Lines, layout: Layout, options: ImportOptions) -> tuple[DataFrame, list[str]]:
    """Return the table, and notes for the user."""
    rows = _Rows(lines, layout, _split(lines, layout))
    marks, others = rows.marks(), rows.cells(of_ids=False)
    data, counts = marks["rows"], F.struct(*(F.count_if(m).alias(k) for k, m in marks.items()))
    kinds = [_kind(cell, data) for cell in others.values()]
    counted, *found_kinds = rows.frame.select(counts, *kinds).collect()[0]
    _check_lines(rows, found := counted.asDict(), options)

    id_type = "string" if options.ids == "string" or found["inexact"] else "long"
    ids = rows.cells(of_ids=True)
    columns = [ids[name].cast(id_type).alias(name) for name in id_columns(layout.names)]
    for (name, cell), kind in zip(others.items(), found_kinds, strict=True):
        if kind is not None or not name.startswith("column_"):
            columns.append(F.nullif(cell, F.lit("")).cast(_KINDS[kind or 0]).alias(name))
    notes = [f"Line {layout.skip} is the header."] if layout.header else []
    if found["inexact"] and options.ids == "auto":
        notes.append(
            f"Ids are strings: {found['inexact']:,} rows have one that is no plain integer."
        )
    return rows.frame.where(data).select(*columns), notes


def _kind(cell: Column, data: Column) -> Column:
    """Find the first of `_KINDS` that holds a whole column, or null if it is empty."""
    own = F.when(_is_integer(cell), 0).when(_is_number(cell), 1).otherwise(2)
    return F.max(F.when(data & (cell != ""), own))


def _check_lines(rows: _Rows, found: dict[str, int], options: ImportOptions) -> None:
    """Name the first line with the first fault. `found` counts the lines with each mark."""
    lines, marks = rows.lines, rows.marks()

    def refuse(mark: str, fault: str) -> None:
        if found[mark]:
            raise lines.error(rows.frame.where(marks[mark]), fault)

    if found["binary"]:
        raise not_text(lines.file, lines.first(rows.frame.where(marks["binary"]))[0])
    refuse("quotes", "has a quote out of place. A quoted field must end on its line.")
    width = len(rows.layout.names)
    refuse(
        "width", f"does not have {width} fields, as the first does. Mend it, or check --separator."
    )
    refuse("empty", "has an empty id. Mend or remove it.")
    refuse("header", "repeats the header. Remove it.")
    refuse(
        "formula", "starts with a spreadsheet's error. Mend it, or pass --comment '#' to skip it."
    )
    if options.ids == "integer":
        refuse("inexact", "has an id that is not a plain 64-bit integer.")
    stray = found["words"] == found["inexact"] < _STRAY_SHARE * found["rows"]
    if options.ids == "auto" and (stray or not found["no number"]):  # 2.0 and 2 are one vertex.
        refuse(
            "words", "has an id that is no integer, among numbers. Mend it, or pass --ids string."
        )
    if found["words"]:  # Then an id may start as a comment does.
        refuse("unsure", "may be a comment or data. Pass --comment '#' or --comment ''.")
    if not found["rows"]:
        raise InputError(f"{lines.file} has no rows, or a name that Spark hides: _* or .*")


def _split(lines: Lines, layout: Layout) -> DataFrame:
    """Drop the top and blank lines, and add `fields`, and whether they make up the `whole` line."""
    grammar, line = layout.grammar, F.col("line")
    at_top = (F.col("place.file_block_start") == 0) & (F.col("place.col2") < layout.skip)
    ended = F.concat(line, F.lit(grammar.separator))
    pattern = rf"(?s)\G{grammar.field}"
    fields = F.transform(
        F.regexp_extract_all(ended, F.lit(pattern), 1),
        lambda field: F.when(
            field.startswith('"'),
            F.replace(field.substr(F.lit(2), F.length(field) - 2), F.lit('""'), F.lit('"')),
        ).otherwise(field),
    )
    starts = F.regexp_replace(line, "^[ \t]+", "").startswith(layout.comment)
    return lines.frame.where(~at_top & ~line.rlike(f"^{grammar.blank}$")).withColumns(
        {
            "fields": fields,
            "whole": ~line.contains('"') | (F.regexp_replace(ended, pattern, "") == ""),
            "comment": starts if layout.comment else F.lit(False),
        }
    )
