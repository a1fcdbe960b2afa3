"""A loop that the interpreter translates means what it does when it is walked, faults included."""

from pathlib import Path

import pytest

from lang import interpreter
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source
from lang.inputs import read_cases

SAMPLES = Path(__file__).parents[2] / "samples"
PATHS = sorted(path for group in ("dsp", "nest", "traps", "codec") for path in SAMPLES.glob(f"{group}/*.k"))


def both_ways(monkeypatch, kernel, inputs):
    """Return the outputs or the message, as text so that NaN equals itself: walked, and then translated."""
    results = []
    for threshold in (interpreter.MAX_STEPS + 1, 0):
        monkeypatch.setattr(interpreter, "STEPS_BEFORE_TRANSLATING", threshold)
        try:
            results.append(str(interpreter.interpret(kernel, inputs)))
        except Diagnostic as problem:
            results.append(str(problem))
    return results


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_samples(monkeypatch, path):
    kernel = check(read_source(path))
    inputs = read_cases(str(path.with_suffix(".jsonl")), kernel.signature)[-1].inputs
    walked, translated = both_ways(monkeypatch, kernel, inputs)
    assert walked == translated


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("s = s * 1000003 + x[i] * 0x7FFFFFFF - u[i]", "return"),
        ("w = w * 0x123456789 + x[i]; s = i32(w >> 20)", "return"),
        ("s += x[i + 0x7FFFFFFF + n * 0x10000000 + 0x40000001]", "return"),
        ("if i > 1 && x[i - 2] { s -= 1 } else { s ^= i == 0 || x[i - 1] ? u[i] >> 3 : 7 }", "return"),
        ("for j in i..0 step -1 { let t = x[j]; s += t }", "return"),
        ("s += x[i - 1]", "index -1 is out of range"),
        ("s += x[i + 1]", "index 4 is out of range"),
        ("s += 7 / x[i]", "division by zero"),
        ("s += 1 << x[i]", "a shift by -5"),
        ("for j in 0..x[i] * 100000000 { s += 1 }", "more than the limit"),
    ],
)
def test_wrapping_and_faults(monkeypatch, statement, outcome):
    text = f"""kernel k(n: i32, x: i32[n], u: u32[n]) -> i32 {{
      var s = 1; var w: i64 = 1
      for i in 0..n {{ {statement} }}
      return s
    }}"""
    inputs = {"n": 4, "x": [3, -5, 0, 9], "u": [2**32 - 1, 2**31, 5, 0]}
    walked, translated = both_ways(monkeypatch, check(Source("k.k", text)), inputs)
    assert walked == translated
    assert outcome in walked
