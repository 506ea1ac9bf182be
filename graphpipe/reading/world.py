"""The ranks of a process group, and which of them holds which part."""

import math
import uuid
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist

from graphpipe.errors import GraphpipeError, InputError
from graphpipe.reading.connections import gloo_options
from graphpipe.reading.files import PartFiles
from graphpipe.reading.run_files import RunFiles

T = TypeVar("T")
_groups: "weakref.WeakSet[Any]" = weakref.WeakSet()


def parts_of_rank(num_parts: int, rank: int, world_size: int) -> range:
    """Return the parts that a rank holds unless it says otherwise: an even, contiguous share."""
    return range(rank * num_parts // world_size, (rank + 1) * num_parts // world_size)


def device_of(backend_config: str) -> torch.device:
    """NCCL moves only CUDA tensors, and Gloo's all-to-all only CPU tensors."""
    if "nccl" in backend_config and ("cpu:" not in backend_config or torch.cuda.is_available()):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def is_initialized() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def _members(group: Any) -> list[int] | None:
    try:
        return list(dist.get_process_group_ranks(group or dist.group.WORLD))
    except (KeyError, ValueError):  # It has been destroyed.
        return None


def _as_bytes(rows: torch.Tensor) -> torch.Tensor:
    """Backends lack some types. One number may have any stride, which `view` would refuse."""
    return rows.detach().contiguous().as_strided([rows.numel()], [1]).view(torch.uint8)


class World:
    """With no process group, this process is a world of one."""

    def __init__(self, group: Any = None, *, required: bool = False) -> None:
        self._group, self.rank, self.size, self.device = group, 0, 1, torch.device("cpu")
        self._found, self._apart = True, cast(Any, None)
        self.bytes_sent = 0
        self.has_group = self._joined = is_initialized()
        if self._joined:
            self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
            self.device, self._members = device_of(dist.get_backend_config(group)), _members(group)
            _groups.update([] if group is None else [group])
        elif required:
            raise GraphpipeError(
                "There is no process group. Call torch.distributed.init_process_group on every "
                "rank first. In one process, use Run.degrees."
            )

    def __getstate__(self) -> dict[str, Any]:
        """A process group cannot be pickled. It is found again by its members when it is needed."""
        lost = {"_group": None, "_apart": None, "_found": False}
        return self.__dict__ | lost | {"_joined": self.size > 1}

    @property
    def is_too_early(self) -> bool:
        """Say if this was made before a process group of several ranks that is there by now."""
        return not self.has_group and is_initialized() and dist.get_world_size() > 1

    def set_apart(self) -> None:
        """A collective. From now on `exchange` has connections of its own, for another thread.

        `new_group` would not do: it needs ranks outside this group to take part.
        """
        if self.size > 1 and self._apart is None:
            name = f"graphpipe/{self.gather(uuid.uuid4().hex)[0]}"
            store = dist.PrefixStore(name, dist.distributed_c10d._get_default_store())
            options = gloo_options(self.group or dist.group.WORLD)
            self._apart = dist.ProcessGroupGloo(store, self.rank, self.size, options)
            self.device = torch.device("cpu")
            self.gather(None)  # Or a quick rank could close them while another is still connecting.

    def hang_up(self) -> None:
        """Close those connections, so that the other ranks fail rather than wait."""
        self._apart = None

    @property
    def group(self) -> Any:
        if not self._found:
            groups = [None, *_groups] if is_initialized() else []
            same = [g for g in groups if _members(g) == self._members]
            if not same or dist.get_rank(same[0]) != self.rank:
                raise GraphpipeError(
                    f"This object was saved as rank {self.rank} of {self.size}, and holds just "
                    "that rank's share. Load it on that rank, or make it anew."
                )
            self._group, self._found = same[0], True
        return self._group

    def parts(self, count: int, given: Iterable[int] | None) -> list[int]:
        """Return those that this rank holds."""
        chosen = parts_of_rank(count, self.rank, self.size) if given is None else given
        return sorted({int(part) for part in chosen})

    def gather(self, value: T) -> list[T]:
        """Return every rank's small value."""
        values = [value] * self.size
        if self._joined:
            dist.all_gather_object(values, value, self.group)
        return values

    def together(self, work: Callable[[], T]) -> T:
        """Do local work. If it fails on any rank, raise on all, so that none is left waiting."""
        try:
            result = work()
        except Exception as error:
            self.gather((str(error), isinstance(error, InputError)))
            raise
        failures: list[tuple[str, bool] | None] = self.gather(None)
        for rank, failure in enumerate(failures):
            if failure:
                raise (InputError if failure[1] else GraphpipeError)(
                    f"On rank {rank}: {failure[0]}"
                )
        return result

    def counts_from(self, counts: list[int]) -> list[int]:
        """Tell each rank how many rows will come, and learn how many each will send."""
        ones = [1] * self.size
        return self.exchange(torch.tensor(counts, dtype=torch.int64), ones, ones).tolist()

    def from_all(self, rows: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
        """Return the rows of all ranks end to end, and how many each gave."""
        counts = self.counts_from(sent := [len(rows)] * self.size)
        return self.exchange(torch.cat([rows] * self.size), sent, counts), counts

    def exchange(self, rows: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
        """Send each rank its run of `rows`, and return the runs that come back, in rank order."""
        return self.sending(rows, sent, received)()

    def sending(
        self, rows: torch.Tensor, sent: list[int], received: list[int]
    ) -> Callable[[], torch.Tensor]:
        """Begin an `exchange`, and return what waits for it. Until then `rows` must not change."""
        if self.size == 1:
            return lambda: rows
        width, device = math.prod(rows.shape[1:]) * rows.element_size(), rows.device
        self.bytes_sent += (len(rows) - sent[self.rank]) * width
        result = torch.empty((sum(received), *rows.shape[1:]), dtype=rows.dtype, device=self.device)
        into, out = (_as_bytes(t).view(len(t), width) for t in (result, rows.to(self.device)))
        begun: list[Any]  # No traceback may hold on to it, or `hang_up` would close nothing.
        if self._apart is None:
            begun = [dist.all_to_all_single(into, out, received, sent, self.group, async_op=True)]
        else:
            begun = [self._apart.alltoall_base(into, out, received, sent)]

        def arrived() -> torch.Tensor:
            begun.pop().wait()
            return result.to(device)

        return arrived


class Holding:
    """A rank's parts of a run. Making one is a collective."""

    def __init__(
        self, run: RunFiles, parts: Iterable[int] | None, world: World, *, exclusive: bool = True
    ) -> None:
        self.run, self.types, self.world = run, run.types, world
        self.parts = world.parts(run.types.parts, parts)
        self.files: list[PartFiles] = world.together(lambda: [run.part(p) for p in self.parts])
        claims = world.gather((run.manifest["run_id"], run.manifest.get("fingerprint"), self.parts))
        if len({claim[:2] for claim in claims}) > 1:
            raise InputError("The ranks have opened different runs. Name one run id on all.")
        self.holders = np.full(run.types.parts, -1)
        """The rank that answers for each part: the first that holds it."""
        for rank, (_, _, held) in reversed(list(enumerate(claims))):
            if exclusive and (twice := [part for part in held if self.holders[part] >= 0]):
                raise InputError(f"Two ranks hold part {twice[0]}. Give each part to one rank.")
            self.holders[held] = rank
        if len(missing := np.flatnonzero(self.holders < 0)):
            raise InputError(f"No rank holds part {missing[0]}. Give each part to one rank.")

    def owned(self, node_type: str) -> int:
        return sum(files.owned(node_type) for files in self.files)

    def slots(self, node_type: str, ids: np.ndarray) -> np.ndarray:
        """Return where some of the `owned_ids` stand among them."""
        offsets, parts = self.types.offsets(node_type), np.array(self.parts, np.int64)
        shifts = offsets[parts + 1] - np.cumsum(offsets[parts + 1] - offsets[parts])
        return np.asarray(ids - shifts[np.searchsorted(offsets[parts + 1], ids, side="right")])

    def owned_ids(self, node_type: str) -> np.ndarray:
        ranges = [f.first(node_type) + np.arange(f.owned(node_type)) for f in self.files]
        return np.concatenate([np.zeros(0, np.int64), *ranges])

    def split_ends(self, edge_type: str, split: str) -> np.ndarray:
        """Return the sources and the targets of a split's edges that this rank stores."""
        file = self.types.edge_split_file(split, edge_type)
        found = [files.global_ends(edge_type, files.array(file)) for files in self.files]
        return np.concatenate([np.zeros((2, 0), np.int64), *found], axis=1)
