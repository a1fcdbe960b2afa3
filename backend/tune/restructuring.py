"""Lists the rewrites that change which nests a kernel has, in the order in which the tuner tries them.

To add one, write a function from a `Kernel` to a `Kernel` that returns its argument when it has nothing to
do, and give it a row in `RESTRUCTURINGS`. The function is given one region at a time, cut out as a kernel of
its own, before the work is divided among cores. It may add arrays, and need not clean up after itself.
"""

from __future__ import annotations

from collections.abc import Callable

from attrs import frozen

from lang.middle.ir import Kernel


@frozen
class Restructuring:
    """One such rewrite. Of its variants, such as several lengths of strip, the best is kept if it pays."""

    name: str  # completes "trying to ... at line 7" in the progress display
    variants: tuple[Callable[[Kernel], Kernel], ...]
    loops: int = 1  # how many neighbouring loops make a region, with whatever stands between them


RESTRUCTURINGS: tuple[Restructuring, ...] = ()
