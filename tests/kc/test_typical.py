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
