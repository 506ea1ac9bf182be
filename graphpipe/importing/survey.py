"""Check every line of a text file, and count what its fields are like. This runs in tasks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.importing import fields
from graphpipe.importing.columns import id_columns
from graphpipe.importing.directions import plain
from graphpipe.importing.fields import Fields, matches
from graphpipe.importing.files import Source
from graphpipe.importing.layout import Layout
from graphpipe.importing.lines import Piece, blocks
from graphpipe.importing.options import ImportOptions

_SPREADSHEET_ERROR = r"^\s*#(N/A|[A-Z/0]+[!?])"
_EXAMPLE_LENGTH = 100

Mark = str | tuple[str, str]
"""What a line is like or, with a column's name, what its field is like."""
Marks = Iterator[tuple[Mark, np.ndarray]]


class Example(NamedTuple):
    source: Source
    number: int
    text: str


@dataclass
class Survey:
    lines: int = 0
    counts: Counter[Mark] = field(default_factory=Counter)
    first: dict[Mark, Example] = field(default_factory=dict)

    @classmethod
    def of_all(cls, surveys: Iterable[tuple[Piece, "Survey"]]) -> "Survey":
        """Take them in order, and number the lines within each file."""
        total = cls()
        for piece, own in surveys:
            before = total.lines if piece.start else 0
            for mark, example in own.first.items():
                total.first.setdefault(mark, example._replace(number=before + example.number))
            total.counts += own.counts
            total.lines = before + own.lines
        return total


class Block(NamedTuple):
    lines: pa.Array
    before: int
    """The piece's lines in earlier blocks."""
    data: np.ndarray
    others: np.ndarray
    """These two hold positions. The others are blank or comments; the top is in neither."""

    @property
    def data_lines(self) -> pa.Array:
        return self.lines if len(self.data) == len(self.lines) else self.lines.take(self.data)


def blocks_of(piece: Piece, layout: Layout, encoding: str) -> Iterator[Block]:
    idle, before = layout.grammar.blank, 0
    if layout.comment:
        idle += rf"|^[ \t]*{fields.literal(layout.comment)}"
    for lines in blocks(piece, encoding):
        top = 0 if piece.start else min(max(layout.skip - before, 0), len(lines))
        is_idle = matches(lines[top:], f"^(?:{idle})")
        yield Block(lines, before, top + np.flatnonzero(~is_idle), top + np.flatnonzero(is_idle))
        before += len(lines)


def cells_of(
    split: Fields, layout: Layout, lines: np.ndarray | slice = slice(None)
) -> dict[str, pa.Array]:
    """Return the columns of some lines, with the ids first."""
    names = dict.fromkeys([*id_columns(layout.names), *layout.names])
    kept = [name for name in names if name not in layout.left_out]
    cells = {name: split.column(layout.names.index(name), lines) for name in kept}
    for key, value in layout.source.keys.items():
        cells.setdefault(plain(key), pa.repeat(value, len(cells[kept[0]])))
    return cells


def survey(piece: Piece, layout: Layout, options: ImportOptions) -> Survey:
    found = Survey()
    for block in blocks_of(piece, layout, options.encoding):
        found.lines += len(block.lines)
        for mark, places in _marks(block, layout, options):
            if len(places):
                found.counts[mark] += len(places)
                text = block.lines[at := int(places[0])].as_py()[:_EXAMPLE_LENGTH]
                found.first.setdefault(mark, Example(piece.source, block.before + at + 1, text))
    return found


def _marks(block: Block, layout: Layout, options: ImportOptions) -> Marks:
    """Yield the positions of the lines that have each mark."""
    lines, width = block.data_lines, len(layout.names)
    split = layout.grammar.split(lines)
    fits = (split.widths == width) & ~split.misquoted
    yield "rows", block.data
    yield "binary", block.data[fields.mask(pc.match_substring(lines, "\0"))]
    yield "quotes", block.data[split.misquoted]
    yield "width", block.data[~fits]
    cells, whole = cells_of(split, layout, fits), block.data[fits]
    ids = [cells.pop(name) for name in id_columns(layout.names)]
    inexact = np.flatnonzero(~np.all([fields.is_integer(own) for own in ids], axis=0))
    if len(inexact):
        yield "inexact", whole[inexact]
        for mark, holds in _of_ids([own.take(inexact) for own in ids], options):
            yield mark, whole[inexact[holds]]
        if layout.header:
            suspects = np.flatnonzero(fits)[inexact]
            yield "header", block.data[suspects[_is_header(split, suspects, layout.header)]]
    for name, own in cells.items():
        for kind, places in _of_values(own, options):
            yield (name, kind), whole[places]
    if len(block.others) and not layout.comment_is_sure:
        others = block.lines.take(block.others)
        split = layout.grammar.split(others)
        like_data = (split.widths == width) & ~split.misquoted
        like_data &= ~matches(others, layout.grammar.blank)
        yield "formula", block.others[like_data & matches(others, _SPREADSHEET_ERROR)]
        yield "unsure", block.others[like_data & ~matches(others, r"^\s*(#+|%+)(\s|$)")]


def _of_ids(ids: list[pa.Array], options: ImportOptions) -> Marks:
    words = np.array([~fields.is_digits(own) for own in ids])
    numbers = np.array([fields.is_number(own, options.decimal or ".") for own in ids])
    missing = np.array([fields.is_missing(own) for own in ids])
    yield "empty", np.logical_or.reduce([fields.is_empty(own) for own in ids])
    yield "words", np.logical_or.reduce(words)
    yield "no number", np.logical_or.reduce(words & ~numbers & ~missing)


def _is_header(split: Fields, lines: np.ndarray, header: list[str]) -> np.ndarray:
    names = pc.utf8_lower(pa.array(header))
    same = (pc.equal(pc.utf8_lower(split.column(n, lines)), own) for n, own in enumerate(names))
    return np.asarray(np.all([fields.mask(own) for own in same], axis=0))


def _of_values(cells: pa.Array, options: ImportOptions) -> Iterator[tuple[str, np.ndarray]]:
    """Give each field the first kind that fits it."""
    left, tests = (
        np.arange(len(cells)),
        {
            "integer": fields.is_integer,
            "empty": fields.is_empty,
            "number": lambda own: fields.is_number(own, options.decimal or "."),
            "missing": fields.is_missing,
            "comma": lambda own: fields.is_number(own, ","),
        },
    )
    for kind, test in tests.items():
        holds = test(cells)
        yield kind, left[holds]
        cells, left = cells.filter(pa.array(~holds)), left[~holds]
    yield "text", left
