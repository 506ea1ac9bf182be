"""Count this process's calls to storage, and the bytes that they move."""

import threading
from collections import Counter

_lock, _counts = threading.Lock(), Counter[str]()


def count(**amounts: int) -> None:
    with _lock:
        _counts.update(amounts)


def so_far() -> Counter[str]:
    with _lock:
        return _counts.copy()
