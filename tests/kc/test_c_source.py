"""The exported C, built by the host's compiler with undefined behaviour trapped, against the interpreter."""

import ctypes
import shutil
import subprocess
from pathlib import Path
from random import Random

import numpy as np
import pytest

from fuzz.differential import inputs_of
from fuzz.kernels import random_kernel
from kc.export.c_source import c_files
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source
from lang.inputs import checked_inputs, read_cases
from lang.interpret import interpret
from lang.outputs import difference
from lang.signature import Element

SAMPLES = sorted((Path(__file__).parents[2] / "samples").glob("*/*.k"))
DTYPES = {"i8": "i1", "u8": "u1", "i16": "i2", "u16": "u2", "i32": "i4", "f32": "f4"}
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
    scalar = {Element.I32: ctypes.c_int32, Element.F32: ctypes.c_float, None: None}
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


def test_a_kernel_named_by_a_c_keyword_is_refused():
    with pytest.raises(Diagnostic, match="`double` cannot be the name of a C function"):
        c_files(check(Source("k.k", "kernel double(x: i32) -> i32 { return 2 * x }")))
