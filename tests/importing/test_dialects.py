"""One graph in many dialects gives one table, or a refusal that names an option that does."""

import random

import pytest

from graphpipe import InputError
from tests.importing.files import PACKERS, read_text

HEADERS = [None, ("src", "dst"), ("from_id", "to_id"), (":START_ID", ":END_ID"), ("user", "friend")]
NAMES = ["ann", "Zoë", "bo b", "O'Neil", "c,d", 'e"f', "g;h", "007", "NA", "x|y"]
TITLES = [[], [], [["Friends"]], [["Who knows whom"], ["March 2026"]], [["Export", "2026"]]]


def dialect(rng, folder):
    """Return a file, its table, and the options that describe it."""
    ids = rng.choice([NAMES, range(-3, 40), range(2**62, 2**62 + 9)])
    edges = [rng.choices(ids, k=2) for _ in range(rng.choice([2, 5, 40]))]
    table = {"src": [edge[0] for edge in edges], "dst": [edge[1] for edge in edges]}
    separator, header = rng.choice(",;\t| "), rng.choice(HEADERS)
    rows, decimal = [[*map(str, edge)] for edge in edges], rng.choice(".,")
    if header and header[0] != "user" and rng.random() < 0.5:
        table["w"] = [rng.randrange(99) + 0.5 for _ in edges]
        rows = [
            [*row, str(w).replace(".", decimal)] for row, w in zip(rows, table["w"], strict=True)
        ]
    if header:
        case = rng.choice([str, str.upper, str.title])
        rows.insert(0, [case(name) for name in (*header, "w")[: len(table)]])
        if header[0] != "user" and rng.random() < 0.5:
            rows = [row[::-1] for row in rows]
        if separator != " " and rng.random() < 0.3:
            rows = [[str(n - 1) if n else "", *row] for n, row in enumerate(rows)]
    always, padded = rng.random() < 0.3, separator != " " and rng.random() < 0.5

    def line(row):
        row = row + [""] * (len(rows[0]) - len(row)) * padded
        quoted = ['"' + field.replace('"', '""') + '"' for field in row]
        cells = zip(row, quoted, strict=True)
        return separator.join(q if always or separator in f or '"' in f else f for f, q in cells)

    title, comment = rng.choice(TITLES), rng.choice(["", "#", "%"])
    body = [f"{comment} a graph"] * bool(comment)
    for row in rows:
        body += [line(row), *[line([])] * (rng.random() < 0.1)]
    text = rng.choice(["\n", "\r\n", "\r"]).join(
        [*map(line, title), *body, *[""] * rng.randrange(3)]
    )
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
    name, ending = f"edges.{rng.choice(['csv', 'txt', 'tsv'])}", rng.choice(list(PACKERS))
    (file := folder / f"{name}{ending}").write_bytes(PACKERS[ending](name, text.encode(encoding)))
    options = {"encoding": encoding, "separator": separator, "skip": len(title), "decimal": decimal}
    options |= {"header": bool(header), "comment": comment}
    return file, table, options | {"ids": "string" if ids is NAMES else "auto"}


@pytest.mark.parametrize("seed", range(6))
def test_any_dialect(tmp_path, seed):
    rng, at_once = random.Random(seed), 0
    for _ in range(100):
        file, table, known = dialect(rng, tmp_path)
        passed = {}
        while True:
            try:
                found, _ = read_text(file, **passed)
                break
            except InputError as error:
                said = str(error)
            named = {key: known[key] for key in known.keys() - passed if f"--{key}" in said}
            assert named, (said, passed, known)
            passed |= named
        assert found.to_pydict() == table, (passed, known, file)
        at_once += not passed
    assert at_once >= 15
