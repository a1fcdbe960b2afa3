"""`i64` scalars, results and arrays, and `u32` arrays, as the host passes them to assembly."""

import json

import pytest

from asm.data_image import data_images
from asm.printer import format_program
from kc.export.cgra import cgra_files
from lang.diagnostics import Diagnostic

SWAP = """\
.kernel k(n: i64) -> i64
.argument r0 = n.high
.argument r1 = n.low
.result r0, r1
halt"""
ARRAYS = """\
.kernel k(x: i64[2], out y: u32[1], out z: i64[1])
.argument r0 = &x
.argument r1 = &y
.argument r2 = &z
ld.i32 r3, [r0 + 12]
nop
nop
nop
st.i32 r3, [r1]
st.i32 r3, [r2 + 4]
halt"""
TABLES = """\
.kernel k() -> i64
.table T: i64[2] bank 0 at 16
.data -9223372036854775808, 0xFFFFFFFFFFFFFFFE
.table U: u32[1] bank 0 at 40
.data 4000000000
.result [0] bank 0, [4] bank 0
(0,0) halt"""


def test_scalars_and_results_go_by_words(run):
    assert run("vliw4", SWAP, n=0x1_8000_0000).outputs == {"return": -(2**63) + 1}


def test_arrays_are_little_endian(run):
    outputs = run("vliw4", ARRAYS, x=[0, -(2**33)], y=[0], z=[0]).outputs
    assert outputs == {"y": [2**32 - 2], "z": [-(2**33)]}


@pytest.mark.parametrize(("target", "text"), [("vliw4", SWAP), ("mesh4x4", TABLES)])
def test_the_text_reads_back(parse, target, text):
    program = parse(target, text)
    assert parse(target, format_program(program)) == program


def test_data_images_hold_wide_tables(parse):
    image = data_images(parse("mesh4x4", TABLES))[0]
    assert "00 00 00 00 00 00 00 80 fe ff ff ff ff ff ff ff" in image
    assert "00 28 6b ee" in image


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n.high", "n", "an argument is one word"),
        ("n.high", "n.top", "`low` or `high`"),
        ("n: i64", "n: i32", "a single word"),
        ("r0, r1", "r0", "two places"),
        ("-> i64", "-> i32", "two places"),
        ("r0, r1", "r0, r0", "the same place"),
        ("r0, r1", "r0, r5", "cannot read `r5`"),
    ],
)
def test_mistakes(run, old, new, message):
    with pytest.raises(Diagnostic, match=message):
        run("vliw4", SWAP.replace(old, new), n=0)


def test_the_openedge_export_splits_wide_values_into_signed_words(parse):
    text = """.kernel k(n: i64, x: i64[1], inout y: u32[1]) -> i64
    .array x at 16
    .array y at 32
    .argument [0] = n.low
    .argument [4] = n.high
    .result [8], [12]
    (0,0) NOP
    (0,0) NOP
    (0,0) EXIT"""
    files = cgra_files(parse("openedge", text), {"n": 2**33 - 1, "x": [-(2**32) + 5], "y": [2**32 - 2]})
    assert files["memory.csv"].split()[1:] == ["0,-1", "4,1", "8,0", "12,0", "16,5", "20,-1", "32,-2"]
    assert json.loads(files["launch.json"])["outputs"] == {
        "y": {"address": 32, "shape": [1], "element": "u32"},
        "return": {"address": 8, "shape": [], "element": "i64", "high_address": 12},
    }
