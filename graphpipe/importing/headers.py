"""Tell a text file's title and header from its data."""

import re

from graphpipe.errors import InputError
from graphpipe.importing import directions
from graphpipe.importing.columns import are_integers, named_ids
from graphpipe.importing.options import ImportOptions

TITLE_ROWS = 10
"""A header is looked for in this many."""
Row = tuple[int, list[str]]
"""A line's number, and its fields."""


def _leading(rows: list[Row], options: ImportOptions) -> list[list[str]]:
    """Return the fields that would be ids by their position, past any empty columns."""
    margin = min(next((n for n, field in enumerate(row) if field), 0) for _, row in rows)
    return [row[margin : margin + len(options.roles)] for _, row in rows]


def _names_ids(rows: list[Row], options: ImportOptions) -> bool:
    """Say if the first row does. Words such as `start` may be vertices, and then they recur."""
    first = rows[0][1]
    if not (pairs := directions.pairs(first)) or pairs[0].is_usual or options.src or options.dst:
        return named_ids(first, options) is not None
    ends = {first[pairs[0].src], first[pairs[0].dst]}
    recur = any(ends & set(row) for _, row in rows[1:] if row != first)
    return not recur and (pairs[0].is_sure or "id" in map(directions.plain, first))


def below_title(file: object, rows: list[Row], options: ImportOptions) -> list[Row]:
    """Drop the rows above a header if none of them can be data, and otherwise ask."""
    if options.header is False or options.columns or _names_ids(rows, options):
        return rows
    fewest, ids = len(options.roles), _leading(rows, options)
    for at, (number, fields) in list(enumerate(rows))[1:TITLE_ROWS]:
        named = len(fields) >= fewest and _names_ids(rows[at:], options)
        if named and all(0 < sum(map(bool, row)) < fewest for _, row in rows[:at]):
            return rows[at:]
        are_words = not any(map(are_integers, [*ids[:at], *([field] for field in ids[at])]))
        tops_integers = are_words and all(map(are_integers, ids[at + 1 :] or [["none"]]))
        if named or (tops_integers and options.header is None and options.ids != "string"):
            raise InputError(
                f"The header of {file} seems to be line {number}. Pass --skip {number - 1}. If "
                "that line is data, pass --header or --no-header for the first."
            )
    return rows


def has_header(file: object, rows: list[Row], options: ImportOptions) -> bool:
    if options.header is not None:
        return options.header
    (number, first), (ids, *others) = rows[0], _leading(rows, options)
    if _names_ids(rows, options) or first == options.columns:
        return True
    if others and not ids[0] and len(first) > 1 and all(row and row[0] for row in others):
        return True  # pandas and R leave their row numbers unnamed.
    later = {field for row in others for field in row}
    recurs = set(ids) & {field for _, row in rows[1:] for field in row[:3]}
    if are_integers(ids) or recurs or any(re.match(r"\d{4}-\d\d-", field) for field in ids):
        return False
    if any(digits := [are_integers([field]) for field in ids]):
        alike = sum([are_integers([field]) for field in row] == digits for row in others)
        if 2 * alike > len(others) or not others or options.ids == "string":
            return False
    elif later and 4 * sum(are_integers([field]) for field in later) >= 3 * len(later):
        return True
    raise InputError(
        f"Line {number} of {file}, with {' and '.join(repr(i[:80]) for i in ids)}, may be a header "
        "or data. Pass --header or --no-header, or --skip if it is a title."
    )
