"""Runs the passes that pay on every machine. `backend.tune` chooses among those that depend on one."""

from __future__ import annotations

from collections.abc import Callable

from lang.middle.analysis.local_arrays import subscripting_loops
from lang.middle.ir import Kernel, count_nodes
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.middle.transforms.scalar_promotion import promote_elements
from lang.middle.transforms.store_forwarding import forward_stores
from lang.middle.transforms.unroll import FULL_UNROLLING, unroll_as_requested, unroll_loops

_ALWAYS_PROMOTED = 4  # elements that any machine has registers to spare for
_MAX_CLEANUP_ROUNDS = 4  # a bound on compile time


def optimise(kernel: Kernel) -> Kernel:
    """Return the kernel after every machine-independent pass."""
    kernel = cleanup(kernel)
    kernel = _run(unroll_as_requested, kernel)
    kernel = _run(unroll_over_small_arrays, kernel)
    return _run(promote_few_elements, kernel)


def cleanup(kernel: Kernel) -> Kernel:
    """Simplify, and remove redundant accesses and dead code, for as long as one removal uncovers another."""
    for _ in range(_MAX_CLEANUP_ROUNDS):
        before = count_nodes(kernel.body)
        kernel = forward_stores(kernel)  # which, like every `Simplifier`, folds and numbers values as it goes
        kernel = eliminate_dead_code(kernel)
        if count_nodes(kernel.body) >= before:
            break
    return kernel


def unroll_over_small_arrays(kernel: Kernel) -> Kernel:
    """Unroll in full the loops that keep a small local array from living in registers."""
    return unroll_loops(kernel, dict.fromkeys(subscripting_loops(kernel), FULL_UNROLLING))


def promote_few_elements(kernel: Kernel) -> Kernel:
    """Keep in registers as many array elements as any machine has room for."""
    return promote_elements(kernel, _ALWAYS_PROMOTED)


def _run(transform: Callable[[Kernel], Kernel], kernel: Kernel) -> Kernel:
    """Run a pass and clean up after it. A pass that has nothing to do may return the kernel itself."""
    transformed = transform(kernel)
    return kernel if transformed is kernel else cleanup(transformed)
