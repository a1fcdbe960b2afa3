"""Selection uses what the ISA file offers: fused instructions, post-increment and wide moves."""

import pytest

from backend import mir
from backend.select import InstrBuilder
from tests.backend.select.support import Run, inner_mnemonics, keeping, machine_named, opcodes_of, selected

DOT = """kernel k(n: i32, a: i16[n], b: i16[n]) -> i32 {
  var acc = 0
  for i in 0..n { acc += a[i] * b[i] }
  return acc
}"""


def loop_over_pairs(statements):
    return (
        f"kernel k(n: i32, x: i16[2 * n + 2], inout y: i16[2 * n + 2]) {{ for i in 0..n {{ {statements} }} }}"
    )


def test_a_dot_product_is_two_stepping_loads_and_a_mac():
    assert inner_mnemonics(selected(DOT, machine_named("mesh4x4"))) == ["ld.i16", "ld.i16", "mac"]
    assert inner_mnemonics(selected(DOT, machine_named("sc140"))) == ["move.w", "move.w", "imac"]


def test_a_mac_knows_its_two_halves():
    (loop,) = mir.loops(selected(DOT, machine_named("sc140")).body)
    fused = loop.block.operations[-1]
    product, total = fused.apart
    assert [product.instruction.mnemonic, total.instruction.mnemonic] == ["impy", "add"]
    assert total.defines == fused.defines


def test_a_mac_multiplies_where_nothing_else_does():
    machine = keeping(machine_named("mesh4x4"), lambda instruction: instruction.mnemonic != "mul")
    found = selected("kernel k(a: i32, b: i32) -> i32 { return a * b }", machine)
    assert [operation.instruction.mnemonic for operation in mir.operations(found.body)] == ["mac"]


def test_a_mesh_operation_has_one_immediate():
    found = selected("kernel k(a: i32) -> i32 { return clamp(a, 3, 9) }", machine_named("mesh4x4"))
    assert all(len(set(operation.immediates.values())) == 1 for operation in mir.operations(found.body))


@pytest.mark.parametrize(
    ("statements", "wide"),
    [
        ("y[2 * i] = x[2 * i + 1]; y[2 * i + 1] = x[2 * i]", 2),
        ("y[2 * i + 1] = x[2 * i + 2]; y[2 * i + 2] = x[2 * i + 1]", 0),  # not aligned
        ("y[i] = x[i] + x[i + 1]", 0),  # aligned only every other time
        ("y[2 * i] = 1; y[2 * i + 1] = y[x[0] & 1]", 0),  # a load between the stores may see the first
    ],
)
def test_wide_moves_need_alignment_and_freedom_to_move(statements, wide):
    found = selected(loop_over_pairs(statements), machine_named("sc140"))
    assert inner_mnemonics(found).count("move.2w") == wide


@pytest.mark.parametrize("target", ["mesh4x4", "sc140", "vliw4"])
def test_the_toolbox_computes_with_wide_constants_and_branches(target):
    machine = machine_named(target)
    builder, run = InstrBuilder(machine), Run(selected("kernel k() {}", machine), machine, {})
    first, count = builder.move(-1234567)
    second, sum_ = builder.compute("add", count, 1234570, into=builder.address_class)
    run.body([mir.Block((*first, *second))])
    assert run.temps[sum_] == 3
    assert run.body([mir.Block(tuple(builder.branch("le", sum_, 3)))])
    assert not run.body([mir.Block(tuple(builder.branch("gt", sum_, 3)))])


@pytest.mark.parametrize(("target", "masked"), [("mesh4x4", False), ("openedge", True)])
def test_a_shift_count_is_masked_only_where_the_machine_does_not(target, masked):
    found = selected("kernel k(a: i32, b: i32) -> i32 { return b < 32 ? a << b : 0 }", machine_named(target))
    assert (
        any(
            "and" in opcodes_of(operation.instruction) and 31 in operation.immediates.values()
            for operation in mir.operations(found.body)
        )
        == masked
    )
