"""Read a text file a bounded run of lines at a time, and have Arrow parse them."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from graphpipe.errors import InputError
from graphpipe.importing.files import ListFile
from graphpipe.importing.values import matches

_READ, _LONGEST = 2**20, 2**24
_QUOTED = r'"(?:[^"]|"")*"'
EXCELS_SIGN = '"?sep=([^"])"?'
NOT_TEXT = (
    "is not text in this --encoding. Name one, such as windows-1252. Save a workbook as CSV "
    "first, and give a packed file its ending: .gz, .bz2, .xz, .zst, .zip or .tar."
)
_UNIT, _RECORD = "\x1f", "\uffff"
"""Stand for a separator that Arrow does not take, and for a line end outside quotes."""
codecs.register_error("graphpipe-nul", lambda error: ("\0", error.end))


def decoded(file: ListFile, encoding: str | None, skip: int = 0) -> Iterator[str]:
    """NUL stands for what is not of the encoding, so that its line can be named."""
    with file.opened() as stream:
        raw = io.BufferedReader(stream)
        text = io.TextIOWrapper(raw, encoding or json.detect_encoding(raw.peek()), "graphpipe-nul")
        for _ in zip(range(skip), text, strict=False):
            pass
        while read := text.read(_READ):
            yield read.removeprefix("\ufeff") + text.readline(_LONGEST).removesuffix("\n") + "\n"


class Records(NamedTuple):
    """Lines, of which those that a quoted field joins count as one."""

    file: ListFile
    texts: pa.Array
    numbers: np.ndarray

    def where(self, kept: np.ndarray) -> "Records":
        return Records(self.file, self.texts.filter(pa.array(kept)), self.numbers[kept])

    def line(self, at: int) -> str:
        return f"Line {self.numbers[at]:,} of {self.file}, {self.texts[at].as_py()[:80]!r},"

    def refuse(self, faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            raise InputError(f"{self.line(int(faulty.argmax()))} {fault}")


class Dialect(NamedTuple):
    separator: str
    """A space stands for any run of spaces and tabs."""
    comment: str
    encoding: str | None

    @property
    def _gap(self) -> str:
        return r"[ \t]+" if self.separator == " " else re.escape(self.separator)

    @property
    def _pad(self) -> str:
        return " " if "\t" in self.separator else r"[ \t]"

    @property
    def _comment(self) -> str:
        return rf"[ \t]*{re.escape(self.comment)}[^\n]*" if self.comment else ""

    def records(self, file: ListFile, skip: int) -> Iterator[tuple[Records, Records]]:
        """Yield the data, and the blank lines and comments among it.

        Arrow would let a quote that is never closed swallow the lines after it, so that is checked.
        """
        ends = {" ": " \t"}.get(
            self.separator, re.escape(self.separator) * (not self.separator[1:])
        )
        field = rf'{self._pad}*(?:{_QUOTED}{self._pad}*|[^" \t\n{ends}][^\n{ends}]*)?'
        record = rf"(?:{self._comment}|{field}(?:{self._gap}{field})*)\n"
        opens = rf'(?m)(^|{self._gap})[ \t]*"([^"\n]|"")*$'
        rest, number = "", skip + 1
        for text in decoded(file, self.encoding, skip):
            text, rest, end = rest + text, "", "\n"
            if '"' in text:
                rest = pc.replace_substring_regex(text, rf"\A(?:{record})*", "").as_py()
                text = text[: len(text) - len(rest)]
                if pc.match_substring_regex(text, opens).as_py():
                    end = "\n" + _RECORD
                    text = pc.replace_substring_regex(text, record, rf"\0{_RECORD}").as_py()
            if max(len(text), len(rest)) > _LONGEST + _READ:
                rest = rest or text
                break
            texts = pc.split_pattern(pa.array([text]), end).flatten()[:-1]
            spans = np.ones(len(texts), int)
            if end != "\n":
                spans += pc.count_substring(texts, "\n").to_numpy()
            found = Records(file, texts, number + spans.cumsum() - spans)
            number += spans.sum()
            idle = matches(texts, rf'^(?:(?:\s|""|{self._gap})*|{self._comment}|{EXCELS_SIGN})$')
            if "\0" in text:
                found.refuse(matches(texts, r"\x00") & ~idle, NOT_TEXT)
            yield found.where(~idle), found.where(idle)
        if rest:
            raise InputError(
                f"Line {number:,} of {file} has a quote out of place, or is over 16 MiB long. Fix "
                "it, check --separator, or --skip a title."
            )

    def _delimited(self, texts: pa.Array) -> pa.Array:
        """Put one sign between the fields, and no spaces around them."""
        ended = pc.binary_join_element_wise(pc.ascii_trim(texts, " "), "", self.separator)
        field = f"(?s){self._pad}*?(?:({_QUOTED})|{self._pad}*?()|([^ ].*?)){self._pad}*{self._gap}"
        marked = pc.replace_substring_regex(ended, field, rf"\1\3{_UNIT}")
        return pc.utf8_slice_codeunits(marked, 0, -1)

    def ragged(self, texts: pa.Array) -> list[list[str]]:
        """Split a few lines, whose widths may differ, to see how a file is laid out."""
        rows = pc.split_pattern(self._delimited(texts), _UNIT).to_pylist()
        return [
            [re.sub('^"(.*)"$', r"\1", cell).replace('""', '"') for cell in row] for row in rows
        ]

    def columns(self, records: Records, width: int) -> list[pa.Array]:
        texts, sign, strays = records.texts, self.separator, []
        data = _joined(texts)
        is_quoted, is_padded = b'"' in data, b" " in data or (sign != "\t" and b"\t" in data)
        if sign == " " and not is_quoted:
            fields = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
            data, sign = _joined(pc.binary_join(fields, _UNIT)), _UNIT
        elif len(sign.encode()) > 1 or sign == " " or (is_quoted and is_padded):
            texts, field = self._delimited(texts), f'({_QUOTED}|[^"{_UNIT}][^{_UNIT}]*)?'
            is_sound = matches(texts, f"^{field}({_UNIT}{field})*$")
            records.refuse(~is_sound, "has a quote out of place.")
            data, sign = _joined(texts), _UNIT
        names = list(map(str, range(width)))

        def note(row: csv.InvalidRow) -> str:
            strays.append(row.number - 1)
            return "error"

        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=sign, newlines_in_values=True, invalid_row_handler=note),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            raise InputError(
                f"{records.line(strays[0])} does not have {width} fields, as the first does. Fix "
                "it, check --separator and --comment, or --skip a title."
            ) from None
        cells = [column.combine_chunks() for column in table.columns]
        return [pc.ascii_trim(c, " \t") for c in cells] if is_padded and not is_quoted else cells


def _joined(texts: pa.Array) -> bytes:
    lines = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")
    return bytes(lines[0].as_buffer()) + b"\n"
