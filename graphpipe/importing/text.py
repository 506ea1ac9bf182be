"""Read text files as a table, in two passes: one that checks and types, and one that converts."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.importing import fields
from graphpipe.importing.columns import id_columns
from graphpipe.importing.directions import plain
from graphpipe.importing.headers import TITLE_ROWS
from graphpipe.importing.layout import Layout
from graphpipe.importing.lines import Piece, not_text, shown
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.survey import Mark, Survey, blocks_of, cells_of, survey

_STRAY_SHARE = 0.25
"""Where under this share of lines have words for ids, those are taken for broken lines."""


@dataclass(frozen=True)
class Types:
    schema: pa.Schema
    """A column that is not nullable has a value on every line."""
    rows: int
    notes: list[str]


@dataclass(frozen=True)
class Text:
    layout: Layout
    options: ImportOptions

    def survey(self, piece: Piece) -> Survey:
        return survey(piece, self.layout.of_part(piece.source, self.options), self.options)

    def batches(self, schema: pa.Schema, piece: Piece) -> Iterator[pa.RecordBatch]:
        layout, decimal = self.layout.of_part(piece.source, self.options), self.options.decimal
        for block in blocks_of(piece, layout, self.options.encoding):
            split = layout.grammar.split(block.data_lines)
            if (split.widths != len(layout.names)).any():
                raise InputError(f"{piece.source} changed while it was read. Import it again.")
            cells = cells_of(split, layout)
            arrays = [
                fields.typed(cells[f.name], f.type, decimal or ".", f.nullable) for f in schema
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema.names)

    def types(self, found: Survey) -> Types:
        """Refuse the first fault, or else choose each column's type over all lines."""
        self._check_lines(found)
        layout, counts, notes = self.layout, found.counts, list(self.layout.notes)
        as_text, ids = self.options.ids == "string" or counts["inexact"], id_columns(layout.names)
        columns = [pa.field(name, pa.string() if as_text else pa.int64(), False) for name in ids]
        if counts["inexact"] and self.options.ids == "auto":
            notes.append(
                f"Ids are strings: {counts['inexact']:,} rows have one that is no plain integer."
            )
        for name in dict.fromkeys([*layout.names, *map(plain, layout.source.keys)]):
            is_idle = name.startswith("column_") and counts[name, "empty"] == counts["rows"]
            if not (is_idle or name in (*ids, *layout.left_out)):
                may_lack = bool(counts[name, "empty"] or counts[name, "missing"])
                columns.append(pa.field(name, self._type_of(found, name, notes), may_lack))
        return Types(pa.schema(columns), counts["rows"], notes)

    def _type_of(self, found: Survey, name: str, notes: list[str]) -> pa.DataType:
        def has(*kinds: str) -> int:
            return sum(found.counts[name, kind] for kind in kinds)

        if has("comma") and not has("text") and self.options.decimal is None:
            raise _fault(
                found,
                (name, "comma"),
                f"has a comma in its {name}. If that is a decimal comma, pass --decimal ','; to "
                "keep such a column as text, --decimal '.'.",
            )
        if has("text", "comma"):
            if has("integer", "number", "comma") > has("text"):
                mark = name, "text" if has("text") else "comma"
                notes.append(str(_fault(found, mark, f"makes {name} a column of strings.")))
            return pa.string()
        if has("missing") and not has("integer", "number"):
            return pa.string()
        if has("missing"):
            notes.append(f"In {name}, {has('missing'):,} words such as NA or NULL became null.")
        return pa.float64() if has("number") else pa.int64()

    def _check_lines(self, found: Survey) -> None:
        counts, ids = found.counts, self.options.ids

        def refuse(mark: str, fault: str, may_be_title: bool = False) -> None:
            if counts[mark]:
                number = found.first[mark].number
                at_top = may_be_title and number <= TITLE_ROWS + self.layout.skip
                hint = " If the lines above the data are a title, pass --skip." * at_top
                raise _fault(found, mark, fault + hint)

        if counts["binary"]:
            raise not_text(*found.first["binary"][:2], self.options.encoding)
        refuse(
            "quotes",
            "has a quote out of place. End a quoted field on its line, or check --separator.",
            True,
        )
        refuse(
            "width",
            f"does not have {len(self.layout.names)} fields, as the first does. Mend it, or check "
            "--separator and --comment.",
            True,
        )
        refuse("empty", "has an empty id. Mend or remove it.", True)
        refuse("header", "repeats the header. Remove it, or import the parts as a folder.")
        refuse(
            "formula",
            "starts with a spreadsheet's error. Mend it, or pass --comment '#' to skip it.",
        )
        if ids == "integer":
            refuse("inexact", "has an id that is not a plain 64-bit integer.")
        stray = counts["words"] == counts["inexact"] < _STRAY_SHARE * counts["rows"]
        if ids == "auto" and (stray or not counts["no number"]):  # 2.0 and 2 are one vertex.
            refuse(
                "words",
                "has an id that is no integer, among numbers. Mend it, or pass --ids string.",
                True,
            )
        if counts["words"]:  # Then an id may start as a comment does.
            sign = self.layout.comment
            refuse("unsure", f"may be a comment or data. Pass --comment '{sign}' or --comment ''.")
        if not counts["rows"]:
            raise InputError(f"{self.options.file} has no rows.")


def _fault(found: Survey, mark: Mark, words: str) -> InputError:
    source, number, text = found.first[mark]
    return InputError(f"Line {number:,} of {source}, {shown(text)}, {words}")
