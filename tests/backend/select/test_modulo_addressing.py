"""An index that goes round a buffer becomes the machine's modulo addressing, and no other index does."""

import pytest

from tests.backend.select.dsp_support import ROOT, compiled, loop_operations, run


def ring(size, index, update=""):
    return f"""kernel k(n: i32, m: i32, s: i32, x: i16[{size}], h: i16[n]) -> i32 {{
      var p = s
      var total = 0
      for i in 0..n {{
        total += x[{index}] * h[i]
        {update}
      }}
      return total + 1000 * p
    }}"""


def wraps(built):
    return any("%" in operation.instruction.syntax for operation in loop_operations(built))


@pytest.mark.parametrize(
    ("size", "index", "update", "is_circular"),
    [
        (8, "(s - i) & 7", "", True),
        (7, "(s + i) % 7", "", True),
        ("m", "(s + i) % m", "", True),
        (8, "p", "p = (p + 3) & 7", True),
        (7, "p", "p = umod(p + 1, 7)", True),
        ("m", "p", "p += 1; if p == m { p = 0 }", True),
        (7, "p", "p -= 1; if p < 0 { p = 6 }", True),
        (7, "p", "p += 2; if p >= 7 { p -= 7 }", True),
        (7, "p", "p += 2; if p >= 7 { p = 0 }", False),  # it forgets how far it overshot
        (7, "p", "p += 1; if p == 7 { p = 1 }", False),
        (7, "(s + 3 * i) % 7", "", False),  # the sum might overflow
        (8, "(s + i) & 5", "", False),
    ],
)
def test_indices(size, index, update, is_circular):
    built = compiled(ring(size, index, update), "dsp40")
    assert wraps(built) == is_circular
    for n, start in ((0, 1 << 30), (1, 6), (23, 0), (23, 5)):
        run(built, n=n, m=7, s=start)


@pytest.mark.parametrize(("index", "is_circular"), [("(s + i) & 7", True), ("(s - i) & 7", False)])
def test_a_mode_that_only_goes_forwards(index, is_circular):
    built = compiled(ring(8, index), "xy")
    assert wraps(built) == is_circular
    run(built, n=21, m=0, s=6)


def test_a_ring_takes_less_than_a_cycle_an_element():
    built = compiled((ROOT / "samples/isa/kernels/ring.k").read_text(), "dsp40", unroll=4)
    assert run(built, n=403, start=-3) - run(built, n=203, start=61) < 200


@pytest.mark.parametrize("unroll", [1, 2])
def test_a_variable_that_starts_outside_the_buffer(unroll):
    built = compiled(ring(8, "(p - 1) & 7", "p += 1; if p >= 8 { p = 0 }; total ^= x[p]"), "dsp40", unroll)
    assert wraps(built)
    run(built, n=21, m=0, s=100)
