"""The stated limits on a kernel. Each is far above real use, and passing one is refused with its name."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_TOKENS = 100_000  # in one file
MAX_FILES = 1_000  # that one program imports or reads tables from
MAX_BRACKET_DEPTH = 100
MAX_TREE_DEPTH = 2_000  # of operators and statements, with helpers inlined; `a + b + c` is two deep
MAX_LOOP_DEPTH = 16
MAX_INLINED_SIZE = 50_000  # operators and statements
MAX_RANK = 4
MAX_ELEMENTS = 1 << 24  # in one array, vector or matrix
MAX_DATA_BYTES = 128 << 20  # in an input file
MAX_STEPS = 50_000_000  # loop iterations and vector elements in one interpreted run

_FRAMES_PER_LEVEL = 10  # Python calls that a walker makes for one level of a tree
_CALLER_FRAMES = 1000  # Python's usual limit, left for whoever calls the walker


class _RecursionLimit:
    """Python has one limit for all threads, so the first to need room raises it and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.original = 0
        self.raised = 0

    def acquire(self) -> None:
        with self.lock:
            if self.users == 0:
                self.original = sys.getrecursionlimit()
                self.raised = max(self.original, _CALLER_FRAMES + _FRAMES_PER_LEVEL * MAX_TREE_DEPTH)
                sys.setrecursionlimit(self.raised)
            self.users += 1

    def release(self) -> None:
        with self.lock:
            self.users -= 1
            # A limit that the calling program has set in the meantime stands.
            if self.users == 0 and sys.getrecursionlimit() == self.raised:
                sys.setrecursionlimit(self.original)


_RECURSION_LIMIT = _RecursionLimit()


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Make room on Python's stack to walk the deepest tree that the limits allow."""
    _RECURSION_LIMIT.acquire()
    try:
        yield
    finally:
        _RECURSION_LIMIT.release()
