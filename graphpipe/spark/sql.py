"""Put users' text into SQL, where Spark takes no parameters.

Before it parses a statement, Spark fills in `${name}`, even between quotes.
"""

import re

from graphpipe.errors import InputError
from graphpipe.storage.location import Location


def literal(text: str) -> str:
    return "'" + re.sub(r"['\\$]", lambda sign: f"\\u{ord(sign[0]):04x}", text) + "'"


def identifier(*parts: str) -> str:
    if odd := [part for part in parts if "${" in part]:
        raise InputError(f"Spark's SQL cannot name {odd[0]}, since it holds '${{'. Rename it.")
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def delta_at(table: Location) -> str:
    return f"delta.{identifier(table.spark)}"
