"""The stated limits on a kernel. Each is far above real use, and passing one is refused with its name."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

MAX_TOKENS = 100_000
MAX_BRACKET_DEPTH = 100
MAX_TREE_DEPTH = 2_000  # of operators and statements, with helpers inlined; `a + b + c` is two deep
MAX_LOOP_DEPTH = 16
MAX_INLINED_SIZE = 50_000  # operators and statements
MAX_RANK = 4
MAX_ELEMENTS = 1 << 24  # in one array, vector or matrix
MAX_DATA_BYTES = 128 << 20  # in an input file
MAX_STEPS = 50_000_000  # loop iterations and vector elements in one interpreted run

_FRAMES_PER_LEVEL = 10


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room on Python's stack to walk the deepest tree that the limits allow."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 1000 + _FRAMES_PER_LEVEL * MAX_TREE_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
