"""The exported C, built by GCC with the undefined-behaviour sanitiser, against the interpreter."""

from __future__ import annotations

import subprocess
import tempfile
from array import array
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from random import Random
from typing import Any

from backend.options import Options
from fuzz.differential import Case, inputs_of
from fuzz.kernels import random_kernel
from fuzz.machines import Variant
from fuzz.verdicts import Kind, Verdict, run_guarded
from kc.export.c_source import c_files
from kc.export.c_terms import TYPES
from lang import typed
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.interpreter import interpret
from lang.outputs import difference
from lang.signature import Element, Signature, Values

COMPILER = "gcc"
_FLAGS = "-std=c11 -w -ffp-contract=off -fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all"
_TIMEOUT = 20  # seconds for runs that take a few milliseconds
_TYPECODES = {"i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I", "i64": "q", "f32": "f"}

# Every parameter arrives as its size in bytes and then its contents, and goes back as its contents.
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include "fuzzed.c"

int main(void)
{
    void *data[COUNT];
    int32_t size[COUNT];
    for (;;) {
        for (int k = 0; k < COUNT; k++) {
            if (fread(&size[k], 4, 1, stdin) != 1)
                return 0;
            data[k] = malloc(size[k] + 1);
            fread(data[k], 1, size[k], stdin);
        }
        CALL
        for (int k = 0; k < COUNT; k++)
            fwrite(data[k], 1, size[k], stdout);
    }
}
"""


def random_case(seed: int, targets: Sequence[str], small: bool = False) -> Case:
    """Return a kernel. Its C is the same for every target."""
    kernel = random_kernel(Random(f"export {seed}"), floats=True, small=small)
    return Case(seed, kernel, Variant(targets[0]), Options())


def judge(case: Case) -> Verdict:
    """Export, build and run a case, and return how it ended."""
    return run_guarded(lambda: _judge(case))


def _judge(case: Case) -> Verdict:
    try:
        kernel = check(Source("fuzzed.k", str(case.kernel)))
        runs = [(inputs, interpret(kernel, inputs)) for inputs in inputs_of(case.seed, kernel.signature)]
    except Diagnostic as problem:
        return Verdict.of(Kind.INVALID, problem)
    signature = kernel.signature
    given = b"".join(_encode(signature, inputs) for inputs, _ in runs)
    try:
        printed = BytesIO(_build_and_run(kernel, given))
    except subprocess.TimeoutExpired:
        return Verdict(Kind.HUNG, "the exported C does not finish")
    except subprocess.CalledProcessError as failure:
        complaint = failure.stderr.decode().partition("error: ")[2].partition("\n")[0]
        return Verdict.of(Kind.STOPPED, Diagnostic(complaint or str(failure)))
    for inputs, expected in runs:
        if wrong := difference(signature, inputs, _decode(signature, inputs, printed), expected):
            return Verdict(Kind.WRONG, f"with n = {inputs.get('n')}, {wrong}")
    return Verdict(Kind.PASSED)


def _build_and_run(kernel: typed.Kernel, given: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="kc-fuzz-") as folder:
        for name, text in {**c_files(kernel), "driver.c": _driver(kernel.signature)}.items():
            Path(folder, name).write_text(text)
        command = [COMPILER, *_FLAGS.split(), "driver.c", "-o", "driver", "-lm"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        driver = Path(folder, "driver")
        return subprocess.run(driver, input=given, capture_output=True, check=True, timeout=_TIMEOUT).stdout


def _driver(signature: Signature) -> str:
    arguments = [
        f"data[{k}]" if parameter.sizes else f"*({TYPES[parameter.element]} *)data[{k}]"
        for k, parameter in enumerate(signature.parameters)
    ]
    call = f"fuzzed({', '.join(arguments)});"
    if signature.returns:
        call = f"{TYPES[signature.returns]} result = {call} fwrite(&result, sizeof result, 1, stdout);"
    return _DRIVER.replace("COUNT", str(len(arguments))).replace("CALL", call)


def _encode(signature: Signature, inputs: Values) -> bytes:
    encoded = b""
    for parameter in signature.parameters:
        value: Any = inputs[parameter.name]
        contents = array(_TYPECODES[parameter.element.value], value if parameter.sizes else [value]).tobytes()
        encoded += array("i", [len(contents)]).tobytes() + contents
    return encoded


def _decode(signature: Signature, inputs: Values, printed: BytesIO) -> dict[str, Any]:
    def read(element: Element, length: int) -> list[Any]:
        return array(_TYPECODES[element.value], printed.read(length * element.size)).tolist()

    outputs: dict[str, Any] = {"return": read(signature.returns, 1)[0]} if signature.returns else {}
    for parameter in signature.parameters:
        value = inputs[parameter.name]
        outputs[parameter.name] = read(parameter.element, len(value) if isinstance(value, list) else 1)
    return outputs
