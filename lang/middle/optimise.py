"""Runs the passes that pay on every machine. `backend.tune` chooses among those that depend on one."""

from __future__ import annotations

from collections.abc import Callable

from lang.middle.analysis.local_arrays import subscripting_loops
from lang.middle.ir import Kernel
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.dead_fills import remove_dead_fills
from lang.middle.transforms.scalar_promotion import promote_elements
from lang.middle.transforms.unroll import FULL_UNROLLING, unroll_as_requested, unroll_loops

_ALWAYS_PROMOTED = 4  # elements that any machine has registers to spare for


def optimise(kernel: Kernel) -> Kernel:
    """Return the kernel after every machine-independent pass."""
    kernel = cleanup(kernel)
    kernel = _run(unroll_as_requested, kernel)
    kernel = _run(unroll_over_small_arrays, kernel)
    kernel = _run(promote_few_elements, kernel)
    return _run(remove_dead_fills, kernel)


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
