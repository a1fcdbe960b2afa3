"""`--typical` and `--optimize` reach the compiler from the command line and from Python."""

import pytest

import kc
from backend.options import Options
from kc.flags import format_flags

SCALE = "kernel scale(n: i32, gain: f32, x: i16[n], out y: i16[n]) { for i in 0..n { y[i] = x[i] * 3; } }"


@pytest.mark.parametrize(
    ("typical", "message"),
    [
        ({"m": 3}, "no such integer scalar parameter"),
        ({"x": 3}, "no such integer scalar parameter"),
        ({"gain": 3}, "no such integer scalar parameter"),
        ({"n": 1 << 31}, "an `i32` is from"),
        ({"n": -1}, "the size of an array"),
    ],
)
def test_a_value_that_the_kernel_cannot_take_is_refused(typical, message):
    with pytest.raises(kc.Error, match=message):
        kc.compile(SCALE, "vliw4", typical=typical)


@pytest.mark.parametrize("typical", [{"n": 1.5}, {"n": "8"}, {"n": True}, "n=8", 8])
def test_a_keyword_of_the_wrong_type_is_refused(typical):
    with pytest.raises(ValueError, match="typical"):
        kc.compile(SCALE, "vliw4", typical=typical)


def test_code_that_is_tuned_for_one_size_is_right_at_others():
    compiled = kc.compile(SCALE.replace("gain: f32, ", ""), "vliw4", typical={"n": 8})
    for n in (0, 1, 8, 13):
        assert list(compiled.run(n=n, x=list(range(n))).outputs["y"]) == [3 * i for i in range(n)]


def test_each_value_is_a_flag_of_its_own():
    options = Options(typical=(("n", 80), ("taps", 16)), optimize="size")
    assert format_flags(options) == ["--optimize", "size", "--typical", "n=80", "--typical", "taps=16"]


FIR = """kernel fir(n: i32, taps: i32, x: i16[n + taps], h: i16[taps], out y: i16[n]) -> i32 {
  var largest = 0
  for i in 0..n {
    var sum = 0
    for k in 0..taps { sum += x[i + k] * h[k] }
    y[i] = sum >> 4
    largest = max(largest, sum)
  }
  return largest
}"""


@pytest.mark.parametrize(("target", "cores"), [("sc140", 1), ("dynamiq8", 8)])
def test_a_copy_for_the_typical_values_is_faster_there_and_other_values_still_work(target, cores):
    def call(compiled, n, taps):  # `run` compares the outputs with the interpreter's
        return compiled.run(n=n, taps=taps, x=list(range(n + taps)), h=list(range(taps))).cycles

    general = kc.compile(FIR, target, cores=cores, effort="low")
    tuned = kc.compile(FIR, target, cores=cores, effort="low", typical={"n": 64, "taps": 3})
    assert call(tuned, 64, 3) < 0.8 * call(general, 64, 3)
    for n, taps in [(0, 0), (64, 4), (63, 3), (5, 9)]:
        assert call(tuned, n, taps) > 0


def test_a_typical_value_that_breaks_a_promise_is_refused():
    text = "kernel k(n: i32, inout y: i32[n]) { assume(n % 4 == 0); for i in 0..n { y[i] += 1 } }"
    with pytest.raises(kc.Error, match="is broken, with n = 3"):
        kc.compile(text, "vliw4", typical={"n": 3})
