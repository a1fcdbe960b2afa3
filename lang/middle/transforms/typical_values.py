"""Gives a kernel a second copy of its body, in which the scalars have their typical values as constants.

This is value specialisation (Muth, Watterson and Debray, 2000). With constant counts, that copy needs no
guards, no remainders and no short loops, and its subscripts are easier to tell apart. Each copy stands in a
loop that runs once or never.
"""

from __future__ import annotations

from functools import reduce

from attrs import evolve

from lang.middle import ir
from lang.middle.algebra import ZERO
from lang.middle.builder import Substitution, zero
from lang.middle.ir import Const, Kernel, Operand
from lang.middle.transforms.loop_builder import LoopBuilder, Values


def version_for_typical_values(kernel: Kernel) -> Kernel:
    """Return the kernel with a copy for its typical values, if its loops read any of those scalars."""
    used = set(ir.all_operands(kernel.body))
    typical = {name: value for name, value in kernel.typical if kernel.scalars[name] in used}
    if not typical or not ir.child_loops(kernel.body):
        return kernel
    constants = Substitution()
    for name, value in typical.items():
        scalar = kernel.scalars[name]
        constants[scalar] = Const(scalar.type.wrap(value), scalar.type)

    build = LoopBuilder(kernel)

    def copy_under(condition: Operand, new: Substitution, before: Values) -> Values:
        def body() -> Values:
            build.copy(kernel.body, new)
            return [new(output) for output in kernel.outputs]

        return build.only_if(
            ir.child_loops(kernel.body)[0], condition, before, body, unusual=new is not constants
        )

    tests = [build.op("eq", scalar, constant) for scalar, constant in constants.items()]
    is_typical = reduce(lambda a, b: build.op("and", a, b), tests)
    outputs: Values = [zero(output.type) for output in kernel.outputs]
    # The general copy comes first, so that the other need not keep the parameters alive for it.
    outputs = copy_under(build.op("eq", is_typical, ZERO), Substitution(), outputs)
    with build.version("a copy for " + " and ".join(f"{name} = {value}" for name, value in typical.items())):
        outputs = copy_under(is_typical, constants, outputs)
    return evolve(kernel, body=build.finish(), result=outputs[0] if outputs else None)
