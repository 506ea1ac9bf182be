"""Read text files as a table, in two passes: one that checks and types, and one that converts."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.errors import InputError
from graphpipe.importing.directions import plain
from graphpipe.importing.layout import Layout
from graphpipe.importing.options import ImportOptions
from graphpipe.importing.records import Records
from graphpipe.importing.table import Rows
from graphpipe.importing.values import TYPES, converted, kinds_of, matches

_STRAY_SHARE = 0.25
"""Where under this share of lines have words for ids, those are taken for broken lines."""


class Text:
    def __init__(self, parts: list[Layout], options: ImportOptions) -> None:
        self._parts, self._options, self._decimal = parts, options, options.decimal or "."
        self._ids, self._notes = parts[0].naming.ids, list(parts[0].naming.notes)
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        """Of each column's kinds of value."""
        self._first: dict[tuple[str, str], str] = {}
        """The line where each of those first shows."""
        self._unsure: str | None = None

    def _cells(self, check: bool = False) -> Iterator[tuple[Records, dict[str, pa.Array]]]:
        for part in self._parts:
            for data, idle in part.dialect.records(part.file, part.skip):
                if check and len(idle.texts) and self._options.comment is None:
                    self._check_comments(part, idle)
                if len(data.texts):
                    columns = part.dialect.columns(data, len(part.naming.names))
                    cells = dict(zip(part.naming.names, columns, strict=True))
                    for key, value in part.file.keys.items():
                        cells.setdefault(plain(key), pa.repeat(value, len(data.texts)))
                    yield data, cells

    def _check_comments(self, part: Layout, idle: Records) -> None:
        idle = idle.where(matches(idle.texts, r"^\s*(#+[^#\s]|%+[^%\s]|[#%]\t)"))
        widths = [len(row) for row in part.dialect.ragged(idle.texts)]
        idle = idle.where(np.equal(widths, len(part.naming.names)))
        fault = "starts with a spreadsheet's error. Fix it, or pass --comment '#' to skip it."
        idle.refuse(matches(idle.texts, r"^\s*#(N/A|[A-Z/0]+[!?])"), fault)
        self._unsure = self._unsure or (idle.line(0) if len(idle.texts) else None)

    def read(self, held: pa.Schema) -> Rows:
        """Choose each type over all lines. `held` has the columns of a table to append to."""
        header = self._parts[0].header
        for data, cells in self._cells(check=True):
            for name, column in cells.items():
                for kind, places in kinds_of(column, self._decimal):
                    self._counts[name][kind] += len(places)
                    self._first.setdefault((name, kind), data.line(places[0]))
            if header and self._counts[self._ids[0]]["text"]:
                pairs = zip(cells.values(), header, strict=False)
                same = [np.asarray(pc.equal(pc.utf8_lower(c), n.lower())) for c, n in pairs]
                data.refuse(np.all(same, axis=0), "repeats the header. Remove it.")
        if not self._counts:
            raise InputError(f"{self._options.file} has no rows.")
        types = dict.fromkeys(self._ids, self._id_type(held))
        for name, counts in self._counts.items():
            is_idle = name.startswith("column_") and set(counts) == {"empty"}
            if not (is_idle or name in types or name in self._parts[0].naming.left_out):
                types[name] = self._type_of(name, held)
        return Rows(self._parts[0].naming.schema(types), lambda: self._batches(types), self._notes)

    def _batches(self, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
        lacks = {n: bool(c["empty"] or c["missing"]) for n, c in self._counts.items()}
        for _, cells in self._cells():
            arrays = [
                converted(cells[n], kind, self._decimal, lacks[n]) for n, kind in types.items()
            ]
            yield pa.RecordBatch.from_arrays(arrays, list(types))

    def _id_type(self, held: pa.Schema) -> pa.DataType:
        wanted = "string" if pa.field(self._ids[0], pa.string()) in held else self._options.ids
        firsts = reversed(self._first.items())
        odd = {
            kind: line for (name, kind), line in firsts if name in self._ids and kind != "integer"
        }
        if "empty" in odd:
            raise InputError(f"{odd['empty']} has an empty id. Fix it, or --skip a title.")
        if not odd:
            return pa.string() if wanted == "string" else pa.int64()
        if wanted == "integer":
            raise InputError(
                f"{next(iter(odd.values()))} has an id that is no plain 64-bit integer."
            )
        counts = [self._counts[name] for name in self._ids]
        are_few = all(c.total() - c["integer"] < _STRAY_SHARE * c.total() for c in counts)
        words = [line for kind, line in odd.items() if kind != "digits"]
        is_stray = (are_few and "digits" not in odd) or odd.keys() <= {
            "digits",
            "number",
            "missing",
        }
        if words and is_stray and wanted == "auto":  # 2.0 and 2 are one vertex.
            raise InputError(
                f"{words[0]} has an id that is no integer, among numbers. Fix it, --skip a title, "
                "or pass --ids string."
            )
        if words and self._unsure:
            raise InputError(
                f"{self._unsure} may be a comment or data. Pass --comment "
                f"'{self._parts[0].dialect.comment}' or --comment ''."
            )
        if wanted == "auto":
            self._notes.append(f"{next(iter(odd.values()))} makes the ids strings.")
        return pa.string()

    def _type_of(self, name: str, held: pa.Schema) -> pa.DataType:
        counts = self._counts[name]
        kinds = counts.keys() - {"empty", "missing"}
        if pa.field(name, pa.string()) in held or (counts["missing"] and not kinds):
            return pa.string() if kinds or name not in held.names else held.field(name).type
        if counts["comma"] and kinds <= {"comma", "integer", "number"}:
            if self._options.decimal:
                return pa.string()
            raise InputError(
                f"{self._first[name, 'comma']} has a comma in its {name}. If that is a decimal "
                "comma, pass --decimal ','; to keep such a column as text, --decimal '.'."
            )
        found = next((kind for kind, fit in TYPES.items() if kinds <= fit), pa.string())
        if found != pa.string() and counts["missing"]:
            self._notes.append(f"In {name}, {counts['missing']:,} words such as NA became null.")
        if kinds == {"local date"}:
            self._notes.append(f"{name} stays text. For a time, write its dates as 2024-03-31.")
        if found == pa.string() and 0 < 2 * counts["text"] < counts.total() - counts["empty"]:
            self._notes.append(f"{self._first[name, 'text']} makes {name} a column of strings.")
        return found
