"""Turn a checkpoint's result into JSON values, and back by its declared type.

Nothing names a class, so classes may move. Paths are relative, so the work folder may too.
"""

from types import NoneType
from typing import Any, get_args, get_origin

import cattrs
import numpy as np

from graphpipe.blocks.exchange import Blocks, Received
from graphpipe.blocks.results import Result
from graphpipe.storage.location import Location


def _has_tuple_keys(kind: Any) -> bool:
    return get_origin(kind) is dict and get_origin(get_args(kind)[0]) is tuple


def _pairs(kind: Any) -> Any:
    return list[tuple[*get_args(kind)]]  # type: ignore[misc]


def _is_blocks(kind: Any) -> bool:
    return Blocks in (kind, get_origin(kind))


def converter(folder: Location) -> cattrs.Converter:
    def relative(location: Location) -> str:
        return location.path.removeprefix(f"{folder.path}/")

    def save_blocks(data: Any) -> list[Any]:
        return [data.receivers, made.unstructure(data.stores, tuple[Result, ...])]

    def load_blocks(saved: list[Any], kind: Any) -> Blocks[Any]:
        (held,) = get_args(kind)
        record = get_args(held)[0] if get_origin(held) is Received else held
        return Blocks(record, made.structure(saved[1], tuple[Result, ...]), saved[0])

    made = cattrs.Converter(forbid_extra_keys=True)
    to, back = made.register_unstructure_hook, made.register_structure_hook
    back(NoneType, lambda *_: None)
    to(bytes, bytes.hex)
    back(bytes, lambda text, _: bytes.fromhex(text))
    to(Location, relative)
    back(Location, lambda path, _: folder / path)
    to(np.ndarray, lambda array: [array.dtype.name, array.shape, array.ravel().tolist()])
    back(np.ndarray, lambda saved, _: np.array(saved[2], saved[0]).reshape(saved[1]))
    made.register_unstructure_hook_func(_is_blocks, save_blocks)
    made.register_structure_hook_func(_is_blocks, load_blocks)
    made.register_unstructure_hook_factory(
        _has_tuple_keys, lambda kind: lambda value: made.unstructure([*value.items()], _pairs(kind))
    )
    made.register_structure_hook_factory(
        _has_tuple_keys, lambda kind: lambda saved, _: dict(made.structure(saved, _pairs(kind)))
    )
    return made
