"""Settle how a text file is laid out, from its first lines. What is ambiguous is refused."""

import re
from dataclasses import dataclass, replace

from graphpipe.errors import InputError
from graphpipe.importing import directions, headers
from graphpipe.importing.columns import id_columns, name_columns, named_ids, roles
from graphpipe.importing.directions import plain
from graphpipe.importing.fields import Grammar
from graphpipe.importing.files import Source
from graphpipe.importing.lines import Line, head, not_text, shown
from graphpipe.importing.options import ImportOptions

_HEAD_ROWS = 1000
_USUAL = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
_PERCENT_COMMENT = re.compile(r"%(\s|$|%|a?sym\b|bip\b)")
"""An id that is percent-encoded starts with the same sign."""
_KONECT = re.compile(r"%\s*(a?sym|bip)\b")
_EXCELS_SEPARATOR = re.compile(r'"?sep=([^"])"?')
_REMARKS = {
    r"^%\s*sym\b|\bundirected\b": "is undirected. Partition it with --undirected",
    r"^%\s*bip\b": "is bipartite, so its two sides' ids may overlap. Give them two node types",
}


@dataclass(frozen=True)
class Layout:
    source: Source
    grammar: Grammar
    names: list[str]
    left_out: list[str]
    skip: int
    """The lines up to and with the header."""
    header: list[str] | None
    comment: str
    comment_is_sure: bool
    notes: list[str]

    def of_part(self, source: Source, options: ImportOptions) -> "Layout":
        """Another part may repeat the header, in any order, or have none."""
        if source == self.source:
            return self
        top = _Top.of(source, options, self.comment)
        rows = top.rows(self.grammar, headers.TITLE_ROWS)
        own = replace(self, source=source, skip=top.skip)
        known = [plain(name) for name in self.header or []]
        for number, fields in rows if known else []:
            names = [plain(name) for name in fields]
            is_top = number == rows[0][0] or number == self.skip
            if is_top and names == known:
                return replace(own, skip=number)
            if is_top and sorted(names) == sorted(set(known)):
                return replace(own, skip=number, names=[self.names[known.index(n)] for n in names])
        if not rows or len(first := rows[0][1]) != len(self.names):
            return own  # Checking the lines will name this one.
        ids = [first[self.names.index(name)] for name in id_columns(self.names)]
        if known:
            goes_on = all(map(headers.is_digits, ids)) and not options.skip
        else:
            goes_on = options.header is False or not named_ids(first, options)
        if goes_on:
            return own
        raise InputError(
            f"{source} starts with {shown(top.lines[0][1])}, but {self.source} has "
            f"{'the header ' + ', '.join(known) if known else 'no header'}. Give all parts the "
            "same header, or choose like ones with a pattern such as 'edges-*.csv'."
        )


@dataclass(frozen=True)
class _Top:
    lines: list[Line]
    """The first that are neither skipped, blank nor comments."""
    comments: list[str]
    """Those above them."""
    comment: str
    skip: int
    separator: str | None
    """If the user or the file says."""

    @classmethod
    def of(cls, source: Source, options: ImportOptions, comment: str | None) -> "_Top":
        skip, separator = options.skip, options.separator
        lines = [own for own in head(source, options.encoding)[skip:] if own[1].strip(" \t,;|")]
        if lines and (said := _EXCELS_SEPARATOR.fullmatch(lines[0][1])):
            skip, separator = lines.pop(0)[0], separator or said[1]
        if comment is None:
            comment = "%" if lines and _PERCENT_COMMENT.match(lines[0][1]) else "#"
        if lines and comment == "%" and _KONECT.match(lines[0][1]):  # It mixes tabs and spaces.
            separator = separator or " "
        data = [own for own in lines if not (comment and own[1].lstrip(" \t").startswith(comment))]
        if binary := [number for number, line in data if "\0" in line]:
            raise not_text(source, binary[0], options.encoding)
        above = [line for number, line in lines if not data or number < data[0][0]]
        if not data and any("\0" in line for line in above):
            raise not_text(source, lines[0][0], options.encoding)
        return cls(data[:_HEAD_ROWS], above, comment, skip, separator)

    def rows(self, grammar: Grammar, count: int = _HEAD_ROWS) -> list[headers.Row]:
        lines = [
            own for own in self.lines if own[1].replace('""', "").strip(" \t" + grammar.separator)
        ]
        split = grammar.rows([line for _, line in lines[:count]])
        return [(number, fields) for (number, _), fields in zip(lines, split, strict=False)]


def text_layout(sources: list[Source], options: ImportOptions) -> Layout:
    """Go by the first part that has more than a header."""
    tops = ((own, _Top.of(own, options, options.comment)) for own in sources)
    source, top = first = next(tops)
    if len(top.lines) < 2:
        source, top = next((own for own in tops if len(own[1].lines) > 1), first)
    grammar = Grammar(top.separator or _separator(source, top.lines, options))
    if not (rows := top.rows(grammar)):
        raise InputError(f"The first MiB of {source} has no line of data.")
    rows, skip, notes = headers.below_title(source, rows, options), top.skip, []
    number, fields = rows[0]
    if not fields or (len(fields) < len(roles(options)) and not named_ids(fields, options)):
        raise InputError(
            f"Line {number} of {source}, {shown(dict(top.lines)[number])}, does not split into two "
            f"ids at {_words(grammar.separator)}. Give the right --separator or --comment, --skip "
            "a title, or pass --vertices for a vertex list."
        )
    if not top.separator:
        notes.append(f"Fields are separated by {_words(grammar.separator)}.")
    if header := fields if headers.has_header(source, rows, options) else None:
        skip, rows = number, rows[1:]
        notes.append(f"Line {number} is the header.")
    body = [row for _, row in rows if len(row) == len(fields)]
    columns = [[row[n] for row in body] for n in range(len(fields))]
    names = header or _commented_ends(top, grammar, len(fields), options)
    naming = name_columns(source, names, columns, options)
    notes += naming.notes
    if not (any(names) or options.columns) and headers.may_number_rows(columns):
        notes.append(
            "If the first column only numbers the rows, pass --src column_2 --dst column_3."
        )
    for pattern, remark in _REMARKS.items():
        if any(re.search(pattern, line, re.I) for line in top.comments):
            notes.append(f"The file says that the graph {remark}.")
    sure = options.comment is not None
    return Layout(
        source, grammar, naming.names, naming.left_out, skip, header, top.comment, sure, notes
    )


def _words(separator: str) -> str:
    return (_USUAL | {" ": "space"}).get(separator, repr(separator))


def _commented_ends(top: _Top, grammar: Grammar, width: int, options: ImportOptions) -> list[str]:
    """SNAP and NumPy write the header as a comment. Take just the names of the ends from it."""
    last = [line.lstrip(" \t" + top.comment) for line in top.comments[-1:]]
    for names in grammar.rows(last):
        unasked = not (options.src or options.dst or options.id)
        if len(names) == width and unasked and (choice := named_ids(names, options)):
            ends = [n for role, n in choice.positions.items() if role != "id"]
            return [name if n in ends else "" for n, name in enumerate(names)]
    return [""] * width


def _separator(source: Source, lines: list[Line], options: ImportOptions) -> str:
    """Go by a header that names the ends, or else by the file's name and by exclusion."""
    bare = [re.sub(r'"[^"]*"', "", line).strip() for _, line in lines]
    common = [sign for sign in _USUAL if 2 * sum(sign in line for line in bare) > len(bare)]
    if options.decimal == "," and len(common) > 1:
        common = [sign for sign in common if sign != ","]
    usual = {"csv": ",", "tsv": "\t"}.get(source.suffix, "\t" if "\t" in common else " ")
    others = [sign for sign in common if sign != usual]
    if usual == "\t" and usual in common:
        return usual
    top = [line for _, line in lines[: headers.TITLE_ROWS]]
    for sign in [*common, " "]:
        plain_top = [line for line in top if sign != " " or not set(common) & set(line)]
        rows = [row for row in Grammar(sign).rows(plain_top) if len(row) > 1]
        if any(pair.is_sure for row in rows for pair in directions.pairs(row)):
            return sign if common or len(roles(options)) == 2 else usual
    if not others:
        return usual
    fields = [field.strip() for line in bare for field in line.split(others[0])]
    is_spaced = usual == " " and 2 * sum(" " in field for field in fields) > len(bare)
    if common == others[:1] and not is_spaced and len(roles(options)) == 2:
        return others[0]
    raise InputError(
        f"The lines of {source} hold {_USUAL[others[0]]}, as in {shown(lines[-1][1])}. If that "
        f"is between the fields, pass --separator {_USUAL[others[0]]}; if not, --separator "
        f"{_words(usual)}."
    )
