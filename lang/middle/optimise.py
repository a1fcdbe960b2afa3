"""The passes that pay on every machine. `backend.tune` chooses among those that depend on one."""

from __future__ import annotations

from lang.middle.analysis.local_arrays import subscripting_loops
from lang.middle.ir import Kernel
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.middle.transforms.scalar_promotion import promote_elements
from lang.middle.transforms.store_forwarding import forward_memory
from lang.middle.transforms.unroll import Unrolling, count_nodes, unroll_as_asked, unroll_loops

ALWAYS_PROMOTED = 4  # elements that any machine has registers to spare for
_ROUNDS = 4


def optimise(kernel: Kernel) -> Kernel:
    kernel = cleanup(kernel)
    for rewrite in (unroll_as_asked, _unroll_for_locals):
        if (rewritten := rewrite(kernel)) is not kernel:
            kernel = cleanup(rewritten)
    return cleanup(promote_elements(kernel, ALWAYS_PROMOTED))


def _unroll_for_locals(kernel: Kernel) -> Kernel:
    return unroll_loops(kernel, dict.fromkeys(subscripting_loops(kernel), Unrolling(0)))


def cleanup(kernel: Kernel) -> Kernel:
    """Simplified, with redundant accesses and dead code gone. One removal often uncovers another."""
    for _ in range(_ROUNDS):
        before = count_nodes(kernel.body)
        kernel = eliminate_dead_code(forward_memory(kernel))
        if count_nodes(kernel.body) >= before:
            break
    return kernel
