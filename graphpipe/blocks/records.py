"""Turn a step's result into JSON values, and back by its declared type.

Nothing names a class, so classes may move. Paths are relative, so the work folder may too.
"""

import typing
from types import NoneType
from typing import Any

import cattrs
import numpy as np

from graphpipe.blocks.datasets import Dataset, FileDataset
from graphpipe.storage import Location


def _has_tuple_keys(kind: Any) -> bool:
    return typing.get_origin(kind) is dict and typing.get_origin(typing.get_args(kind)[0]) is tuple


def converter(folder: Location) -> cattrs.Converter:
    made = cattrs.Converter(forbid_extra_keys=True)
    to, back = made.register_unstructure_hook, made.register_structure_hook

    def relative(location: Location) -> str:
        return location.path.removeprefix(f"{folder.path}/")

    def names(given: typing.Sequence[int | str]) -> int | list[int | str]:
        return len(given) if isinstance(given, range) else list(given)

    def pairs(kind: Any) -> Any:
        return list[tuple[*typing.get_args(kind)]]  # type: ignore[misc]

    back(NoneType, lambda *_: None)
    to(Location, relative)
    back(Location, lambda path, _: folder / path)
    to(np.generic, np.generic.item)
    to(np.ndarray, lambda array: [array.dtype.name, array.shape, array.ravel().tolist()])
    back(np.ndarray, lambda saved, _: np.array(saved[2], saved[0]).reshape(saved[1]))
    to(Dataset, lambda data: [relative(data.folder), names(data.names)])
    back(
        Dataset,
        lambda saved, _: FileDataset(
            folder / saved[0], range(saved[1]) if isinstance(saved[1], int) else saved[1]
        ),
    )
    made.register_unstructure_hook_factory(
        _has_tuple_keys, lambda kind: lambda value: made.unstructure([*value.items()], pairs(kind))
    )
    made.register_structure_hook_factory(
        _has_tuple_keys, lambda kind: lambda saved, _: dict(made.structure(saved, pairs(kind)))
    )
    return made
