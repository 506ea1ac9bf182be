"""Make batches ahead, on a thread, in step with the other ranks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from graphpipe.errors import GraphpipeError
from graphpipe.reading.world import World

T = TypeVar("T")


class Prefetcher:
    """What has been ordered is made, in order, even if the pass is left early.

    So all ranks make the same batches, however far each one's thread had got.
    """

    def __init__(self, ahead: int, world: World | None) -> None:
        """Give the `world` if making a batch is a collective."""
        self._ahead, self._world, self._has_failed = ahead, world, False
        self._thread = ThreadPoolExecutor(1, "graphpipe-loader")

    def __reduce__(self) -> tuple[type, tuple[int, World | None]]:
        return Prefetcher, (self._ahead, self._world)

    def map(self, make: Callable[[int], T], steps: Iterable[int]) -> Iterator[T]:
        if self._world and not self._has_failed:
            self._world.set_apart()
        ordered: deque[Future[T]] = deque()
        for step in steps:
            ordered.append(self._thread.submit(self._guarded, make, step))
            if len(ordered) > self._ahead:
                yield ordered.popleft().result()
        while ordered:
            yield ordered.popleft().result()

    def _guarded(self, make: Callable[[int], T], step: int) -> T:
        if self._has_failed:
            raise GraphpipeError("This loader has failed, and is out of step. Make it anew.")
        try:
            return make(step)
        except BaseException:
            if self._world:
                self._has_failed = True
                self._world.hang_up()
            raise
