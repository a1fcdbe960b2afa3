"""Tidies a kernel after a rewrite, so that no pass has to."""

from __future__ import annotations

from lang.middle.ir import Kernel, count_nodes
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.middle.transforms.store_forwarding import forward_stores

_MAX_CLEANUP_ROUNDS = 4  # a bound on compile time


def cleanup(kernel: Kernel) -> Kernel:
    """Simplify, and remove redundant accesses and dead code, for as long as one removal uncovers another."""
    for _ in range(_MAX_CLEANUP_ROUNDS):
        before = count_nodes(kernel.body)
        kernel = forward_stores(kernel)  # which, like every `Simplifier`, folds and numbers values as it goes
        kernel = eliminate_dead_code(kernel)
        if count_nodes(kernel.body) >= before:
            break
    return kernel
