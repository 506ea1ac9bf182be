"""Split lines into fields, and tell what the fields hold. All of it works on whole arrays."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_QUOTED = r'"(?:[^"]|"")*"'
_PAD = " \t"
_NUMBER = r"(?i)^[-+]?(((0|[1-9][0-9]*)({0}[0-9]*)?|{0}[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)$"
_GROUPS = "[{} '\u00a0\u202f]"
_GROUPED = r"^[-+]?[1-9][0-9]{{0,2}}({}[0-9]{{3}}){{1,4}}{}[0-9]+$"
"""Only with both signs is it plain which is which, as in `1.234,5`."""
_ROUNDED = r"^[-+]?[0-9]{16,}$"
"""A whole number that a double may not hold."""
_MISSING = r"(?i)^(#?n/a|na|<na>|null|none|\\n)$"


def mask(flags: pa.Array) -> np.ndarray:
    """Count with this too: in Arrow 14, `true_count` can crash."""
    return np.asarray(flags.to_numpy(zero_copy_only=False))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(texts, pattern))


def literal(text: str) -> str:
    return "".join(rf"\x{{{ord(sign):x}}}" for sign in text)


@dataclass(frozen=True)
class Fields:
    """Those of some lines, end to end."""

    values: pa.Array
    offsets: np.ndarray
    misquoted: np.ndarray
    """By line."""

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def column(self, position: int, lines: np.ndarray | slice = slice(None)) -> pa.Array:
        return self.values.take(self.offsets[:-1][lines] + position)


@dataclass(frozen=True)
class Grammar:
    separator: str
    """A space stands for any run of spaces and tabs."""

    @property
    def blank(self) -> str:
        """Spreadsheets save an empty row as its separators."""
        return rf'^(?:\s|""|{literal(self.separator)})*$'

    def split(self, lines: pa.Array) -> Fields:
        if self.separator == " ":
            lines = pc.ascii_trim(lines, _PAD)
            fields = _unquoted(pc.ascii_split_whitespace(lines))
        else:
            fields = _unquoted(pc.split_pattern(lines, self.separator))
        return self._split_around_quotes(lines) if fields.misquoted.any() else fields

    def _split_around_quotes(self, lines: pa.Array) -> Fields:
        """This is slower, and needed only where a quoted field holds the separator."""
        end = r"[ \t]+" if self.separator == " " else literal(self.separator)
        pad = " *" if "\t" in self.separator else r"[ \t]*"
        ended = pc.binary_join_element_wise(lines, "", self.separator)
        marked = pc.replace_substring_regex(ended, f"({pad}{_QUOTED}{pad}|.*?){end}", "\\1\n")
        return _unquoted(pc.split_pattern(pc.utf8_slice_codeunits(marked, 0, -1), "\n"))

    def rows(self, lines: list[str]) -> list[list[str]]:
        """For a few lines. One with a quote out of place has no fields."""
        fields = self.split(pa.array(lines, pa.string()))
        found = pa.ListArray.from_arrays(fields.offsets, fields.values).to_pylist()
        return [[] if bad else row for row, bad in zip(found, fields.misquoted, strict=True)]


def _unquoted(lists: pa.ListArray) -> Fields:
    values, offsets = pc.ascii_trim(lists.flatten(), _PAD), lists.offsets.to_numpy()
    misquoted = np.zeros(len(lists), bool)
    if mask(quoted := pc.starts_with(values, '"')).any():
        broken = np.flatnonzero(mask(quoted) & ~matches(values, f"^{_QUOTED}$"))
        misquoted[np.searchsorted(offsets, broken, side="right") - 1] = True
        inner = pc.replace_substring(pc.utf8_slice_codeunits(values, 1, -1), '""', '"')
        values = pc.if_else(quoted, inner, values)
    return Fields(values, offsets, misquoted)


def is_empty(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(cells).to_numpy() == 0)


def is_integer(cells: pa.Array) -> np.ndarray:
    """Only if it fits 64 bits and comes back as written: `007` and `+7` are not."""
    digits, most = cells, str(2**63 - 1)
    if mask(signed := pc.starts_with(cells, "-")).any():
        digits = pc.if_else(signed, pc.utf8_slice_codeunits(cells, 1), cells)
        most = pc.if_else(signed, str(2**63), most)
    length = pc.binary_length(digits).to_numpy()
    fits = (length < 19) | ((length == 19) & mask(pc.less_equal(digits, most)))
    padded = mask(pc.starts_with(digits, "0")) & mask(pc.not_equal(cells, "0"))
    return np.asarray(mask(pc.ascii_is_decimal(digits)) & fits & ~padded)


def is_digits(cells: pa.Array) -> np.ndarray:
    return matches(cells, r"^[-+]?[0-9]+$")


def _group_sign(decimal: str) -> str:
    return _GROUPS.format("." if decimal == "," else ",")


def is_number(cells: pa.Array, decimal: str) -> np.ndarray:
    plain, grouped = (
        _NUMBER.format(literal(decimal)),
        _GROUPED.format(_group_sign(decimal), literal(decimal)),
    )
    return np.asarray(matches(cells, f"{plain}|{grouped}") & ~matches(cells, _ROUNDED))


def is_missing(cells: pa.Array) -> np.ndarray:
    """Mark the words that R, pandas, databases and spreadsheets write for no value."""
    return matches(cells, _MISSING)


def typed(cells: pa.Array, kind: pa.DataType, decimal: str, may_lack: bool) -> pa.Array:
    if may_lack:
        lacking = is_empty(cells) if kind == pa.string() else is_empty(cells) | is_missing(cells)
        cells = pc.if_else(lacking, pa.scalar(None, pa.string()), cells)
    if kind == pa.float64():
        cells = pc.replace_substring_regex(cells, rf"^\+|{_group_sign(decimal)}", "")
        cells = pc.replace_substring(cells, decimal, ".")
    return cells.cast(kind)
