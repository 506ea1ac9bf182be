"""The errors that graphpipe raises on purpose. Each message gives a cause and a remedy."""

import contextlib
from collections.abc import Iterator


class GraphpipeError(Exception):
    """A failure that needs no stack trace to be understood."""

    exit_status = 1


class InputError(GraphpipeError, ValueError):
    """Bad options or bad input. Nothing that is published has changed."""

    exit_status = 2


class GateError(GraphpipeError):
    """A quality gate refused the run. It is complete, and not published."""

    exit_status = 3


class VanishedError(InputError):
    """The version of a table that the run is tied to cannot be read."""


class UnknownChangeError(GraphpipeError):
    """The change since the previous run is unknown or large, so the job reads everything."""


class BusyError(GraphpipeError):
    """Another process holds the run."""


class DiskFullError(GraphpipeError):
    """A disk or a quota has run out."""


class StorageError(GraphpipeError, OSError):
    """Storage or the network went on failing. The same command may work later."""


class DamageError(GraphpipeError):
    """A file is missing, or is not what was written. The message starts with its name."""

    @classmethod
    def of(cls, work_file: object, fault: str) -> "DamageError":
        return cls(
            f"{work_file} {fault} while the job ran. Run the same command again, which rebuilds it."
        )


@contextlib.contextmanager
def needing(extra: str, subject: str) -> Iterator[None]:
    """Name the extra that brings whatever cannot be imported."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GraphpipeError(
            f'{subject} needs {error.name}, of the {extra} extra: pip install "graphpipe[{extra}]"'
        ) from None
