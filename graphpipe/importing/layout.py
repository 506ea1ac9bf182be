"""Settle how text files are laid out, from their first lines. What is ambiguous is refused."""

import re
from typing import NamedTuple

import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.importing import directions, headers
from graphpipe.importing.columns import Naming, are_integers, name_columns, named_ids
from graphpipe.importing.directions import plain
from graphpipe.importing.files import ListFile
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.records import EXCELS_SIGN, NOT_TEXT, Dialect, decoded

_HEAD_ROWS = 1000
_SIGNS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'", " ": "space"}
_REMARKS = {
    r"^%\s*sym\b|\bundirected\b": "is undirected. Partition it with --undirected",
    r"^%\s*bip\b": "is bipartite, so its two sides' ids may overlap. Give them two node types",
}


class Layout(NamedTuple):
    file: ListFile
    dialect: Dialect
    naming: Naming
    skip: int
    """The lines up to and with the header."""
    header: list[str] | None


def _head(file: ListFile, dialect: Dialect, options: ImportOptions, most: int) -> list[headers.Row]:
    data = next((d for d, _ in dialect.records(file, options.skip) if len(d.texts)), None)
    rows = zip(data.numbers, dialect.ragged(data.texts[:most]), strict=False) if data else []
    return [(int(number), row) for number, row in rows]


def text_layouts(files: list[ListFile], options: ImportOptions) -> list[Layout]:
    files = sorted(files, key=lambda file: "header" not in file.name.lower())
    dialect, comments = _dialect(file := files[0], options)
    if not (rows := _head(file, dialect, options, _HEAD_ROWS)):
        raise InputError(f"{file} has no line of data.")
    if is_alone := len(rows) == 1 and len(files) > 1:
        rows += [r for r in _head(files[1], dialect, options, _HEAD_ROWS) if r[1] != rows[0][1]]
    rows = headers.below_title(file, rows, options)
    (number, fields), sign = rows[0], _SIGNS.get(dialect.separator, repr(dialect.separator))
    if len(fields) < len(options.roles) and not named_ids(fields, options):
        raise InputError(
            f"Line {number} of {file}, {fields[0][:80]!r}, does not split into two ids at {sign}. "
            "Give the right --separator or --comment, --skip a title, or pass --vertices."
        )
    header = fields if headers.has_header(file, rows, options) else None
    body = [row for _, row in rows[bool(header) :] if len(row) == len(fields)]
    columns = [[row[n] for row in body] for n in range(len(fields))]
    names = header or _commented_ends(comments, dialect, len(fields), options)
    naming = name_columns(file, names, columns, options)
    naming.notes[:0] = [f"Line {number} is the header."] * bool(header)
    naming.notes[:0] = [f"Fields are separated by {sign}."] * (not options.separator)
    for pattern, remark in _REMARKS.items():
        if any(re.search(pattern, line, re.I) for line in comments):
            naming.notes.append(f"The file says that the graph {remark}.")
    skip = number + "".join(header).count("\n") if header else options.skip
    first = Layout(file, dialect, naming, skip, header)
    is_alone = is_alone and "header" in file.name.lower()
    return [first, *(_of_part(part, first, is_alone, options) for part in files[1:])]


def _of_part(file: ListFile, first: Layout, is_bare: bool, options: ImportOptions) -> Layout:
    """Another part may repeat the header, in any order, or have none."""
    part, known = first._replace(file=file, skip=options.skip), [*map(plain, first.header or [])]
    rows, names = _head(file, first.dialect, options, headers.TITLE_ROWS), first.naming.names
    for number, fields in [row for row in rows if row is rows[0] or row[0] == first.skip]:
        if (found := [*map(plain, fields)]) == known:
            return part._replace(skip=number)
        if sorted(found) == sorted(set(known)):
            turned = first.naming._replace(names=[names[known.index(name)] for name in found])
            return part._replace(skip=number, naming=turned)
    if not rows or len(fields := rows[0][1]) != len(names):
        return part  # Checking the lines will name this one.
    if known and not is_bare:
        if are_integers([fields[names.index(n)] for n in first.naming.ids]) and not options.skip:
            return part
    elif options.header is False or not named_ids(fields, options):
        return part
    raise InputError(
        f"{file} starts with {','.join(fields)[:80]!r}, unlike {first.file}. Give all parts the "
        "same header, or choose like ones with a pattern such as 'edges-*.csv'."
    )


def _commented_ends(
    comments: list[str], dialect: Dialect, width: int, options: ImportOptions
) -> list[str]:
    """SNAP and NumPy write the header as a comment. Take just the names of the ends from it."""
    (names,) = dialect.ragged(pa.array(["".join(comments[-1:]).lstrip(" \t" + dialect.comment)]))
    is_asked = options.src or options.dst or options.id
    choice = named_ids(names, options) if len(names) == width and not is_asked else None
    ends = choice[0].values() if choice and "src" in choice[0] else ()
    return [names[n] if n in ends else "" for n in range(width)]


def _dialect(file: ListFile, options: ImportOptions) -> tuple[Dialect, list[str]]:
    """Also return the comments above the data."""
    lines = next(decoded(file, options.encoding, options.skip), "").split("\n")
    lines = [line for line in lines if line.strip(" \t,;|")] or [""]
    separator, comment = options.separator, options.comment
    if said := re.fullmatch(EXCELS_SIGN, lines[0]):
        separator, lines = separator or said[1], lines[1:] or [""]
    if re.match(r"%\s*(a?sym|bip)\b", lines[0]):  # KONECT mixes tabs and spaces.
        separator = separator or " "
    if comment is None:  # An id that is percent-encoded starts with the same sign.
        comment = "%" if re.match(r"%(\s|$|%|a?sym\b|bip\b)", lines[0]) else "#"
    data = [line for line in lines if not (comment and line.lstrip().startswith(comment))]
    if data and "\0" in data[0]:
        raise InputError(f"{file} {NOT_TEXT}")
    dialect = Dialect(
        separator or _separator(file, data[:_HEAD_ROWS], options), comment, options.encoding
    )
    return dialect, lines[: lines.index(data[0])] if data else []


def _separator(file: ListFile, lines: list[str], options: ImportOptions) -> str:
    """Go by a header that names the ends, or else by the file's name and by exclusion."""
    bare = [line.strip() for line in re.sub(r'"[^"]*"', "", "\n".join(lines)).split("\n")]
    common = [sign for sign in ",;\t|" if 2 * sum(sign in line for line in bare) > len(bare)]
    if options.decimal == "," and len(common) > 1:
        common = [sign for sign in common if sign != ","]
    usual = {"csv": ",", "tsv": "\t"}.get(file.suffix, "\t" if "\t" in common else " ")
    if usual == "\t" and usual in common:
        return usual
    for sign in [*common, " "]:
        top = [t for t in lines[: headers.TITLE_ROWS] if sign != " " or not set(common) & set(t)]
        rows = Dialect(sign, "", None).ragged(pa.array(top, pa.string()))
        if any(len(row) > 1 and named_ids(row, options) for row in rows[: None if common else 1]):
            return sign
        if any(pair.is_sure for row in rows for pair in directions.pairs(row)):
            return sign
    if not (others := [sign for sign in common if sign != usual]):
        return usual
    spaced = sum(" " in field.strip() for line in bare for field in line.split(others[0]))
    is_spaced = usual == " " and 2 * spaced > len(bare)
    if common == others[:1] and not is_spaced and len(options.roles) == 2:
        return others[0]
    raise InputError(
        f"The lines of {file} hold {_SIGNS[others[0]]}, as in {lines[-1][:80]!r}. If that parts "
        f"the fields, pass --separator {_SIGNS[others[0]]}; if not, --separator {_SIGNS[usual]}."
    )
