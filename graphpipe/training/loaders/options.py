"""The arguments that all loaders take."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import choose
from graphpipe.sampling.sampler import Fanouts
from graphpipe.training.fetch.features import STORED

Times: TypeAlias = int | date | np.datetime64 | Sequence[int | date] | np.ndarray | torch.Tensor


class Options(NamedTuple):
    fanouts: Fanouts
    batch_size: int
    shuffle: bool
    seed: int
    mode: str
    parts: list[int] | None
    held_out: list[str] | None
    device: torch.device
    group: Any
    sampler: str
    cache: float
    prefetch: int
    dtype: torch.dtype | str
    weight: str | None
    temporal: str | None
    seed_time: Times | None
    drop_last: bool

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        given = cls(*(arguments[name] for name in cls._fields))
        choose(given.mode, ["shared", "distributed"], "mode")
        if given.batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {given.batch_size}.")
        if not 0 <= given.cache < math.inf:
            raise InputError(f"cache must be a share from 0, such as 0.25, not {given.cache}.")
        if not isinstance(given.prefetch, int) or given.prefetch < 0:
            raise InputError(f"prefetch must be a count of at least 0, not {given.prefetch}.")
        if not (isinstance(given.dtype, torch.dtype) or given.dtype == STORED):
            raise InputError(f"dtype must be a torch dtype or 'stored', not {given.dtype!r}.")
        parts = None if given.parts is None else list(given.parts)
        return given._replace(parts=parts, device=torch.device(given.device))

    @property
    def asks(self) -> bool:
        return self.mode == "distributed"
