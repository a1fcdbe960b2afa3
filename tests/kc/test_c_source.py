"""The exported C, built by the host's compiler with undefined behaviour trapped, against the interpreter."""

import ctypes
import itertools
import shutil
import subprocess
from pathlib import Path
from random import Random

import numpy as np
import pytest

from backend.options import Options
from fuzz.differential import inputs_of
from fuzz.kernels import random_kernel
from isa.load import load_machine
from kc.build import build
from kc.export.c_source import c_files
from kc.export.gnu import gnu_assembly
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source
from lang.inputs import checked_inputs, read_cases
from lang.interpreter import interpret
from lang.outputs import difference
from lang.signature import Element

SAMPLES = sorted((Path(__file__).parents[2] / "samples").glob("*/*.k"))
DTYPES = {
    "i8": "i1",
    "u8": "u1",
    "i16": "i2",
    "u16": "u2",
    "i32": "i4",
    "u32": "u4",
    "i64": "i8",
    "f32": "f4",
}
STRICT = "-std=c11 -Wall -Werror -Wno-unused -fsanitize=undefined -fsanitize-undefined-trap-on-error"

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def library(kernel, folder, flags=STRICT):
    for name, text in c_files(kernel).items():
        (folder / name).write_text(text)
    source = folder / f"{kernel.signature.name}.c"
    subprocess.run(
        ["cc", *flags.split(), "-shared", "-fPIC", source, "-o", folder / "k.so", "-lm"], check=True
    )
    return getattr(ctypes.CDLL(str(folder / "k.so")), kernel.signature.name)


def called(function, signature, inputs):
    scalar = {
        Element.I32: ctypes.c_int32,
        Element.I64: ctypes.c_int64,
        Element.F32: ctypes.c_float,
        None: None,
    }
    arrays = {p.name: np.array(inputs[p.name], DTYPES[p.element.value]) for p in signature.parameters}
    function.restype = scalar[signature.returns]
    result = function(
        *(
            ctypes.c_void_p(arrays[p.name].ctypes.data) if p.sizes else scalar[p.element](inputs[p.name])
            for p in signature.parameters
        )
    )
    return {name: array.tolist() for name, array in arrays.items()} | {"return": result}


def assert_agrees(kernel, function, inputs):
    got = called(function, kernel.signature, inputs)
    assert difference(kernel.signature, inputs, got, interpret(kernel, inputs)) is None


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_samples_give_their_stored_outputs(path, tmp_path):
    kernel = check(read_source(path))
    function = library(kernel, tmp_path)
    for case in read_cases(path.with_suffix(".jsonl"), kernel.signature):
        got = called(function, kernel.signature, case.inputs)
        assert difference(kernel.signature, case.inputs, got, case.expected) is None


@pytest.mark.parametrize("seed", range(24))
def test_random_kernels(seed, tmp_path):
    kernel = check(Source("fuzzed.k", str(random_kernel(Random(seed), floats=True))))
    function = library(kernel, tmp_path, STRICT.replace("-Wall", "-w"))
    for inputs in inputs_of(seed, kernel.signature):
        assert_agrees(kernel, function, inputs)


def test_wide_and_unsigned_values_at_their_limits(tmp_path):
    expressions = """a + b; a - b; a * b; -a; ~a; abs(a); a / (b | 1); a % (b | 1); a / -1; a << (b & 63)
    a >> (n & 63); a >>> (n & 63); i64(1) << (n & 63); n << (b & 63); min(a, n); max(a, b); clamp(a, -5, b)
    clz(a); clz(a) - n; mac(a, n, n); msu(a, b, n); i64(n) * n + i64(n) * n; zext(n) * zext(n); i64(n) / -1
    (i64(n) * n >> 1) * 4; a < b; !a; a ? n : b; i32(a) + n; sat32(a); sat16(a); i8(a); a & 0xFFFFFFFF; u[0]
    u[0] >> 1; u[0] < 1; u[0] / 3; zext(u[0]); udiv(n, u[0] | 1); umod(n, 7); umulhi(n, u[0]); T[n & 1] - 1
    U[n & 1]; a + 0x8000000000000000; a - -0x100000000; VSUM(i64(VLOAD(U)) * a); VMAX(VLOAD(U))
    VDOT(VLOAD(T), VLOAD(U)); (n > 0 ? i64(1) : i64(2)) << 40"""
    parts = expressions.replace("\n", ";").split(";")
    body = "\n".join(f"y[{k}] = {part}" for k, part in enumerate(parts))
    text = f"""const T: i64[2] = [0x8000000000000000, -5000000000]
    const U: u32[2] = [4000000000, 7]
    kernel wide(a: i64, b: i64, n: i32, inout u: u32[1], out y: i64[{len(parts)}]) -> i64 {{
      {body}
      u[0] += a
      return a
    }}"""
    kernel = check(Source("wide.k", text))
    function = library(kernel, tmp_path)
    wide = [0, -1, 63, 2**31, -(2**40) + 3, 2**63 - 1, -(2**63)]
    for a, b, n in itertools.product(wide, wide, [0, -1, 2**31 - 1, -(2**31)]):
        inputs = checked_inputs(kernel.signature, {"a": a, "b": b, "n": n, "u": [n % 2**32]})
        assert_agrees(kernel, function, inputs)


def test_order_of_evaluation_hidden_names_and_c_keywords(tmp_path):
    text = """
    fn next(inout s: i32[1]) -> i32 { s[0] += 1; return s[0] }
    kernel order(int: i32, inout s: i32[1], out y: i32[int][2]) -> i32 {
      let kc_add = s[0] - 10 * next(s) + s[0] * next(s)
      if int > 0 {
        let int = int - 1
        y[int][0] = int > 5 && next(s) > 0 ? next(s) : kc_add
        y[0][next(s) & 1] += next(s)
      }
      return next(s) - s[0]
    }"""
    kernel = check(Source("order.k", text))
    function = library(kernel, tmp_path)
    for rows in (0, 1, 9):
        assert_agrees(kernel, function, checked_inputs(kernel.signature, {"int": rows, "s": [3]}))


@pytest.mark.parametrize(
    "name", ["double", "export", "abs", "round", "sqrtf", "memcpy", "main", "std", "kc_add"]
)
def test_a_kernel_whose_name_c_has_taken_is_refused(name):
    with pytest.raises(Diagnostic, match=f"`{name}` cannot be the name of a C function"):
        c_files(check(Source("k.k", f"kernel {name}(x: i32) -> i32 {{ return 2 * x }}")))


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_taken_names_compile_as_c_and_as_cxx_after_the_standard_headers(tmp_path):
    text = """
    const memcpy: i16[2] = [3, 4]
    fn sqrtf(x: f32) -> f32 { return sqrt(x) + 1.0 }
    fn round(std: i32) -> i32 { return std + 1 }
    fn main() -> i32 { return 2 }
    kernel k(NULL: i32, export: i32, mutable: i32, errno: i32, EOF: i32, I: f32, INT8_C: i32, SIZE_WIDTH: i32,
             _Bool: i32, __LINE__: i32, restrict: i8[2], inout stdout: f32[2]) -> i32 {
      let uint32_t = NULL + export + mutable + errno + EOF + INT8_C + SIZE_WIDTH + _Bool + __LINE__
      stdout[0] = sqrtf(I)
      return round(uint32_t) + memcpy[NULL & 1] + main() + restrict[1] + i32(I)
    }"""
    kernel = check(Source("k.k", text))
    inputs = {p.name: [1, 2] if p.sizes else 4 for p in kernel.signature.parameters}
    assert_agrees(kernel, library(kernel, tmp_path), checked_inputs(kernel.signature, inputs))
    headers = ("complex.h", "errno.h", "math.h", "stdio.h", "stdlib.h", "string.h")
    (tmp_path / "user.c").write_text("".join(f"#include <{name}>\n" for name in headers) + '#include "k.h"\n')
    for compiler in ("cc", "c++ -x c++ -std=c++11"):
        command = [*compiler.split(), "-Wall", "-Werror", "-fsyntax-only", "k.c", "user.c"]
        subprocess.run(command, cwd=tmp_path, check=True)


def test_the_header_says_how_each_array_is_used():
    text = "kernel k(a: i8[1], out b: i8[1], inout c: i8[1]) { b[0] = a[0]; c[0] += 1 }"
    header = c_files(check(Source("k.k", text)))["k.h"]
    assert " *   a[1]: read\n *   b[1]: written\n *   c[1]: read and written\n" in header


def test_loops_whose_last_step_wraps(tmp_path):
    heads = [f"a..b step {step}" for step in (1, -1, 2, 4, -3, 0x7FFFFFFF, 0x80000000)]
    heads += ["a..b + 2", "a - 2..b", "0..a * 2", "0x7FFFFFF0..0x7FFFFFFF step 4"]
    loops = [
        f"for i in {head} {{ y[{k}][0] = y[{k}][0] * 3 + i; y[{k}][1] += 1; if y[{k}][1] == 6 {{ break }} }}"
        for k, head in enumerate(heads)
    ]
    kernel = check(
        Source("k.k", f"kernel k(a: i32, b: i32, out y: i32[{len(heads)}][2]) {{ {'; '.join(loops)} }}")
    )
    function = library(kernel, tmp_path)
    ends = (-(2**31), -(2**31) + 5, -1, 3, 2**31 - 6, 2**31 - 1)
    for a, b in itertools.product(ends, ends):
        assert_agrees(kernel, function, checked_inputs(kernel.signature, {"a": a, "b": b}))


def test_subscripts_and_sizes_that_wrap(tmp_path):
    text = """kernel k(t0: i32, t1: i32, x: i32[8], m: i32[2][t1 - t0]) -> i32 {
      let half = t1 - 2
      return x[t1 - t0] + x[half * 2 + 1] + x[t0 + 1 - t1 + 8] + m[1][3] + VSUM(VLOAD(x, t1 - t0, 2))
    }"""
    kernel = check(Source("k.k", text))
    inputs = {"t0": 2**31 - 2, "t1": -(2**31) + 2, "x": list(range(8)), "m": [[1, 2, 3, 4], [5, 6, 7, 8]]}
    assert_agrees(kernel, library(kernel, tmp_path), checked_inputs(kernel.signature, inputs))


def test_arithmetic_that_cannot_wrap_is_written_plainly():
    text = """kernel k(n: i32, x: i16[2 * n + 1], out y: i16[n + 1]) {
      for i in 1..n step 2 { y[i - 1] = x[2 * i + 1] }
    }"""
    source = c_files(check(Source("k.k", text)))["k.c"]
    assert "for (int32_t i = 1; i < n; i += 2)" in source
    assert "y[i - 1] = (int16_t)x[2 * i + 1];" in source


# Each form leaves its evidence in `s` or `r`. `next` adds 1 to `s[0]`, and gives the sum.
ORDERS = {
    "r[0] = s[0] * 100 + next(s) * 10 + s[0]": ([1, 0], [11, 0, 0, 0]),
    "r[0] = pair(next(s), next(s))": ([2, 0], [12, 0, 0, 0]),
    "r[0] = mac(s[0], next(s), 5)": ([1, 0], [5, 0, 0, 0]),
    "r[0] = GRID[next(s) - 1][next(s) - 1]": ([2, 0], [6, 0, 0, 0]),
    "r[next(s)] = next(s)": ([2, 0], [0, 2, 0, 0]),
    "r[s[0]] = next(s)": ([1, 0], [1, 0, 0, 0]),
    "s[0] += next(s) + 4": ([5, 0], [0, 0, 0, 0]),
    "r[next(s)] += next(s)": ([2, 0], [0, 2, 0, 0]),
    "r[0] = peek(s, next(s))": ([1, 0], [11, 0, 0, 0]),
    "r[0] = s[next(s) - 1]": ([1, 0], [1, 0, 0, 0]),
    "r[0] = VSUM(VLOAD(s, next(s) - 1, 2))": ([1, 0], [1, 0, 0, 0]),
    "r[0] = VLOAD(s)[next(s) - 1] + 7": ([1, 0], [7, 0, 0, 0]),
    "let v = VLOAD(s); r[0] = (v + v + 3)[next(s)]": ([1, 0], [3, 0, 0, 0]),
    "r[0] = VSPLAT(9, 2)[next(s)]": ([1, 0], [9, 0, 0, 0]),
    "VSTORE(r, 0, VLOAD(s) + next(s))": ([1, 0], [1, 1, 0, 0]),
    "VSTORE(r, next(s), VSPLAT(next(s), 2) + VLOAD(s))": ([2, 0], [0, 4, 2, 0]),
    "r[0] = VDOT(VLOAD(s) + 1, VSPLAT(next(s), 2))": ([1, 0], [2, 0, 0, 0]),
    "r[0] = (s[0] && next(s)) + (next(s) || next(s))": ([1, 0], [1, 0, 0, 0]),
    "r[0] = next(s) ? s[0] + 4 : next(s)": ([1, 0], [5, 0, 0, 0]),
    "VSTORE(r, 0, VLOAD(s) ? next(s) : next(s))": ([2, 0], [2, 2, 0, 0]),
    "VSTORE(r, 0, (s[1] ? VLOAD(s) + next(s) : VLOAD(s)) + next(s))": ([1, 0], [1, 1, 0, 0]),
    "for i in s[0]..next(s) + 1 { r[i] = next(s) }": ([3, 0], [2, 3, 0, 0]),
}


@pytest.mark.parametrize("form", ORDERS)
def test_interpreter_compiled_code_and_c_evaluate_in_the_manuals_order(form, tmp_path):
    text = f"""
    const GRID: i32[2][2] = [[5, 6], [7, 8]]
    fn next(inout s: i32[2]) -> i32 {{ s[0] += 1; return s[0] }}
    fn pair(a: i32, b: i32) -> i32 {{ return 10 * a + b }}
    fn peek(s: i32[2], b: i32) -> i32 {{ return 10 * s[0] + b }}
    kernel k(inout s: i32[2], out r: i32[4]) {{ {form} }}"""
    kernel = check(Source("k.k", text))
    inputs = checked_inputs(kernel.signature, {"s": [0, 0]})
    expected = dict(zip("sr", ORDERS[form], strict=True))
    assert interpret(kernel, inputs) == expected
    assert_agrees(kernel, library(kernel, tmp_path), inputs)
    for target in ("vliw4", "cambricon"):
        assert build(kernel, load_machine(target), Options()).run_checked(inputs).outputs == expected


def test_two_rows_that_are_the_same_row(tmp_path):
    text = """
    fn shift(out to: i32[4], from: i32[4]) { VSTORE(to, 1, VLOAD(from, 0, 3)) }
    kernel k(a: i32, b: i32, inout m: i32[2][4]) { shift(m[a], m[b]) }"""
    kernel = check(Source("k.k", text))
    inputs = checked_inputs(kernel.signature, {"a": 1, "b": 1, "m": [[0] * 4, [1, 2, 3, 4]]})
    assert_agrees(kernel, library(kernel, tmp_path), inputs)


@pytest.mark.skipif(not shutil.which("llvm-mc"), reason="there is no llvm-mc")
@pytest.mark.parametrize("name", ["r0", "sp", "loop0"])
def test_assembly_whose_names_are_registers_assembles(name, tmp_path):
    text = f"const p0: i8[2] = [3, 4]\nkernel {name}(r1: i32) -> i32 {{ return p0[r1] }}"
    assembly = gnu_assembly(build(check(Source("k.k", text)), load_machine("hexagon"), Options()).program)
    command = ["llvm-mc", "-triple=hexagon", "-filetype=obj", "-o", tmp_path / "k.o"]
    subprocess.run(command, input=assembly, text=True, check=True)
    assert f"{name}\0".encode() in (tmp_path / "k.o").read_bytes()
