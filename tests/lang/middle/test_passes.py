"""Each pass does what it is for, and keeps the meaning while doing so."""

import pytest
from attrs import evolve

from lang.diagnostics import Diagnostic
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import carried_by, dependences
from lang.middle.analysis.jamming import can_jam
from lang.middle.analysis.reductions import reductions
from lang.middle.ir import Op, Store, loops
from lang.middle.optimise import optimise
from lang.middle.printer import format_kernel
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.interchange import interchange
from lang.middle.transforms.predictive_commoning import reuse_loads
from lang.middle.transforms.reassociate import reassociate
from lang.middle.transforms.recurrences import shorten_recurrences
from lang.middle.transforms.unroll import Unrolling, unroll_loops
from lang.middle.verifier import MalformedIR, verify_ir
from tests.lang.middle.support import assert_same, census, hot, lowered

HEAD = "kernel k(n: i32, x: i16[2 * n + 9], inout a: i32[n * n + 2 * n + 9], inout m: i32[n][n]) -> i32"


def kernel_of(statements):
    source = lowered(f"{HEAD} {{ var s = 0\n{statements}\nreturn s }}")
    optimised = verify_ir(optimise(source))
    assert_same(source, optimised)
    return optimised


def after(kernel, rewritten):
    rewritten = verify_ir(cleanup(rewritten))
    assert_same(kernel, rewritten)
    return rewritten


def recurrence_length(loop, carried):
    depth = {carried.value: 0}
    for op in (node for node in loop.body if isinstance(node, Op)):
        if steps := [depth[arg] for arg in op.args if arg in depth]:
            depth[op.result] = max(steps) + 1
    return depth[carried.next]


@pytest.mark.parametrize(
    ("statement", "left"),
    [
        ("a[i] = x[i] > n ? x[i] : n", "load max store"),
        ("a[i] = x[i] < 0 ? -x[i] : x[i]", "load abs store"),
        ("a[i] = clamp(a[i], -32768, 32767)", "load sat16 store"),
        ("a[i] = a[i] << 3 | a[i] >>> 29", "load rotl store"),
        ("a[i] = i16(x[i]) + n * n", "load add store"),
        ("a[i] = i % 8", "and store"),
        ("a[i] = 1; a[i] += x[i]", "load add store"),
        ("if x[i] { a[i] = 1 } else { a[i] = n }", "load select store"),
        ("a[3] += x[i]", "load add"),
        ("a[i] = x[n]", "store"),
        ("var t: i32[2]; t[0] = x[i]; t[1] += t[0]; a[i] = t[1]", "load store"),
        ("a[i] = a[3] + 1", "load add store"),
    ],
)
def test_what_is_left_in_the_loop(statement, left):
    assert sorted(census(hot(kernel_of(f"for i in 0..n {{ {statement} }}")).body).elements()) == sorted(
        left.split()
    )


def test_a_hoisted_load_does_not_run_for_an_empty_loop():
    kernel = kernel_of("for i in 0..n { s += m[n - 1][0] * i }")
    assert census(hot(kernel).body)["load"] == 0


def test_a_small_local_array_vanishes():
    kernel = kernel_of("var t: i32[2]\nfor i in 0..n { t[1] += t[0]; t[0] = x[i] }\ns = t[1]")
    assert [array.name for array in kernel.arrays] == ["x", "a", "m"]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("a[i + 2] = a[i]", [("true", 2, True)]),
        ("a[i] = a[i + 3]", [("anti", 3, True)]),
        ("a[n - i] = a[n - i + 1]", [("true", 1, True)]),
        ("a[i] = 0; a[i + 1] = 1", [("output", 1, True)]),
        ("a[2 * i] = a[2 * i + 1]", []),
        ("a[i] = a[i + n]", []),
        ("m[i][0] += 1", [("anti", 0, True)]),
        ("a[s + 3] = a[s + 1]; s += 2", [("true", 1, True)]),
        ("a[x[i] & 3] += 1", [("anti", 0, True), ("true", 1, False)]),
    ],
)
def test_dependences(statement, expected):
    kernel = kernel_of(f"for i in 0..n {{ {statement} }}")
    found = dependences(hot(kernel).body, AffineAnalysis(kernel), hot(kernel))
    assert [(each.kind.value, each.distance, each.proven) for each in found] == expected


@pytest.mark.parametrize(
    ("statement", "stores"),
    [
        ("a[n] += a[i]", 0),
        ("a[0] += a[i + 1]", 0),
        ("a[0] += a[n - i]", 0),
        ("a[n + 1] += a[n - i]", 0),
        ("a[n] += a[i + 1]", 1),
        ("a[1] += a[n - i]", 1),
        ("a[n] += a[n - i]", 1),
    ],
)
def test_an_element_that_a_walk_never_reaches_is_promoted(statement, stores):
    kernel = kernel_of(f"for i in 0..n {{ {statement} }}")
    assert sum(isinstance(node, Store) for node in hot(kernel).body) == stores


def test_many_unknown_accesses_make_few_edges():
    kernel = kernel_of("unroll(50) for i in 0..n { a[x[i] & 3] += 1 }")
    assert len(dependences(hot(kernel).body, AffineAnalysis(kernel), hot(kernel))) == 100


def test_many_accesses_to_one_stream_make_few_edges():
    statements = "; ".join(f"a[i + {k}] += 1" for k in range(50))
    kernel = optimise(
        lowered(f"kernel k(n: i32, inout a: i32[n + 50]) {{ for i in 0..n {{ {statements} }} }}")
    )
    assert len(dependences(hot(kernel).body, AffineAnalysis(kernel), hot(kernel))) < 200


@pytest.mark.parametrize(
    ("statement", "carries"),
    [
        ("m[i][j] += 1", False),
        ("a[i * n + j] += 1", False),
        ("a[i + j] += 1", True),
        ("m[i][j] = m[j][i]", True),
    ],
)
def test_an_outer_loop_carries_a_dependence(statement, carries):
    kernel = kernel_of(f"for i in 0..n {{ for j in 0..n {{ {statement} }} }}")
    assert bool(carried_by(loops(kernel.body)[0], AffineAnalysis(kernel))) == carries


@pytest.mark.parametrize(
    ("statement", "reach", "loads"),
    [
        ("a[i] = x[i] + x[i + 1] + x[i + 2]", 16, 1),
        ("a[i] = x[i] + x[i + 1] + x[i + 2]", 1, 2),
        ("a[i + 2] = a[i] * 3", 2, 0),
        ("a[i + 1] = a[i]; a[x[i] & 3] = 0", 16, 2),
    ],
)
def test_reuse(statement, reach, loads):
    kernel = kernel_of(f"for i in 0..n {{ {statement} }}")
    assert census(hot(after(kernel, reuse_loads(kernel, reach))).body)["load"] == loads


def test_reassociation_leaves_one_operation_on_the_recurrence():
    kernel = kernel_of("for i in 0..n { s = s - x[i] + a[i] - x[i + 1] }")
    loop = hot(after(kernel, reassociate(kernel, 1, False)))
    assert recurrence_length(loop, *loop.carried) == 1


@pytest.mark.parametrize(
    ("update", "lengths"),
    [("s + x[i]", [1] * 4), ("s * n + x[i]", [2]), ("(s << 5) + s - x[i]", [2]), ("s * s + x[i]", [8])],
)
def test_unrolling_computes_a_recurrence_in_parts(update, lengths):
    kernel = kernel_of(f"for i in 0..n {{ s = {update} }}")
    loop = hot(after(kernel, unroll_loops(kernel, {hot(kernel): Unrolling(4, 4)})))
    assert [recurrence_length(loop, carried) for carried in loop.carried] == lengths


@pytest.mark.parametrize("update", ["x[i] > 0 ? s - x[i] : s", "x[i] & 1 ? s : s ^ i", "(x[i] - s) * n"])
def test_conditions_and_products_leave_the_recurrence(update):
    kernel = kernel_of(f"for i in 0..n {{ s = {update} }}")
    loop = hot(after(kernel, shorten_recurrences(kernel)))
    last = next(node for node in loop.body if node.result is loop.carried[0].next)
    assert last.opcode in ("sub", "xor")


@pytest.mark.parametrize(("target", "swaps"), [("a[j]", True), ("a[i + j]", False)])
def test_interchange(target, swaps):
    kernel = kernel_of(f"for i in 0..n {{ for j in 0..n {{ {target} = {target} * x[i] + m[i][j] }} }}")
    assert census(hot(after(kernel, optimise(interchange(kernel)))).body)["store"] == (not swaps)


def test_a_float_sum_is_a_reduction_only_under_fast_math():
    loop = hot(
        lowered("kernel k(n: i32, x: f32[n]) -> f32 { var s = 0.0; for i in 0..n { s += x[i] }; return s }")
    )
    assert (len(reductions(loop)), len(reductions(loop, fast_math=True))) == (0, 1)


def test_fast_math_splits_and_reorders_a_float_sum():
    """The data are small whole numbers, so every order gives the same sum."""
    body = "var s = 1.0; for i in 0..n { s = s - x[i] * x[i] + x[i] }; return s"
    kernel = lowered(f"kernel k(n: i32, x: f32[n]) -> f32 {{ {body} }}")
    strict, fast = (hot(after(kernel, reassociate(kernel, 1, fast_math))) for fast_math in (False, True))
    assert [recurrence_length(loop, *loop.carried) for loop in (strict, fast)] == [2, 1]
    split = after(kernel, unroll_loops(kernel, {hot(kernel): Unrolling(4, 4, fast_math=True)}))
    assert len(hot(split).carried) == 4


def test_jamming_shares_the_inner_loop_and_its_loads():
    kernel = kernel_of("for i in 0..n { var t = 0; for j in 0..n { t += m[i][j] * x[j] }; a[i] = t }")
    outer = loops(kernel.body)[0]
    assert can_jam(outer, AffineAnalysis(kernel), False)
    counts = census(hot(after(kernel, unroll_loops(kernel, {outer: Unrolling(4, jam=True)}))).body)
    assert (counts["load"], counts["mul"]) == (5, 4)


def test_a_count_that_divides_evenly_leaves_no_remainder():
    assert len(loops(kernel_of("unroll(2) for i in 0..2 * n { s ^= x[i] }").body)) == 1


def test_a_break_survives_unrolling():
    kernel = kernel_of("unroll(4) for i in 0..n { if x[i] > 9000 { break }; a[i] = s; s += 1 }")
    assert hot(kernel).keep_going is not None


@pytest.mark.parametrize(
    "loop", ["unroll for i in 0..1000000000", "unroll for j in 0..500 { unroll for i in 0..500"]
)
def test_unrolling_has_a_limit(loop):
    with pytest.raises(Diagnostic, match="limit"):
        optimise(
            lowered(f"{HEAD} {{ var s = 1; {loop} {{ s = s * s + n {'}' * loop.count('for')}; return s }}")
        )


def test_the_printer():
    text = format_kernel(optimise(lowered("kernel k(n: i32, out y: i8[n]) { for i in 0..n { y[i] = i } }")))
    assert "for i%1 in 0..n {  # line 1\n    y[i%1] = i%1\n  }" in text


def test_a_use_before_its_definition_is_malformed():
    kernel = kernel_of("s = n * n + 1")
    with pytest.raises(MalformedIR, match="out of its scope"):
        verify_ir(evolve(kernel, body=kernel.body[::-1]))


def test_a_loop_with_a_run_time_step_is_unrolled_on_request():
    source = "kernel k(n: i32, inout y: i32[n]) { unroll(2) for i in 0..n step n / 4 + 1 { y[i] += 1 } }"
    kernel = lowered(source)
    unrolled = optimise(kernel)
    (loop,) = loops(unrolled.body)
    assert census(loop.body)["store"] == 2
    assert_same(kernel, unrolled)


def test_a_while_that_always_breaks_is_no_loop():
    kernel = lowered("kernel k(n: i32, inout y: i32[n]) { while n > 0 { y[0] += 1; break } }")
    assert not loops(optimise(kernel).body)
    assert_same(kernel, optimise(kernel))
