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
from graphpipe.storage import Location

_NUMBER = r"(?i)^[-+]?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)$"
_SPREADSHEET_ERROR = r"^\s*#(N/A|[A-Z/0]+[!?])"
_EXACT_DIGITS = 15
_STRAY_SHARE = 0.25
"""Where under this share of lines have words for ids, those are taken for broken lines."""


def _is_integer(text: Column) -> Column:
    """Only if it comes back as written: `007` and `+7` are not."""
    return F.coalesce(text.try_cast("long").cast("string") == text, F.lit(False))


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
        text = F.make_valid_utf8("line")
        (start, index), line = rows.select("place", text).orderBy("place").head()  # type: ignore[misc]
        block, within = F.col("place.file_block_start"), F.col("place.col2")
        before = (block < start) | ((block == start) & (within <= index))
        return self.frame.where(before).count(), line

    def error(self, rows: DataFrame, fault: str) -> InputError:
        number, line = self.first(rows)
        return InputError(f"Line {number:,} of {self.file}, {shown(line)}, {fault}")


def read_rows(lines: Lines, layout: Layout, options: ImportOptions) -> tuple[DataFrame, list[str]]:
    """Return the table, and notes for the user."""
    rows, width = _split(lines, layout), len(layout.names)
    cells = {name: F.get("fields", n) for n, name in enumerate(layout.names)}
    ids = [cells[name] for name in id_columns(layout.names)]
    data, fits = ~F.col("comment"), F.col("whole") & (F.size("fields") == width)
    lowered = F.array(*(F.lit(name.lower()) for name in layout.header or []))
    words = _any([~cell.rlike(f"^{DIGITS}$") for cell in ids])
    marks = {
        "binary": data & ~F.is_valid_utf8("line"),
        "quotes": data & ~F.col("whole"),
        "width": data & ~fits,
        "empty": data & _any([cell == "" for cell in ids]),
        "header": data & (F.transform("fields", lambda f: F.lower(f)) == lowered),
        "words": data & words,
        "no number": data & _any([~cell.rlike(f"^{DIGITS}$|{_NUMBER}") for cell in ids]),
        "formula": ~data & fits & F.col("line").rlike(_SPREADSHEET_ERROR),
        "inexact": data & _any([~_is_integer(cell) for cell in ids]),
        "unsure": ~data & fits & ~F.col("line").rlike(r"^\s*#+(\s|$)"),
        "rows": data,
    }
    others = {name: cell for name, cell in cells.items() if name not in id_columns(layout.names)}
    for name, cell in others.items():
        marks[f"{name} filled"] = filled = data & (cell != "")
        marks[f"{name} fraction"] = filled & ~_is_integer(cell)
        marks[f"{name} text"] = filled & ~_is_number(cell) & ~_is_integer(cell)
    (counts,) = rows.select(*map(F.count_if, marks.values())).collect()
    found = dict(zip(marks, counts, strict=True))

    if found["binary"]:
        raise not_text(lines.file, lines.first(rows.where(marks["binary"]))[0])
    as_text = options.ids == "string" or found["inexact"]
    stray = found["words"] == found["inexact"] < _STRAY_SHARE * found["rows"]
    faults = {
        "quotes": "has a quote out of place. A quoted field must end on its line.",
        "width": f"does not have {width} fields, as the first does. Mend it, or check --separator.",
        "empty": "has an empty id. Mend or remove it.",
        "header": "repeats the header. Remove it.",
        "formula": not layout.comment_is_sure
        and "starts with a spreadsheet's error. Mend it, or pass --comment '#' to skip it.",
        "inexact": options.ids == "integer" and "has an id that is not a plain 64-bit integer.",
        "words": (stray or not found["no number"])  # As strings, 2.0 and 2 would be two vertices.
        and options.ids == "auto"
        and "has an id that is no integer, among numbers. Mend it, or pass --ids string.",
        "unsure": found["words"]
        and not layout.comment_is_sure
        and "may be a comment or data. Pass --comment '#' or --comment ''.",
    }
    for key, fault in faults.items():
        if fault and found[key]:
            raise lines.error(rows.where(marks[key]), fault)
    if not found["rows"]:
        raise InputError(f"{lines.file} has no rows, or a name that Spark hides: _* or .*")

    columns = [
        cells[n].cast("string" if as_text else "long").alias(n) for n in id_columns(layout.names)
    ]
    for name, cell in others.items():
        kind = (
            "string" if found[f"{name} text"] else "double" if found[f"{name} fraction"] else "long"
        )
        if found[f"{name} filled"] or not name.startswith("column_"):
            columns.append(F.nullif(cell, F.lit("")).cast(kind).alias(name))
    notes = [f"Line {layout.skip} is the header."] if layout.header else []
    if found["inexact"] and options.ids == "auto":
        notes.append(
            f"Ids are strings: {found['inexact']:,} rows have one that is no plain integer."
        )
    return rows.where(data).select(*columns), notes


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
            F.replace(F.substring(field, 2, F.length(field) - 2), F.lit('""'), F.lit('"')),
        ).otherwise(field),
    )
    starts = F.ltrim(line, F.lit(" \t")).startswith(layout.comment)
    return lines.frame.where(~at_top & ~line.rlike(f"^{grammar.blank}$")).withColumns(
        {
            "fields": fields,
            "whole": ~line.contains('"') | (F.regexp_replace(ended, pattern, "") == ""),
            "comment": starts if layout.comment else F.lit(False),
        }
    )
