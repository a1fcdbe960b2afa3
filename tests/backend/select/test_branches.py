"""Costly work under a condition is branched around, and cheap work is still speculated."""

import random

import pytest
from attrs import evolve

import kc
from backend import driver, mir
from backend.options import Options
from backend.strategies import compile_kernel
from backend.verify.error import VerificationError
from isa.load import load_machine
from lang.check import check
from lang.files import source_of
from lang.middle.opcodes import INT_MAX, INT_MIN

RARE = """kernel k(n: i32, x: i32[n], d: i32, inout y: i32[n]) {
  for i in 0..n { if x[i] == 12345 { y[i] = y[i] / d } }
}"""
LONG_CHAIN = "\n".join(f"t = (t ^ t >>> {step % 13 + 1}) + {step}" for step in range(40))

# Each body, with the number of `If`s that it needs on a machine without a divider.
BODIES = {
    "guarded store": ("if x[i] > 0 { y[i] = y[i] / x[i] }", 1),
    "variable": ("if x[i] & 1 { total += y[i] % x[i] }", 1),
    "else side": ("if x[i] < 3 { total += 1 } else { total += d / x[i] }", 1),
    "both sides": ("y[i] = x[i] > 0 ? y[i] / x[i] : d % y[i]", 2),
    "two results": ("if x[i] > 1 { total += y[i] / x[i]; y[i] = y[i] % x[i] }", 1),
    "nested": ("if x[i] > 0 { let q = y[i] / x[i]; if q & 1 { total += d / q }; y[i] = q }", 2),
    "right of an and": ("if x[i] > 1 && y[i] / x[i] > 2 { total += 1 }", 1),
    "right of an or": ("if x[i] > 1 || y[i] / x[i] > 2 { total += 1 }", 1),
    "two spellings of a test": (
        "let a = d / x[i] + (y[i] < 3)\nlet b = y[i] < 3 ? 0 : 1\nlet q = d / y[i]\n"
        "total += x[i] > 0 ? a + (y[i] < 3 ? q : 1) : 0\nif y[i] >= 3 { total += b } else { total ^= q }",
        2,
    ),
    "computed first": ("let q = y[i] / x[i] + 1\nlet old = y[i]\ny[i] = 5\nif old > d { total ^= q }", 1),
    "subscript": ("if x[i] > 0 { y[min((i * 7) % (x[i] & 0xFFFF | 1), n - 1)] = i }", 1),
    "loop": ("var s = 0\nfor j in 0..9 { s = s * 3 + x[i] ^ j }\nif y[i] > 0 { total += s }", 1),
    "before a break": ("if x[i] > 4 { total += y[i] / x[i] }\nif y[i] == 7 { break }", 1),
    "also used outside": ("let q = y[i] / x[i]\ntotal += q\nif x[i] > 0 { y[i] = q }", 0),
    "decides its own guard": ("let q = y[i] / x[i]\nif q > 2 { y[i] = q }", 0),
    "only after no break": ("if y[i] == 7 { break }\ntotal += y[i] / x[i]", 0),
    "cheap": ("if x[i] > 0 { y[i] = y[i] / 3 + x[i] }", 0),
}


def kernel_with(body):
    return f"""kernel k(n: i32, d: i32, x: i32[n], inout y: i32[n]) -> i32 {{
      var total = 0
      for i in 0..n {{\n{body}\n}}
      return total
    }}"""


def compiled(text, target, unroll=1):
    return compile_kernel(check(source_of("test.k", text)), load_machine(target), Options(unroll=unroll))


def count_ifs(text, target):
    return len(list(mir.ifs(compiled(text, target).code.body)))


def assert_agrees(text, target):
    program, generator = kc.compile(text, target, unroll=1), random.Random(1)
    pool = [1, -1, 2, 3, 5, 7, -9, 100, 12345, -77777, INT_MAX, INT_MIN]
    for n in (0, 1, 2, 12, 13):
        inputs = {"n": n, "d": generator.choice(pool), "x": generator.choices(pool, k=n)}
        inputs["y"] = generator.choices(pool, k=n)
        program.run(**inputs)  # it raises an error unless the outputs are the interpreter's


def test_a_rare_division_takes_under_four_cycles_an_element():
    run = kc.compile(RARE, "hexagon").run(n=200, d=3, x=list(range(200)), y=[9] * 200)
    assert run.cycles <= 800


@pytest.mark.parametrize("target", ["hexagon", "openedge"])
def test_a_rare_division_runs_where_it_is_wanted(target):
    x = [12345 * (i % 3 == 0) for i in range(11)]
    run = kc.compile(RARE, target).run(n=11, d=3, x=x, y=[-100] * 11)
    assert list(run.outputs["y"]) == [-33 if each else -100 for each in x]


@pytest.mark.parametrize("name", BODIES)
def test_only_work_that_every_use_guards_is_branched_around(name):
    body, regions = BODIES[name]
    assert count_ifs(kernel_with(body), "hexagon") == regions
    assert_agrees(kernel_with(body), "hexagon")


@pytest.mark.parametrize("target", ["sc140", "vliw4", "mesh4x4"])
@pytest.mark.parametrize("uses", ["total += s", "y[i] = s; total = s"])
def test_a_loop_is_branched_around_on_any_machine(target, uses):
    text = kernel_with(f"var s = d\nfor j in 0..9 {{ s = s * 3 + x[i] ^ j }}\nif y[i] > 0 {{ {uses} }}")
    assert count_ifs(text, target) == 1
    assert_agrees(text, target)


def test_long_straight_code_is_branched_around():
    text = kernel_with(f"if x[i] > 2 {{ var t = y[i]\n{LONG_CHAIN}\ny[i] = t }}")
    assert count_ifs(text, "vliw4") == 1
    assert_agrees(text, "vliw4")


def test_a_loop_that_would_be_empty_needs_no_branch():
    text = (
        "kernel k(n: i32, x: i32[n]) -> i32 { var s = 0\nfor i in 0..n { s += x[i] }\nreturn n > 0 ? s : 9 }"
    )
    assert count_ifs(text, "vliw4") == 0


def test_the_listing_names_the_line():
    listing = kc.compile(RARE, "hexagon", unroll=1).listing
    assert "The loop at line 2 branches around costly work" in listing
    assert "line 2 is branched around" in listing


@pytest.mark.parametrize("target", ["hexagon", "openedge"])
@pytest.mark.parametrize("fault", ["dropped", "reversed"])
def test_the_verifier_runs_both_ways(target, fault):
    compilation = compiled(RARE, target)
    program = compilation.generated.program

    def spoil(operation):
        if not isinstance(operation.hint, mir.DecidesIf):
            return [operation]
        if fault == "dropped":
            return []
        for other in program.machine.instructions:
            if (
                other.branches
                and other.operands == operation.instruction.operands
                and other is not operation.instruction
            ):
                return [evolve(operation, instruction=other)]
        raise AssertionError("the machine has no other branch")

    bundles = []
    for bundle in program.bundles:
        bundles.append(
            evolve(bundle, operations=tuple(new for old in bundle.operations for new in spoil(old)))
        )
    spoilt = evolve(compilation.generated, program=evolve(program, bundles=tuple(bundles)))
    with pytest.raises(VerificationError):
        driver.verify(compilation.code, spoilt)
