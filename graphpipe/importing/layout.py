"""Settle how a text file is laid out, from its first lines. What is ambiguous is refused."""

import codecs
import re
from dataclasses import dataclass

import pyarrow as pa

from graphpipe.errors import InputError, StorageError
from graphpipe.importing.columns import leading_ids, name_columns, named_ids
from graphpipe.importing.options import ImportOptions
from graphpipe.storage.location import Location

_HEAD_BYTES = 2**20
_HEAD_ROWS = 1000
_USUAL = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
DIGITS = r"[-+]?[0-9]+"

Line = tuple[int, str]
"""Its number, from 1, and its text."""


@dataclass(frozen=True)
class Grammar:
    """Patterns that mean the same to Python and to Spark. They read a line plus a separator."""

    separator: str

    @property
    def field(self) -> str:
        quoted = r'"(?:[^"]++|"")*+"'
        if self.separator == " ":
            return rf'[ \t]*+({quoted}|[^" \t][^ \t]*+)[ \t]++'
        end, pad = re.escape(self.separator), " *+" if "\t" in self.separator else r"[ \t]*+"
        return rf'{pad}({quoted}|(?!").*?){pad}{end}'

    @property
    def blank(self) -> str:
        """Spreadsheets save an empty row as its separators."""
        return rf'(?:\s|""|{re.escape(self.separator)})*+'

    def split(self, line: str) -> list[str] | None:
        """Return None if a quote is out of place."""
        text, fields, position = line + self.separator, [], 0
        while found := re.compile(self.field).match(text, position):
            quoted = found[1].startswith('"')
            fields.append(found[1][1:-1].replace('""', '"') if quoted else found[1])
            position = found.end()
        return fields if position == len(text) else None


@dataclass(frozen=True)
class Layout:
    grammar: Grammar
    names: list[str]
    skip: int
    """The lines up to and with the header."""
    header: list[str] | None
    comment: str
    comment_is_sure: bool


def head(file: Location) -> list[Line]:
    compression = "gzip" if file.name.lower().endswith(".gz") else None
    try:
        with pa.input_stream(file.stream(), compression) as stream:
            data = stream.read(_HEAD_BYTES)
        lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
        if len(data) == _HEAD_BYTES:
            lines.pop()  # It may be cut short.
        numbered = [(number, line.decode()) for number, line in enumerate(lines, 1)]
    except UnicodeDecodeError as error:
        raise not_text(file, lines.index(error.object) + 1) from None
    except StorageError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error}") from None
    if with_nul := [number for number, line in numbered if "\0" in line]:
        raise not_text(file, with_nul[0])
    return numbered


def not_text(file: Location, line: int) -> InputError:
    return InputError(
        f"Line {line:,} of {file} is not UTF-8 text. Save the file as UTF-8; a gzip file's name "
        "must end in .gz."
    )


def shown(line: str) -> str:
    return repr(line if len(line) <= 80 else line[:77] + "...")


def text_layout(file: Location, options: ImportOptions) -> Layout:
    comment = "#" if options.comment is None else options.comment
    lines = [
        (number, line)
        for number, line in head(file)[options.skip :]
        if line.strip(" \t,;") and not (comment and line.lstrip(" \t").startswith(comment))
    ][:_HEAD_ROWS]
    if not lines:
        raise InputError(f"The first MiB of {file} has no whole line of data.")
    grammar = Grammar(options.separator or _default_separator(file, lines))
    rows = [(number, grammar.split(line) or []) for number, line in lines]
    (number, first), fewest = rows[0], len(leading_ids(options))
    for later, fields in rows[1:10] if options.header is not False and not options.columns else []:
        if named_ids(fields, options) and len(fields) >= fewest and not named_ids(first, options):
            raise InputError(
                f"The header of {file} seems to be line {later}. Pass --skip {later - 1}."
            )
    if not first or (len(first) < fewest and not named_ids(first, options)):
        raise InputError(
            f"Line {number} of {file}, {shown(lines[0][1])}, does not split into two ids at "
            f"{_USUAL.get(grammar.separator, repr(grammar.separator))}. Give the right "
            "--separator, --skip a title, or pass --vertices for a vertex list."
        )
    header = first if _has_header(file, rows, options) else None
    names = name_columns(header, len(first), options)
    skip = number if header else options.skip
    return Layout(grammar, names, skip, header, comment, options.comment is not None)


def _default_separator(file: Location, lines: list[Line]) -> str:
    """Go by the name, and refuse if most lines also hold another of the usual separators."""
    bare = [re.sub(r'"[^"]*"', "", line).strip() for _, line in lines]
    common = [sign for sign in _USUAL if 2 * sum(sign in line for line in bare) > len(bare)]
    kind = file.name.lower().removesuffix(".gz").rpartition(".")[2]
    separator = {"csv": ",", "tsv": "\t"}.get(kind, "\t" if "\t" in common else " ")
    others = [sign for sign in common if sign != separator]
    if others and not (separator == "\t" and separator in common):
        raise InputError(
            f"The lines of {file} hold {_USUAL[others[0]]}, as in {shown(lines[-1][1])}. If that "
            f"is between the fields, pass --separator {_USUAL[others[0]]}; if not, --separator "
            f"{_USUAL.get(separator, 'space')}."
        )
    return separator


def _has_header(file: Location, rows: list[tuple[int, list[str]]], options: ImportOptions) -> bool:
    if options.header is not None:
        return options.header
    (number, first), width = rows[0], len(leading_ids(options))
    if named_ids(first, options) or (options.columns and first == options.columns):
        return True
    ids, later = first[:width], {field for _, fields in rows[1:] for field in fields[:width]}
    if any(re.fullmatch(DIGITS, field) for field in ids) or later & set(ids):
        return False
    if later and all(re.fullmatch(DIGITS, field) for field in later):
        return True
    raise InputError(
        f"Line {number} of {file}, with {' and '.join(map(shown, ids))}, may be a header or data. "
        "Pass --header or --no-header, or --skip if it is a title."
    )
