"""The options of `graphpipe import`."""

import codecs
import io
from typing import Annotated, Literal

from pydantic import AfterValidator

from graphpipe.settings.models import Folder, Model, Names, option

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _separator(text: str) -> str:
    text = SEPARATORS.get(text, text)
    if not text or set(text) & set('"\r\n'):
        raise ValueError("give tab, space, or the signs between fields")
    return text


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError("give a name such as utf-8, utf-16 or windows-1252") from None
    return codecs.lookup(name).name.removesuffix("-sig")


class ImportOptions(Model):
    file: str
    table: Folder
    format: Literal["text", "mtx", "parquet"] | None = option(
        None, "text|mtx|parquet", "By default, from the file's name."
    )
    member: str | None = option(None, "NAME", "The list within an archive, or a pattern for many.")
    encoding: Annotated[str, AfterValidator(_encoding)] | None = option(
        None, "NAME", "Such as windows-1252. By default UTF-8, or UTF-16 that is marked so."
    )
    decimal: Literal[".", ","] | None = option(
        None, "SIGN", "The decimal sign: ',' reads 0,5 as a half. By default, '.'."
    )
    separator: Annotated[str, AfterValidator(_separator)] | None = option(
        None, "SIGN", "Such as ';', tab or space. By default, what the name and the lines show."
    )
    header: bool | None = option(None, "", "Whether the first line names the columns.")
    columns: Names | None = option(None, "LIST", "Names for the columns, in the file's order.")
    src: str | None = option(None, "COLUMN", "The column of sources.")
    dst: str | None = option(None, "COLUMN", "The column of targets.")
    id: str | None = option(None, "COLUMN", "The column of ids in a vertex list.")
    vertices: bool = option(False, "", "The file lists vertices, not edges.")
    ids: Literal["auto", "integer", "string"] = option(
        "auto", "auto|integer|string", "auto takes integers if every id is written as one."
    )
    comment: str | None = option(
        None, "SIGN", "Starts a comment line; '' for none. By default '#' or '%', if that is no id."
    )
    skip: int = option(0, "N", "Lines to skip at the top, such as a title.", ge=0)
    mode: Literal["error", "overwrite", "append"] = option(
        "error", "error|overwrite|append", "What to do if the table exists."
    )

    @property
    def roles(self) -> list[str]:
        return ["id"] if self.vertices or self.id else ["src", "dst"]
