import math

import numpy as np
import pytest

from lang.diagnostics import Diagnostic, LimitExceeded
from lang.inputs import read_cases
from lang.interpreter import interpret
from lang.outputs import difference, nested
from lang.random_inputs import seeded_case
from tests.lang.support import checked

SIGNATURE = checked(
    "kernel k(n: i32, gain: f32, x: u8[n][2], scratch t: i8[1], out y: f32[n][2]) {}"
).signature
GOOD = '{"n": 1, "gain": 0.1, "x": [[5, 7.0]]}'
READ = {"n": 1, "gain": float(np.float32(0.1)), "x": [5, 7], "t": [0], "y": [0.0, 0.0]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "in put.json"
    path.write_bytes(GOOD.replace(", ", ",\r\n\t").encode(encoding))
    assert [case.inputs for case in read_cases(path, SIGNATURE)] == [READ]


def test_lines_with_and_without_outputs(tmp_path):
    path = tmp_path / "cases.jsonl"
    path.write_text(f'{{"input": {GOOD}}}\n\n{{"input": {GOOD}, "outputs": {{"y": [[1, 2]]}}}}')
    cases = read_cases(path, SIGNATURE)
    assert [(case.span.line, case.expected) for case in cases] == [(1, None), (3, {"y": [1.0, 2.0]})]


def test_npz(tmp_path):
    path = tmp_path / "in.npz"
    np.savez(path, n=1, gain=0.1, x=np.array([[5, 7]], np.int64))
    assert read_cases(path, SIGNATURE)[0].inputs == READ
    np.savez(path, n=1, gain=0.1, x=np.array([[5, {}]], object))
    with pytest.raises(Diagnostic, match="not a readable"):
        read_cases(path, SIGNATURE)


@pytest.mark.parametrize(
    ("old", "new", "marked", "words"),
    [
        ("7.0", "256", "256", "`x[0][1]` must be u8: a whole number from 0 to 255, not 256"),
        ("7.0", "7.5", "7.5", "not 7.5"),
        ("7.0", "true", "true", "not true"),
        ("7.0", '"7"', '"7"', "not the text '7'"),
        ("7.0", "7, 8", "[5, 7, 8]", "`x[0]` must be a list of 2, not a list of 3"),
        ("0.1", "1e39", "1e39", "must be an f32"),
        ('"n": 1', '"n": -1', "-1", "the size of `x`, `n`, is -1"),
        ('"n": 1', '"n": 2000000000', "2000000000", "the limit is"),
        ('"n": 1', '"n": 1, "n": 1', "{", "given twice"),
        ('"n": 1', '"n": 1, "t": [0]', "[0]", "scratch"),
        ("gain", "gian", "0.1", "did you mean `gain`?"),
        ('"gain": 0.1,', "", "{", "lacks `gain`"),
        ("]]}", "]],}", "}", "no comma after the last"),
        ("7.0", "[" * 100_000, "{", "nest too deep"),
    ],
    ids=lambda value: value[:16],
)
def test_a_mistake_is_pointed_at(tmp_path, old, new, marked, words):
    path = tmp_path / "in.jsonl"
    path.write_text(f'{{"input": {GOOD}}}\n{GOOD.replace(old, new)}')
    with pytest.raises(Diagnostic) as caught:
        read_cases(path, SIGNATURE)
    assert words in str(caught.value)
    assert (caught.value.span.line, caught.value.span.text) == (2, marked)


def test_outputs_nest_and_compare():
    want = {"y": [1.0, math.nan]}
    assert nested(SIGNATURE, READ, {"y": [1.0, 2.0]}) == {"y": [[1.0, 2.0]]}
    assert difference(SIGNATURE, READ, {"y": [1.00001, float("nan")]}, want) is None
    assert difference(SIGNATURE, READ, {"y": [1.0, 2.0]}, want) == "y[0][1] is 2.0, but should be nan"


def test_seeded_data_avoids_faults_in_an_array_named_limit():
    kernel = checked("kernel k(at: i32[1], out limit: i32[16]) { limit[at[0]] = 1 }")
    case = seeded_case(kernel.signature, {}, 1, lambda inputs: interpret(kernel, inputs))
    assert 0 <= case.inputs["at"][0] < 16


def test_seeded_data_is_not_made_again_for_a_run_that_passes_a_limit():
    kernel = checked("kernel k(n: i32, out y: i32[1]) { for i in 0..n { y[0] = i } }")
    with pytest.raises(LimitExceeded, match="steps"):
        seeded_case(kernel.signature, {"n": "2000000000"}, 1, lambda inputs: interpret(kernel, inputs))


def test_seeded_data_repeats_and_avoids_faults():
    kernel = checked(
        "kernel k(n: i32, at: i32[n], out y: i32[16]) { for i in 0..n { y[at[i]] = 99 / at[i] } }"
    )
    cases = [
        seeded_case(kernel.signature, {"n": "40"}, seed, lambda inputs: interpret(kernel, inputs))
        for seed in (1, 1, 2)
    ]
    assert cases[0] == cases[1] != cases[2]
    assert len(cases[0].inputs["at"]) == 40
    assert set(cases[0].inputs["at"]) <= set(range(1, 16))
