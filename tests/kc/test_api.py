from pathlib import Path

import numpy as np
import pytest
from pygments.token import Error, Keyword, Number

import kc
from kc.lexer import KernelLexer

SAMPLES = Path(__file__).parents[2] / "samples"
SCALE = """
const SHIFT = 1
kernel scale(n: i32, self: i16[n][2], out y: u8[n][2]) -> i32 {
  for i in 0..n { for j in 0..2 { y[i][j] = self[i][j] >> SHIFT } }
  return n
}
"""


def test_numpy_arrays_go_in_and_come_out_with_their_shapes_and_types():
    x = np.arange(10, dtype=np.int16).reshape(5, 2) * 100
    result = kc.compile(SCALE, target="vliw4", defines={"SHIFT": 2}, unroll=1).run(n=np.int64(5), self=x)
    assert result.outputs["y"].dtype == np.uint8
    assert np.array_equal(result.outputs["y"], (x >> 2).astype(np.uint8))
    assert result.outputs["return"] == 5
    assert result.cycles >= 20  # accesses, on one load/store unit


def test_it_gives_what_the_command_line_does(cli, tmp_path):
    path = SAMPLES / "dsp/dot.k"
    listing = cli("compile", path, "--target", "sc140", "--no-pipeline", "-o", tmp_path / "dot.s").out
    for source in (path, str(path)):
        kernel = kc.compile(source, "sc140", pipeline=False)
        assert (kernel.listing, kernel.assembly) == (listing, (tmp_path / "dot.s").read_text())
    assert kernel.report["loops"][0]["pipelined"] is False
    assert repr(kernel).startswith("dot on sc140")
    assert kernel._repr_html_().startswith('<iframe srcdoc="&lt;!doctype html&gt;')


def test_mistakes_raise_errors_that_name_them():
    with pytest.raises(kc.Error, match="`nn` is not defined"):
        kc.compile(SCALE.replace("return n", "return nn"), "sc140")
    with pytest.raises(kc.Error, match="`self` must be a list of 3"):
        kc.compile(SCALE, "sc140", unroll=1).run(n=3, self=[[1, 2]])
    for keyword, value in [("scheduler", "fast"), ("unroll", 0), ("cores", "2"), ("seed", -1)]:
        with pytest.raises(ValueError, match=keyword):
            kc.compile(SCALE, "sc140", **{keyword: value})


def test_the_public_names():
    assert dir(kc) == ["CompiledKernel", "Error", "Result", "__version__", "compile"]


def test_the_lexer_knows_every_token_of_the_samples():
    for path in SAMPLES.glob("*/*.k"):
        assert Error not in {kind for kind, _ in KernelLexer().get_tokens(path.read_text())}, path
    kinds = {text: kind for kind, text in KernelLexer().get_tokens("for i in 0..16 { let a: f32 = 1e-5 }")}
    assert (kinds["for"], kinds["f32"]) == (Keyword, Keyword.Type)
    assert (kinds["0"], kinds["16"], kinds["1e-5"]) == (Number.Integer, Number.Integer, Number.Float)
