"""Make batches ahead, on a thread, in step with the other ranks."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from graphpipe.errors import GraphpipeError
from graphpipe.reading.world import World

T = TypeVar("T")
Made = tuple[list[T], int]
"""Some steps' batches, and how many of that size the memory allows. All ranks agree on that."""


class Prefetcher:
    """A group of batches shares round trips and rows. One is used while the next is made.

    What has been ordered is made, in order, even if the pass is left early. So all ranks make the
    same groups, however far each one's thread had got.
    """

    def __init__(self, most: int, world: World | None) -> None:
        """Give the `world` if making batches is a collective."""
        self._most, self._world, self._has_failed = most, world, False
        self._threads: dict[int, ThreadPoolExecutor] = {}
        """By process, since a fork leaves threads behind."""

    def __reduce__(self) -> tuple[type, tuple[int, World | None]]:
        return Prefetcher, (self._most, self._world)

    def map(self, make: Callable[[range], Made[T]], steps: range) -> Iterator[T]:
        """The first groups are small, so that a pass starts at once."""
        if self._world and not self._has_failed:
            self._world.set_apart()
        thread = self._threads.setdefault(os.getpid(), ThreadPoolExecutor(1, "graphpipe-loader"))
        ordered, ready = deque[Future[Made[T]]](), deque[T]()
        left, size, ahead = steps, 1, 1
        while steps:
            group = left[: min(size, max(ahead // 2, 1))]
            if group and group[-1] <= steps[0] + ahead:
                ordered.append(thread.submit(self._guarded, make, group))
                left, size = left[len(group) :], 2 * len(group)
            elif ready:
                steps = steps[1:]
                yield ready.popleft()
            else:
                ready, ahead = self._taken(ordered.popleft())

    def _taken(self, future: Future[Made[T]]) -> tuple[deque[T], int]:
        batches, allowed = future.result()
        return deque(batches), min(allowed, self._most)

    def _guarded(self, make: Callable[[range], Made[T]], steps: range) -> Made[T]:
        if self._has_failed:
            raise GraphpipeError("This loader has failed, and is out of step. Make it anew.")
        try:
            return make(steps)
        except BaseException:
            if self._world:
                self._has_failed = True
                self._world.hang_up()
            raise
