"""What disks, power cuts and clean-up jobs do to a file."""

import functools
import os

from hypothesis import strategies as st


def flip(place, file):
    data = bytearray(file.read_bytes() or b"\0")
    data[place // 8 % len(data)] ^= 1 << place % 8
    file.write_bytes(data)


def cut(place, file):
    os.truncate(file, place % max(file.stat().st_size - 1, 1))


def empty(_, file):
    file.write_bytes(b"")


def remove(_, file):
    file.unlink()


KINDS = [flip, flip, flip, cut, empty, remove]
damages = st.builds(functools.partial, st.sampled_from(KINDS), st.integers(0, 2**30))


def files_below(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())
