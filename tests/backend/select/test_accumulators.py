"""A double word is kept in an accumulator just when that gives the same results."""

import pytest

import kc
from backend import mir
from tests.backend.select.dsp_support import FILES, compiled, loop_operations, run


def summing(limit, step="s += a[i] * b[i]", start="0", result="s"):
    promise = f"assume(n <= {limit})" if limit else ""
    return f"""kernel k(n: i32, q: i64, a: i16[n], b: i16[n]) -> i64 {{
      {promise}
      var s: i64 = {start}
      for i in 0..n {{ {step} }}
      return {result}
    }}"""


def uses_accumulator(built):
    return any(temp.wide for operation in loop_operations(built) for temp in operation.defines)


def run_extremes(built, n):
    for other in (-32768, 32767):
        run(built, {"a": [-32768] * n, "b": [other] * n}, n=n)
    run(built, n=0)
    run(built, n=9)


@pytest.mark.parametrize("target", ["dsp40", "xy"])
@pytest.mark.parametrize(("limit", "fits"), [(511, True), (512, False)])
def test_a_sum_is_in_an_accumulator_only_if_it_must_fit(target, limit, fits):
    built = compiled(summing(limit), target)
    assert uses_accumulator(built) == fits
    run_extremes(built, limit)


@pytest.mark.parametrize(
    ("parts", "fits"),
    [
        ({"limit": 100, "start": "-7"}, True),
        ({"limit": 100, "start": "q >> 30", "step": "s -= i64(a[i]) * b[i]"}, True),
        ({"limit": 100, "start": "q"}, False),
        ({"limit": 100, "step": "if a[i] < 0 { s += a[i] * b[i] }", "result": "sat32(s)"}, True),
        ({"limit": None, "result": "i32(s >> 8)"}, True),
        ({"limit": None, "result": "i32(s >> 9)"}, False),
        ({"limit": None, "step": "s = s + a[i] * b[i] << 24 >> 24", "start": "q << 24 >> 24"}, True),
    ],
)
def test_other_sums(parts, fits):
    built = compiled(summing(**parts), "dsp40")
    assert uses_accumulator(built) == fits
    run_extremes(built, parts["limit"] or 1100)


def test_an_accumulator_is_spilled_whole():
    names = "stu"  # one more than the machine has
    text = "kernel k(n: i32, a: i16[n], b: i16[n], out y: i64[3]) {\n assume(n <= 300)\n"
    text += "".join(f"var {name}: i64 = 0\n" for name in names)
    text += "for i in 0..n { s += a[i] * b[i]; t += a[i] * a[i]; u += b[i] * b[i] }\n"
    text += "".join(f"y[{number}] = {name}\n" for number, name in enumerate(names)) + "}"
    built = compiled(text, "xy")
    assert uses_accumulator(built) and "spill" in built.assembly
    run_extremes(built, 300)


def test_a_sum_of_words_uses_the_wide_instruction_too():
    text = "kernel k(n: i32, a: i16[n], b: i16[n]) -> i32 { var s = 0\n for i in 0..n { s += a[i] * b[i] }\n"
    built = compiled(text + "return s >> 4 }", "xy")
    (loop,) = mir.loops(built.compilation.code.body)
    assert "acc" in [variable.value.register_class for variable in loop.carried]
    run_extremes(built, 600)  # the register's upper bits fill up, and must not be seen


def test_the_simulator_wraps_at_the_register_s_width(cli, tmp_path):
    (tmp_path / "k.s").write_text(
        ".kernel k() -> i64\n.result d0, d1\ntfr #3,d2\nasll.e #38,d2,d0\nasrr.e #32,d0,d1\nstop\n"
    )
    status, out, err = cli("sim", tmp_path / "k.s", "--target", FILES["dsp40"])
    assert status == 0 and str(-(1 << 38)) in out, err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "sc140"\nregisters.d = { count = 16, bits = 24 }', "a power of two, or from 33 to 63"),
        ('extends = "mesh4x4"\nregisters.a = { count = 2, bits = 40 }', "a mesh has no accumulators"),
    ],
)
def test_a_width_that_cannot_be_is_refused(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(kc.Error, match=message):
        kc.compile("kernel k() {}", tmp_path / "m.toml")
