"""Read text as arrays of lines, a bounded block at a time, and share it among tasks."""

import codecs
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.errors import InputError
from graphpipe.importing.files import Source

_HEAD = 2**20
_BLOCK = 2**21
_LONGEST = 2**24
"""These three count characters."""
_PIECE_BYTES = 2**24, 2**27
_LEAST_PIECES = 16
_AS_NUL = "graphpipe-nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", error.end))

Line = tuple[int, str]
"""Its number, from 1, and its text."""


class Piece(NamedTuple):
    """The lines of a source that start within a range of its bytes, or all of them."""

    source: Source
    start: int = 0
    stop: int | None = None


def pieces_of(sources: Sequence[Source], encoding: str) -> list[Piece]:
    """Only plain UTF-8 can be read from the middle."""
    total, pieces = sum(source.size for source in sources), []
    size = min(max(total // _LEAST_PIECES, _PIECE_BYTES[0]), _PIECE_BYTES[1])
    for source in sources:
        if source.is_packed or encoding != "utf-8" or source.size <= size:
            pieces.append(Piece(source))
        else:
            pieces += [Piece(source, at, at + size) for at in range(0, source.size, size)]
    return pieces


def _too_long(source: Source) -> InputError:
    return InputError(f"{source} has a line of over {_LONGEST // 2**20} MiB, which is the most.")


def _line_start(file: pa.NativeFile, source: Source, position: int) -> int:
    """Return where the line after the one at this position starts."""
    if not 0 < position < source.size:
        return min(position, source.size)
    for window in (2**12, _LONGEST):
        first, *rest = file.read_at(window, position).splitlines(keepends=True)
        if rest or position + len(first) == source.size:
            return position + len(first)
    raise _too_long(source)


def blocks(piece: Piece, encoding: str, size: int = _BLOCK) -> Iterator[pa.StringArray]:
    """Yield the lines without their ends. NUL stands for what is not of the encoding."""
    with piece.source.opened() as stream:
        if piece.stop is not None:
            start, stop = (
                _line_start(stream, piece.source, at) for at in (piece.start, piece.stop)
            )
            stream = stream.get_stream(start, stop - start)
        text, mark = io.TextIOWrapper(stream, encoding, _AS_NUL), "\ufeff" * (not piece.start)
        while block := text.read(size):
            if not block.endswith("\n"):
                block += (rest := text.readline(_LONGEST))
                if len(rest) == _LONGEST:
                    raise _too_long(piece.source)
            block, mark = block.removeprefix(mark).removesuffix("\n"), ""
            yield pc.split_pattern(pa.array([block]), "\n").flatten()


def head(source: Source, encoding: str) -> list[Line]:
    first = next(blocks(Piece(source), encoding, _HEAD), None)
    return list(enumerate(first.to_pylist() if first else [], 1))


def not_text(source: Source, line: int, encoding: str) -> InputError:
    return InputError(
        f"Line {line:,} of {source} is not {encoding.upper()} text. Name its --encoding, such as "
        "utf-16 or windows-1252. Save a workbook as CSV first, and give a packed file its ending: "
        ".gz, .bz2, .xz, .zst, .zip or .tar."
    )


def shown(line: str) -> str:
    return repr(line if len(line) <= 80 else line[:77] + "...")
