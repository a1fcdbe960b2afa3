"""What legalisation hands to the tree cover: the IR's nodes, under stricter rules than the middle end's.

- Every operation has an instruction on the machine, but for the `low` word of an accumulator.
- An access's place has one subscript, which is its byte address, and no sizes. So has a region of an
  intrinsic, whose subscript is an address in the region's own space.
- Every load and store belongs to a `MemOp`. The lanes of one `MemOp` stand together and share one place.
- Nothing reads a loop's `index`. Where one is needed, it is an ordinary carried value.

Of the middle end's passes, only dead-code elimination may run on such code, since it reads no subscripts.
"""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from backend.select.patterns import AccessKind
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.ranges import Ranges
from lang.middle.ir import Body, MachineOp, Op, Operand, Value


@frozen(eq=False)
class MemOp:
    """The loads or stores that one memory instruction will make."""

    kind: AccessKind
    lanes: tuple[MemoryAccess, ...]
    # The step that it does as a post-increment: an addition, or else the operands of a modulo mode.
    increment: Op | MachineOp | None = None


@frozen
class LegalCode:
    """A body that obeys the rules above, with what the tree cover must know of it."""

    body: Body
    outputs: tuple[Operand, ...]  # what is read after the body
    ranges: Ranges
    mem_ops: Mapping[MemoryAccess, MemOp]
    # The class of an incoming or a carried value. One that is not listed is in the data class.
    register_classes: Mapping[Value, str]
