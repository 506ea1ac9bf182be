"""Keep rows in a file that has no name, and so goes away with its last user."""

import os
import tempfile
import weakref

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor

Form = tuple[torch.dtype, tuple[int, ...]]


class Spill:
    """Rows are written and only then mapped, so that a full disk is an error and no signal."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._file, self._count = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.form: Form | None = None

    def append(self, rows: torch.Tensor) -> None:
        form = rows.dtype, tuple(rows.shape[1:])
        if self.form not in (None, form):
            raise InputError(f"A layer gave rows of {self.form}, and then of {form}.")
        self.form, self._count = form, self._count + len(rows)
        self._file.write(rows.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)

    def mapped(self, form: Form, count: int) -> torch.Tensor:
        """The mapping is a shared one, since the system refuses a private one beyond its memory."""
        if self._count != count or self.form not in (None, form):
            raise InputError(f"A layer gave rows of {form} for only some vertices of a type.")
        self._file.flush()
        if not self._file.tell():
            return torch.empty(count, *form[1], dtype=form[0])
        return tensor(np.memmap(self._file, mode="r+")).view(form[0]).view(count, *form[1])
