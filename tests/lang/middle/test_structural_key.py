"""Two versions of a kernel share a key only if they are the same code."""

from attrs import evolve

from lang.middle.analysis.structural_key import structural_key
from lang.middle.builder import IRBuilder
from lang.middle.ir import Op, map_loops
from lang.middle.optimise import optimise
from tests.lang.middle.support import lowered

SOURCE = "kernel k(n: i32, x: i32[n], out y: i32[n]) { for i in 0..n { y[i] = x[i] - i; } }"


def with_each_op(kernel, change):
    def change_loop(loop):
        return evolve(loop, body=tuple(change(node) if isinstance(node, Op) else node for node in loop.body))

    return evolve(kernel, body=map_loops(kernel.body, change_loop))


def test_a_copy_has_the_same_key():
    kernel = optimise(lowered(SOURCE))
    assert structural_key(IRBuilder(kernel.span).rewrite(kernel)) == structural_key(kernel)


def test_opcodes_and_the_order_of_operands_count():
    kernel = optimise(lowered(SOURCE))
    added = with_each_op(kernel, lambda op: evolve(op, opcode="add"))
    swapped = with_each_op(kernel, lambda op: evolve(op, args=op.args[::-1]))
    assert len({structural_key(each) for each in (kernel, added, swapped)}) == 3
