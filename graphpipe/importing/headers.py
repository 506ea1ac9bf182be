"""Tell a text file's title and header from its data."""

import re
from collections.abc import Sequence

from graphpipe.errors import InputError
from graphpipe.importing import directions
from graphpipe.importing.columns import counts_rows, named_ids, roles
from graphpipe.importing.files import Source
from graphpipe.importing.lines import shown
from graphpipe.importing.options import ImportOptions

TITLE_ROWS = 10
"""A header is looked for in this many."""
Row = tuple[int, list[str]]
"""A line's number, and its fields."""


def is_digits(field: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]+", field))


def may_number_rows(columns: Sequence[Sequence[str]]) -> bool:
    return len(columns) > 2 and len(columns[0]) > 2 and counts_rows(columns[0])


def _leading(rows: list[Row], options: ImportOptions) -> list[list[str]]:
    """Return the fields that would be ids by their position, past any empty columns."""
    margin = min(next((n for n, field in enumerate(row) if field), 0) for _, row in rows)
    return [row[margin : margin + len(roles(options))] for _, row in rows]


def _names_ids(rows: list[Row], options: ImportOptions) -> bool:
    """Say if the first row does. Words such as `start` may be vertices, and then they recur."""
    first = rows[0][1]
    if not (pairs := directions.pairs(first)) or pairs[0].is_usual or options.src or options.dst:
        return named_ids(first, options) is not None
    ends = [first[pairs[0].src], first[pairs[0].dst]]
    recur = any(set(ends) & set(row) for _, row in rows[1:] if row != first)
    return not recur and (
        pairs[0].is_sure
        or named_ids(first, options) is not None
        or "id" in map(directions.plain, first)
    )


def below_title(source: Source, rows: list[Row], options: ImportOptions) -> list[Row]:
    """Drop the rows above a header if none of them can be data, and otherwise ask."""
    if options.header is False or options.columns or _names_ids(rows, options):
        return rows
    fewest, ids = len(roles(options)), _leading(rows, options)
    integers = [sum(map(is_digits, own)) == fewest for own in ids]
    for at, (number, fields) in list(enumerate(rows))[1:TITLE_ROWS]:
        named = len(fields) >= fewest and _names_ids(rows[at:], options)
        if named and all(0 < sum(map(bool, row)) < fewest for _, row in rows[:at]):
            return rows[at:]
        above = [field for own in ids[: at + 1] for field in own if field]
        tops_integers = (
            options.header is None
            and options.ids != "string"
            and not any(map(is_digits, ids[at]))
            and not any(integers[:at])
            and len(set(above)) == len(above)
            and all(integers[at + 1 :] or [False])
        )
        if named or tops_integers:
            raise InputError(
                f"The header of {source} seems to be line {number}. Pass --skip {number - 1}. If "
                "that line is data, pass --header or --no-header for the first."
            )
    return rows


def has_header(source: Source, rows: list[Row], options: ImportOptions) -> bool:
    if options.header is not None:
        return options.header
    number, first = rows[0]
    if _names_ids(rows, options) or (options.columns and first == options.columns):
        return True
    ids, *others = _leading(rows, options)
    later = {field for own in others for field in own}
    digits, integers = [*map(is_digits, ids)], [*map(is_digits, later)]
    if others and not ids[0] and len(first) > 1 and all(own and own[0] for own in others):
        return True  # pandas and R leave their row numbers unnamed.
    if all(digits) or (later & set(ids) and not all(integers)):
        return False
    if later and not any(digits) and not later & set(ids) and 4 * sum(integers) >= 3 * len(later):
        return True
    alike = sum([*map(is_digits, own)] == digits for own in others)
    if any(digits) and (
        later & set(ids) or 2 * alike > len(others) or not others or options.ids == "string"
    ):
        return False
    raise InputError(
        f"Line {number} of {source}, with {' and '.join(map(shown, ids))}, may be a header or "
        "data. Pass --header or --no-header, or --skip if it is a title."
    )
