"""`i64` values and `u32` elements, from the text to the interpreter's outputs."""

import numpy as np
import pytest

from lang.diagnostics import Diagnostic
from lang.inputs import read_cases
from lang.interpreter import interpret
from lang.random_inputs import seeded_case
from lang.sizes import shape_of
from tests.lang.support import checked, run


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("n * n", 0),
        ("i64(n) * n", 2**32),
        ("mac(w, n, n)", 2**40 + 2**32),
        ("w * w", 0),
        ("w & 0xFFFFFFFF", 2**40),
        ("zext(-n)", 2**32 - 2**16),
        ("0xFFFFFFFFFFFFFFFF + 0x100000000", 2**32 - 1),
        ("-w >>> 63", 1),
        ("1 << (w >> 35)", 2**32),
        ("clz(w) * 0x10000000", 23 * 2**28 - 2**32),
        ("i32(w + 5)", 5),
        ("sat32(-w)", -(2**31)),
        ("sat16(w)", 32767),
        ("u8(w - 1)", 255),
        ("(w ? 1 : 0) + !w + (w && n)", 2),
        ("clamp(n, w, w + 1)", 2**40),
        ("-(w + 1) / 2 + -w % 7", -(2**39) - 2),
        ("udiv(-1, n) + umod(-1, 10)", 65540),
        ("umulhi(-1, -1)", -2),
        ("VDOT(i64(VSPLAT(n, 3)), VSPLAT(n, 3))", 3 * 2**32),
    ],
)
def test_expressions(expression, value):
    text = f"kernel k(n: i32, w: i64) -> i64 {{ return {expression} }}"
    assert run(text, n=2**16, w=2**40) == {"return": value}
    folded = checked(f"const n = 65536\nconst w = {2**40}\nkernel k() -> i64 {{ return {expression} }}")
    assert interpret(folded, {}) == {"return": value}


@pytest.mark.parametrize(
    ("statement", "message", "hint"),
    [
        ("var a = 0; a += w", "must be i32, not i64", "sat32"),
        ("y[w] = 0", "an index must be i32", "i32(x)"),
        ("for i in 0..w { }", "must be i32", "i32(x)"),
        ("y[0] = sadd(w, 1)", "`sadd` does not take an i64", "i32(x)"),
        ("y[0] = zext(w)", "`zext` does not take an i64", "i32(x)"),
        ("let a = f32(w)", "`f32` does not take an i64", "sat32"),
        ("let a = i64(0.5)", "integers only", "i64(i32(x))"),
        ("let a: u32 = 1", "i32, i64 or f32", "array elements"),
    ],
)
def test_mistakes_say_how_to_convert(statement, message, hint):
    with pytest.raises(Diagnostic) as caught:
        checked(f"kernel k(w: i64, out y: i32[1]) {{ {statement} }}")
    assert message in caught.value.message
    assert hint in caught.value.hint


def test_a_shift_count_stops_at_63():
    with pytest.raises(Diagnostic, match=r"outside 0\.\.63"):
        run("kernel k(w: i64) -> i64 { return w << w }", w=64)


def test_u32_is_unsigned_outside_and_signed_inside():
    text = """const T: u32[2] = [4000000000, 1 << 31]
    kernel k(i: i32, x: u32[1], out y: u32[3], out z: i64[4]) {
      y[0] = x[0] - 1; y[1] = T[i]; y[2] = 0x1FFFFFFFF
      z[0] = x[0]; z[1] = T[1]; VSTORE(z, 2, VLOAD(T))
    }"""
    assert run(text, i=0, x=[2**32 - 1]) == {
        "y": [2**32 - 2, 4000000000, 2**32 - 1],
        "z": [-1, -(2**31), 4000000000 - 2**32, -(2**31)],
    }


@pytest.mark.parametrize("table", ["u32[1] = [-1]", "u32[1] = [0x100000000]", "i32[1] = [0x100000000]"])
def test_a_table_entry_must_fit(table):
    with pytest.raises(Diagnostic, match="is outside"):
        checked(f"const T: {table}\nkernel k() {{ }}")


def test_a_define_keeps_the_constants_type():
    text = "const A: i64 = 1\nconst B = 1\nkernel k() -> i64 { return A << 32 }"
    assert interpret(checked(text, defines={"A": "3"}), {}) == {"return": 3 << 32}
    with pytest.raises(Diagnostic, match="must be i32, not i64"):
        checked(text, defines={"B": "0x100000000"})


def test_a_size_is_worked_out_at_its_own_width():
    size = "i32((w * w + i64(n) * -1 + zext(-1) + 2) >> 32) + (n << 31 >> 31)"
    array = checked(f"kernel k(n: i32, w: i64, x: i8[{size}]) {{ }}").signature.parameters[-1]
    assert shape_of(array, {"n": 1, "w": 2**17}) == (4,)


def test_data_files_hold_every_bit(tmp_path):
    signature = checked("kernel k(w: i64, x: u32[1]) { }").signature
    inputs = {"w": 2**63 - 1, "x": [2**32 - 1]}
    (tmp_path / "a.json").write_text(str(inputs).replace("'", '"'))
    np.savez(tmp_path / "a.npz", w=np.int64(inputs["w"]), x=np.array(inputs["x"], np.uint32))
    for name in ("a.json", "a.npz"):
        assert read_cases(tmp_path / name, signature)[0].inputs == inputs
    assert seeded_case(signature, {"w": "0x7FFFFFFFFFFFFFFF"}, 0).inputs["w"] == inputs["w"]
    (tmp_path / "a.json").write_text('{"w": 9007199254740993.0, "x": [0]}')
    with pytest.raises(Diagnostic, match="may have lost digits"):
        read_cases(tmp_path / "a.json", signature)
