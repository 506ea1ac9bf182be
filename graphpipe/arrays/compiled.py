"""Compile kernels lazily, once each, with a cache on disk where one is writable."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])


@functools.cache
def _sources_digest() -> str:
    """Hash all that is compiled. numba notices only a change in a kernel's own file."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = file.read_bytes()
        if re.search(b"@(kernel|inline|elementwise)", source) or file.name == "limits.py":
            digest.update(source)
    return digest.hexdigest()[:12]


def inline(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(function, error_model="numpy"))


def elementwise(function: F) -> F:
    """Let kernels call a function of whole arrays on single values."""
    return cast(F, register_jitable(function))


def kernel_in_place(function: F) -> F:
    """Compile a function that may write to its arguments. It frees the GIL."""
    function.__qualname__ += f"_{_sources_digest()}"  # It names the cache's files.
    try:
        return cast(F, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
    except RuntimeError:  # No folder is writable.
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))


def kernel(function: F) -> F:
    """Compile a function that reads its array arguments and returns new arrays. It frees the GIL.

    Arguments are passed as read-only views. Arrays mapped from files are read-only anyway,
    and numba would compile once more for each mix of writable and read-only ones.
    """
    name, compiled = function.__qualname__, kernel_in_place(function)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return compiled(*map(_read_only, arguments), **{k: _read_only(v) for k, v in named.items()})

    call.__qualname__ = name
    return cast(F, call)


def _read_only(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value._make(map(_read_only, value)) if hasattr(value, "_make") else value
    view = np.ascontiguousarray(value).view()
    view.flags.writeable = False
    return view


instruction: Callable[[Any], Any] = intrinsic
"""Defines a function for kernels by the machine code that it stands for."""
AHEAD = 16
"""How many turns of a loop it takes for a `prefetch` to arrive."""


def address(context: Any, builder: Any, signature: Any, arguments: Any, kind: ir.Type) -> Any:
    """Point to a `kind` at an `instruction`'s first two arguments: a flat array, and a position."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


def prefetch_pointer(builder: Any, pointer: Any) -> None:
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
    builder.call(function, [pointer, word(0), word(3), word(1)])


@instruction
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Begin to load `array[at]` into the cache. A position that is out of bounds does no harm."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        prefetch_pointer(builder, address(context, builder, signature, arguments, ir.IntType(8)))
        return context.get_dummy_value()

    return numba.void(array, numba.int64), code


@inline
def mix(value: int, seed: int) -> int:
    """Hash an integer to 62 bits."""
    x = (np.uint64(value) + np.uint64(seed) * np.uint64(0xD1B54A32D192ED03)) + np.uint64(1)
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64((x ^ (x >> np.uint64(32))) >> np.uint64(2))  # type: ignore[return-value]


@kernel
def hashed(values: np.ndarray, seed: int) -> np.ndarray:
    result = np.empty(len(values), np.int64)
    for i in range(len(values)):
        result[i] = mix(values[i], seed)
    return result


@kernel
def hashed_rows(rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    result = seeds.copy()
    for i in range(len(rows)):
        for value in rows[i]:
            result[i] = mix(np.int64(value), result[i])  # type: ignore[arg-type]
    return result


def derive(seed: int, *steps: int) -> int:
    """Return an independent seed for a numbered step of the work."""
    return int(np.random.SeedSequence([seed, *steps]).generate_state(1)[0])
